"""Why no file of a release fits: the smallest change to the target that would make one fit."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from packaging.tags import Tag, parse_tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from envkit._model.errors import bad_input
from envkit._model.releases import File, wheel_tags
from envkit._model.target import Platform, PythonVersion, Target
from envkit._model.text import join_words
from envkit.compatibility import nearest
from envkit.compatibility.names import (
    OS_NAMES,
    arch_name,
    base_name,
    dotted,
    flavour_name,
    python_names,
    same_processor,
)
from envkit.compatibility.tags import abi_tag, first_pip

# From the smallest change to the largest.
CAUSES = (
    "pip-too-old",
    "glibc-too-old",
    "macos-too-old",
    "python-too-new",
    "python-too-old",
    "wrong-interpreter",
    "wrong-libc",
    "wrong-arch",
    "wrong-os",
)
PYTHON_CAUSES = frozenset({"python-too-new", "python-too-old", "wrong-interpreter"})


@dataclass(frozen=True)
class Mismatch:
    """What stands between a target and the nearest file.

    `codes` are all the changes needed, the largest first. `target` is the changed target, on which `filename` fits;
    it is None where no target can describe it, as for Python 2. `needs` and `has` are the two halves of `reason`.
    """

    codes: tuple[str, ...]
    needs: str
    has: str
    filename: str
    target: Target | None

    @property
    def code(self) -> str:
        return self.codes[0]

    @property
    def reason(self) -> str:
        """Words that follow the package's name: "needs glibc 2.27; the target has glibc 2.17"."""
        return f"{self.needs}; the target has {self.has}"


class _Option(NamedTuple):
    """One tag of one file, with the nearest Python and platform that accept it."""

    file: File
    tag: Tag | None
    python: PythonVersion | None
    system: Platform | None
    codes: tuple[str, ...]


def wheel_file(location: str) -> File:
    """The wheel that a name, path or URL stands for."""
    filename = re.split(r"[/\\]", unquote(re.split("[?#]", location)[0]) if "://" in location else location)[-1]
    filename = re.sub("%2[Bb]", "+", filename)
    try:
        parse_wheel_filename(filename)
    except ValueError:
        raise bad_input(
            location, "not a wheel's name", "give it back its name, of the form NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        ) from None
    return File(filename, location, wheel_tags(filename))


def why_unfit(files: Sequence[File | str], target: Target) -> Mismatch | None:
    """Say why none of some files fits a target, by the smallest change to the target that would make one fit.

    Args:
        files: The names, paths or URLs of a release's wheels. Nothing is read or downloaded.
        target: The machine.

    Returns:
        The mismatch, or None if a file fits or there are none.

    Raises:
        InputError: One of them is not named as a wheel is.

    Example:
        >>> why_unfit(["demo-1.0-py3-none-win_amd64.whl"], Target("3.11", "macosx_14_0_arm64")).reason
        'is built only for Windows; the target has macOS'
    """
    known = [wheel_file(file) if isinstance(file, str) else file for file in files]
    distinct = {(file.tags, file.requires_python): file for file in reversed(known)}
    ordered = [file for file in known if distinct[file.tags, file.requires_python] is file]
    options = [_option(file, tag, target) for file in ordered for tag in parsed_tags(file.tags)]
    if not options or not all(option.codes for option in options):
        return None
    best = min(options, key=lambda option: _size(option, target))
    needs, has = zip(*(_words(code, best, options, target) for code in best.codes), strict=True)
    changed = _changed_target(best, target)
    return Mismatch(best.codes, ", and ".join(needs), join_words(has), best.file.filename, changed)


@lru_cache(maxsize=4096)
def parsed_tags(tags: str | None) -> Sequence[Tag | None]:
    """Each tag in `py2.py3-none-any`; a source archive has the one tag None, and a malformed name has none."""
    try:
        return [None] if tags is None else sorted(parse_tag(tags), key=str)
    except ValueError:
        return []


def _option(file: File, tag: Tag | None, target: Target) -> _Option:
    own = target.python_version
    codes = []
    python: PythonVersion | None = own
    if not nearest.python_accepts(own, tag, file.requires_python, target.abi):
        python = nearest.nearest_python(own, tag, file.requires_python)
        codes.append(_python_cause(own, python, tag, file.requires_python))
    system = nearest.nearest_platform(target.system, tag.platform if tag else "any")
    codes += _platform_causes(target.system, system)
    if tag and target.pip and first_pip(tag) > Version(target.pip):
        codes.append("pip-too-old")
    return _Option(file, tag, python, system, tuple(sorted(codes, key=CAUSES.index, reverse=True)))


def _python_cause(
    own: PythonVersion, python: PythonVersion | None, tag: Tag | None, requires_python: str | None
) -> str:
    if python is None:
        ancient = tag is None or tag.abi == "none" or re.fullmatch(r"(cp|py)(2\d?|3[0-5])", tag.interpreter)
        return "python-too-new" if ancient else "wrong-interpreter"
    only_the_abi_differs = nearest.python_accepts(own, tag, requires_python)
    if only_the_abi_differs or not nearest.same_flavour(python, own):
        return "wrong-interpreter"
    return "python-too-old" if Version(python.full) > Version(own.full) else "python-too-new"


def _platform_causes(own: Platform, system: Platform | None) -> Iterator[str]:
    if system is None or system.os != own.os:
        yield "wrong-os"
        return
    if system.arch != own.arch:
        yield "wrong-arch"
    if system.libc != own.libc:
        yield "wrong-libc"
    elif system.version != own.version:
        yield {"glibc": "glibc-too-old", "musl": "wrong-libc", None: "macos-too-old"}[own.libc]


def _size(option: _Option, target: Target) -> tuple[object, ...]:
    python, system = option.python, option.system
    return (
        python is None or system is None,
        [CAUSES.index(code) for code in option.codes],
        system is not None and not same_processor(system.arch, target.system.arch),
        system is not None and "32-bit" in arch_name(system.arch),
        abs(python.minor - target.python_version.minor) if python else 0,
        system.version or () if system else (),
        first_pip(option.tag) if option.tag else Version("0"),
    )


def _changed_target(option: _Option, target: Target) -> Target | None:
    if option.python is None or option.system is None:
        return None
    changed = dataclasses.replace(target, python=str(option.python), platform=str(option.system))
    if option.tag and "pip-too-old" in option.codes:
        changed = dataclasses.replace(changed, pip=str(first_pip(option.tag)))
    if PYTHON_CAUSES.intersection(option.codes):
        changed = dataclasses.replace(changed, abi=None)
    return changed if option.codes == ("pip-too-old",) else dataclasses.replace(changed, markers={})


def _words(code: str, best: _Option, options: Sequence[_Option], target: Target) -> tuple[str, str]:
    """What the files need, and what the target has."""
    own, system, tag = target.system, best.system, best.tag
    if code in PYTHON_CAUSES:
        python = target.python_version
        name = "CPython" if code == "wrong-interpreter" and flavour_name(python) == "Python" else flavour_name(python)
        abi = f" ({abi_tag(target)})" if target.abi and code == "wrong-interpreter" else ""
        return _python_need(code, best, options, target), f"{name} {python.full.removesuffix('.99')}{abi}"
    if tag and code == "pip-too-old":
        part = tag.platform if first_pip(Tag("py3", "none", tag.platform)) == first_pip(tag) else tag
        return f"has a wheel tagged {part}, which pip reads from {first_pip(tag)} on", f"pip {target.pip}"
    if code == "wrong-os" or system is None:
        names = {OS_NAMES[o.system.os] if o.system else o.tag.platform for o in options if o.tag}
        return f"is built only for {join_words(sorted(names & {*OS_NAMES.values()} or names))}", OS_NAMES[own.os]
    if code == "wrong-arch":
        arches = sorted({arch_name(o.system.arch) for o in options if o.system and o.system.os == own.os})
        if arch_name(own.arch) in arches:  # but only in files that are further off
            arches = [arch_name(system.arch)]
        return f"is built for {OS_NAMES[own.os]} on {join_words(arches)}", arch_name(own.arch)
    has = f"{base_name(own)} {dotted(own.version)}" if own.version else "no known libc"
    return f"needs {base_name(system)} {dotted(system.version)}", has


def _python_need(code: str, best: _Option, options: Sequence[_Option], target: Target) -> str:
    declared = best.file.requires_python
    if code != "wrong-interpreter" and not nearest.python_accepts(target.python_version, None, declared):
        return f"needs Python {declared}"
    if best.python is None or best.tag is None:
        return f"is built for {_foreign_python(best.tag)}"
    platform_codes = set(best.codes) - PYTHON_CAUSES
    pythons = {
        python._replace(patch=None)
        for option in options
        if set(option.codes) - PYTHON_CAUSES <= platform_codes
        for python in nearest.pythons_accepting(option.tag, option.file.requires_python)
        if nearest.same_flavour(python, best.python)
    }
    if any(python.minor == nearest.PYTHONS[-1].minor for python in pythons):
        names = f"{python_names([min(pythons)])} and later"
    else:
        names = python_names(pythons)
    if code == "wrong-interpreter" and flavour_name(best.python) == "Python":
        names = f"standard C{names}"
    return f"is built for {names}"


def _foreign_python(tag: Tag | None) -> str:
    if tag and (match := re.fullmatch(r"(?:cp|py)(2|3(?=[0-5]$))(\d?)", tag.interpreter)):
        return f"Python {'.'.join(filter(None, match.groups()))}"
    return f"an interpreter tagged {tag.interpreter}-{tag.abi}" if tag else "no Python from 3.6 on"
