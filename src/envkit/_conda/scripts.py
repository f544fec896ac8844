"""Running conda's activation scripts, and recording what they do with none of the caller's values in the record."""

import contextlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from envkit._conda.activation import Effect, Reach, activation_scripts, filled, reach_note, recalled_reach
from envkit._model import caller
from envkit._model.process import run_to_end
from envkit._model.process_tree import MARK_PREFIX
from envkit._model.secrets import is_secret_variable, redact
from envkit._model.temporary import temporary_folder
from envkit._store.entries import Notes
from envkit._store.inventory import file_sha256

logger = logging.getLogger(__name__)

_TIMEOUT = 120
_MOST_REHEARSALS = 16
_SHELLS_OWN = {"_", "SHLVL", "OLDPWD", "BASH_ENV", "SHELLOPTS", "BASHOPTS", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"}

# The first argument is a scratch folder. bash's trap names each file that a command is run from.
_SOURCE_ALL = """\
readonly _envkit_out="$1"; shift
[ -z "$BASH_VERSION" ] || { set -T; trap 'printf "%s\\0" "${BASH_SOURCE-}" >>"$_envkit_out/files"' DEBUG; }
for _envkit_script; do set --; . "$_envkit_script"; done
/usr/bin/env -0 >"$_envkit_out/after"
"""

_NAME = r"[A-Za-z_]\w*"
_IS_SET = rf'(?:\[\[?|test) +(?:! +)?-[nz] +"?\$\{{?{_NAME}(?::?[-+]\w?)?\}}?"?'
_ASSIGNMENT = re.compile(rf"""(?:(?:export|local) +)?(?:({_NAME})=|(?="({_NAME})=))(?:"[^"]*"|'[^']*'|[^\s"'])*""")
_COMPUTES = r"`|\$\(|\$\{[!#]|\$\{\w+(?:[#%/^,@[]|:(?![-+=]))"
_INDIRECT = r"\beval\b|\$\{!"
_ASKS_MACHINE = r"\b(?:nproc|hostname|HOSTNAME|nvidia-smi|lscpu)\b|/proc/"


class _Failed(Exception):
    pass


def run_scripts(prefix: str, environ: Mapping[str, str], notes: Notes) -> Effect:
    """What the scripts change in `environ`, which is also kept in `notes`. If they fail: a warning, and nothing.

    The first time, it is recorded too for callers who have one variable more or less set, or none at all.
    """
    try:
        known = recalled_reach(prefix, notes)
        reach = known or _reach(activation_scripts(prefix))
        while True:  # a run may show a sourced file, and so more variables that count
            given = _given(reach, environ)
            effect, files = _run(prefix, given)
            unforeseen = effect.keys() - {*reach.passed, *reach.tested}
            if not unforeseen and files <= reach.files.keys():
                break
            reach = _reach({*reach.files, *files}, tested={*reach.tested, *unforeseen})
            if _given(reach, environ) == given:
                break
        template = _template(prefix, reach, given)
        if filled(template, given) != effect:  # the scripts do more with a value than their text shows
            reach = reach._replace(passed=[], tested=sorted({*reach.passed, *reach.tested}))
            template = _with_placeholders(effect, given)
    except (_Failed, OSError) as error:
        logger.warning("The activation scripts of %s had no effect: %s", prefix, redact(str(error)))
        return {}
    notes.write(reach_note(prefix), json.dumps(reach).encode())
    _keep(template, reach, given, notes)
    if known is None and notes.read(reach_note(prefix)):
        _rehearse(prefix, reach, given, notes)
    return effect


def _rehearse(prefix: str, reach: Reach, given: dict[str, str], notes: Notes) -> None:
    text = "".join(map(_text, reach.files))
    read = [name for name in reach.passed if name.isupper() and name != "PATH" and re.search(rf"\$\{{?{name}\b", text)]
    bare = {name: value for name, value in given.items() if name in ("PATH", "PWD")}
    callers: list[dict[str, str]] = [bare, given | dict.fromkeys(read, "set")]
    callers += [
        {k: v for k, v in given.items() if k != name} if name in given else given | {name: "set"} for name in read
    ]
    with contextlib.suppress(_Failed, OSError):
        for variables in callers[:_MOST_REHEARSALS]:
            if notes.read(reach.note_for(variables)) is None:
                _keep(_template(prefix, reach, variables), reach, variables, notes)


def _keep(template: Effect, reach: Reach, given: Mapping[str, str], notes: Notes) -> None:
    """Of a secret that is tested, neither a hash nor anything made from it is written."""
    tested = [(name, given[name]) for name in reach.tested if given.get(name)]
    if not any(is_secret_variable(name, value) or redact(value) != value for name, value in tested):
        notes.write(reach.note_for(given), json.dumps(template).encode())


def _given(reach: Reach, environ: Mapping[str, str]) -> dict[str, str]:
    """The scripts see only the variables that they name."""
    return {name: environ[name] for name in (*reach.passed, *reach.tested) if name in environ}


def _template(prefix: str, reach: Reach, given: Mapping[str, str]) -> Effect:
    """The effect with placeholders, from a run in which each value that is only passed on is a unique mark."""
    marks = {name: f"/{os.urandom(8).hex()}" for name in reach.passed if given.get(name)}
    if "PATH" in marks:  # the scripts' own commands must still be found
        marks["PATH"] = f"{given['PATH']}{os.pathsep}{marks['PATH']}"
    return _with_placeholders(_run(prefix, {**given, **marks})[0], {**given, **marks})


def _with_placeholders(effect: Effect, given: Mapping[str, str]) -> Effect:
    names = {value: name for name, value in given.items() if value}
    values = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
    return {name: text and values.sub(lambda match: f"\0{names[match[0]]}\0", text) for name, text in effect.items()}


def _reach(paths: Iterable[str], tested: Collection[str] = ()) -> Reach:
    """Read the scripts. A variable counts as tested unless each statement that names it is plainly harmless."""
    texts = {path: _text(path) for path in paths}
    named, tested, copies = {"PATH"}, set(tested), list[tuple[str, set[str]]]()
    for text in texts.values():
        named |= (words := set(re.findall(_NAME, text)))
        if sys.platform == "win32" or re.search(_INDIRECT, text):
            tested |= {*words, *map(str.upper, words)} if sys.platform == "win32" else words
        for statement in re.split(r"[\n;]|&&|\|\|", re.sub(_IS_SET, "", text)):
            statement = re.sub(r"^\s*(?:(?:then|else|do|\{)\s+)*", "", statement).rstrip()
            assignment = _ASSIGNMENT.fullmatch(statement)
            if assignment and not re.search(_COMPUTES, statement):
                copies.append((assignment[1] or assignment[2], set(re.findall(rf"\$\{{?({_NAME})", statement))))
            elif not re.fullmatch(r"(?:export|unset|local)[\w -]+", statement):
                tested.update(re.findall(_NAME, statement))
        tested |= {"HOME"} if "~/" in text else set()
        tested |= {"PATH"} if re.search(r"\b(?:which|command -v|type -[pP])\b", text) else set()
    while more := {source for target, sources in copies if target in tested for source in sources} - tested:
        tested |= more
    tested |= named & {"PWD"}  # of which a shell takes no mark
    return Reach(
        {path: file_sha256(path) for path in sorted(texts)},
        sorted(named - tested - _SHELLS_OWN),
        sorted(tested - _SHELLS_OWN),
        any(re.search(_ASKS_MACHINE, text) for text in texts.values()),
    )


def _text(path: str) -> str:
    return re.sub(r"(?m)^\s*#.*", "", Path(path).read_text("utf-8", "replace"))


def _run(prefix: str, given: Mapping[str, str]) -> tuple[Effect, set[str]]:
    """What the scripts change, and the files that they source. As under conda, one that fails stops no other."""
    environ = {**given, "CONDA_PREFIX": prefix, "CONDA_DEFAULT_ENV": prefix}
    with temporary_folder() as scratch:
        after, files, said = (Path(scratch, name) for name in ("after", "files", "said"))
        if sys.platform == "win32":
            environ |= {
                name: caller.environ()[name]
                for name in ("SYSTEMROOT", "COMSPEC", "PATHEXT")
                if name in caller.environ()
            }
            calls = "".join(f'@call "{script}"\n' for script in activation_scripts(prefix))
            Path(scratch, "all.bat").write_text(f'{calls}@set PROMPT=\n@set >"{after}"\n', encoding="oem")
            command = [environ.get("COMSPEC", "cmd.exe"), "/d", "/c", os.path.join(scratch, "all.bat")]
        else:
            shell = shutil.which("bash", path=os.pathsep.join([os.defpath, given["PATH"]])) or "/bin/sh"
            command = [shell, "-c", _SOURCE_ALL, "activation", scratch, *activation_scripts(prefix)]
        with said.open("wb") as output:  # not a pipe, which a daemon would hold open
            try:
                nothing = subprocess.DEVNULL
                run_to_end(command, env=environ, stdin=nothing, stdout=output, stderr=output, timeout=_TIMEOUT)
            except subprocess.TimeoutExpired:
                raise _Failed(f"they did not end within {_TIMEOUT} seconds") from None
        if not (after.exists() and after.stat().st_size):
            raise _Failed(f"one of them ended the shell\n{said.read_text('utf-8', 'replace')[-2000:]}".strip())
        lines = after.read_text("oem").splitlines() if sys.platform == "win32" else _items(after)
        sourced = {caller.abspath(path) for path in _items(files) if os.path.isfile(path)}
    now = {name: value for name, _, value in (line.partition("=") for line in lines)}
    now = {name.upper(): value for name, value in now.items()} if sys.platform == "win32" else now
    names = filter(str.isidentifier, {*environ, *now} - _SHELLS_OWN - {"PWD"})
    changed = (name for name in names if now.get(name) != environ.get(name))
    return {name: now.get(name) for name in changed if not name.startswith(MARK_PREFIX)}, sourced


def _items(path: Path) -> set[str]:
    return {*filter(None, os.fsdecode(path.read_bytes()).split("\0"))} if path.exists() else set()
