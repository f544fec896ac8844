"""Why mamba or conda could not solve an environment, from their own account. No channel is asked."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from envkit._model.conda import CONDA_NAMES
from envkit._model.modules import IMPORT_NAMES
from envkit._model.report import Finding
from envkit._model.text import join_some
from envkit.diagnosis.logs.failures import passage

_STARTS = ("Could not solve for environment specs", "Encountered problems while solving", "UnsatisfiableError")
_LISTS = ("PackagesNotFoundError", "ResolvePackageNotFound")
_SPEC = r"([\w.-]{1,100})((?:[ =<>!~][^\n,]{0,100}?)?)"
_BRANCH = re.compile(
    rf"^ {{0,5}}[├└|`]\S {_SPEC} (?:is (?:not )?installable|is requested|does not exist|would require)"
)


def conda_findings(log: str) -> list[Finding]:
    position = max(log.find(start) for start in (*_STARTS, *_LISTS))
    if position < 0:
        return []
    lines = passage(log, position)[:300]
    text = "\n".join(lines)
    absent = re.findall(rf"[─-] {_SPEC},? (?:which )?does not exist", text)
    absent += re.findall(rf"(?m)nothing provides (?:requested )?(?!__){_SPEC}(?: needed by .*)?$", text)
    if text.startswith(_LISTS):
        absent += re.findall(rf"(?m)^\s*- {_SPEC}\s*$", text.partition("Current channels")[0])
    found = [*_absent(absent), *_virtual(text)]
    return found or [_conflict(lines)]


def _absent(specs: list[tuple[str, str]]) -> Iterator[Finding]:
    parts = {name: re.findall(r"[^\s=]+", rest.replace("*", " ")) for name, rest in specs}
    built = {name: words for name, words in parts.items() if len(words) == 2 and re.search("[a-z_]", words[1])}
    if built:
        shown = join_some(f"{name}={'='.join(words)}" for name, words in built.items())
        message = f"the channels lack {shown}\nA build string holds for one platform and channel, and for a time."
        fix = "drop the build strings, as `conda env export --no-builds` does (not tried)"
        yield Finding("no-such-version", "error", next(iter(built)), message, (fix,))
    for name, words in list(parts.items())[:20]:
        project = IMPORT_NAMES.get(name, canonicalize_name(name))
        known = next((conda for conda, pip in CONDA_NAMES.items() if pip == project and conda != name), None)
        fixes = [f"write {known}, which is conda's name for it (not tried)"] if known else []
        if not words:
            fixes.append("add the channel that has it, or list it under `pip:` (not tried)")
            yield Finding("wrong-name" if known else "no-such-project", "error", name, f"no channel has {name}", fixes)
        elif name not in built:
            message = f"no channel has {name} {' '.join(words)} for that platform"
            fixes.append(f"loosen the version or add a channel; `conda search {name}` lists what there is (not tried)")
            yield Finding("no-such-version", "error", name, message, fixes)


def _virtual(text: str) -> Iterator[Finding]:
    """Names that begin with two underscores stand for the machine itself."""
    codes = {"glibc": "glibc-too-old", "osx": "macos-too-old", "cuda": "driver-too-old"}
    pattern = r"(?:provides |[─-] )__(\w+)\b ?([<>=\d.]*)[^\n]*?(?:missing on the system|needed by|$)"
    for name, bound in dict(re.findall(pattern, text, re.MULTILINE)).items():
        if name in codes:
            fix = f"use an older release, or set CONDA_OVERRIDE_{name.upper()} to solve for another machine (not tried)"
            message = f"a package needs {name}{bound if bound.strip('=') else ''}, which that machine lacks"
            yield Finding(codes[name], "error", name, message, (fix,))
        else:
            message = f"a package is only for {name} systems"
            yield Finding("wrong-os", "error", name, message, ("leave it out on this system (not tried)",))


def _conflict(lines: list[str]) -> Finding:
    text = "\n".join(lines)
    sides = {match[1]: match[2].replace("*", "").strip(" .") for match in map(_BRANCH.match, lines) if match}
    asked = re.search(r"(?:\bpython[ =]+|Your python: python=)3\.(\d+)[\d.* ]*(?: is|$)", text, re.MULTILINE)
    offered = {int(minor) for minor in re.findall(r"\bpython(?:_abi)?(?:\[version=')? ?[>=]*3\.(\d+)", text)}
    offered -= {int(asked[1])} if asked else set()
    others = [name for name in sides if name not in ("python", "pin-1")]
    who = join_some(f"{name}{sides[name]}" for name in others) or "a package"
    if asked and offered and len(others) < 2 and not min(offered) < int(asked[1]) < max(offered):
        too_new = int(asked[1]) > max(offered)
        nearest = max(offered) if too_new else min(offered)
        message = f"{who} is not built for Python 3.{asked[1]}; the nearest is 3.{nearest}"
        fixes = (
            f"use python=3.{nearest} (not tried)",
            f"or use {'a newer' if too_new else 'an older'} release (not tried)",
        )
        return Finding("python-too-new" if too_new else "python-too-old", "error", [*others, "log"][0], message, fixes)
    account = "\n".join(line[:200] for line in lines[1:13] if line.strip() and "libmamba" not in line)
    named = join_some(f"{name}{rest}" for name, rest in sides.items()) or "the packages"
    fix = "loosen one of those pins (not tried)"
    return Finding("conflict", "error", [*sides, "log"][0], f"{named} cannot be installed together\n{account}", (fix,))
