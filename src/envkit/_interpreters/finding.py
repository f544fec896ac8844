"""From what a user typed to one interpreter, or to this machine as a target."""

import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from envkit._interpreters.interpreter import Interpreter, inspect
from envkit._interpreters.places import candidates, python_in, suggested_version
from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.files import StrPath
from envkit._model.target import PythonVersion, Target
from envkit._model.urls import is_address
from envkit.formats.detection import Format, sniff

_FORMS = "give a version (3.11, 3.8.5, 3.13t, pypy3.10), an interpreter or an environment's folder"


def find_interpreter(request: StrPath | None = None, *, requires_python: SpecifierSet | None = None) -> Interpreter:
    """Find a Python, on PATH or under pyenv, conda or uv. It is never another than the one asked for.

    Args:
        request: A version such as `3.11`, an interpreter, an environment's folder, or a fingerprint, for its version.
            None is the running Python or, if that breaks `requires_python`, the newest one found that meets it.
        requires_python: The versions that will do.

    Raises:
        EnvkitError: `python-not-found`, with a list of the Pythons that there are.

    Example:
        >>> find_interpreter("3.11").executable
        PosixPath('/usr/bin/python3.11')
    """
    version = named_version(request)
    if version is not None:
        return _by_version(version, requires_python)
    interpreter, _ = inspect(_executable(request))
    if _allows(requires_python, interpreter):
        return interpreter
    if request is not None:
        message = f"{request} is Python {interpreter.version}, and the spec requires Python {requires_python}"
        raise failure("python-not-found", os.fspath(request), message, "name another Python, or leave the choice open")
    found = _working(candidates())
    fitting = [one for one in found if _is_usual(one.version) and _allows(requires_python, one)]
    if not fitting:
        raise _not_found(str(requires_python), found)
    return max(fitting, key=lambda one: (one.version.minor, one.version.patch or 0))


def usual_interpreters() -> list[Interpreter]:
    """Every working CPython on the machine, free-threaded ones aside, in the order in which a version finds them."""
    return [one for one in _working(candidates()) if _is_usual(one.version)]


def local_target(python: StrPath | None = None) -> Target:
    """This machine, with its GPU and driver. A version needs no such interpreter; anything else is run, for its pip."""
    from envkit._probe import _cpu_level, gpus

    version = named_version(python)
    if version is None:
        interpreter, pip = inspect(_executable(python))
        release = re.match(r"\d+(\.\d+){0,2}", pip or "")  # a distributor's pip may carry a suffix
        target = dataclasses.replace(interpreter.target, pip=release[0] if release else None)
    else:
        target = Target(str(version))
    seen = gpus()
    capability = next(filter(None, (device["compute_capability"] for device in seen["devices"])), None)
    target = dataclasses.replace(target, cpu_level=_cpu_level())
    return dataclasses.replace(target, cuda_driver=seen["driver"], gpu=capability, gpu_unknown=seen.get("unknown"))


def named_version(request: StrPath | None) -> PythonVersion | None:
    """The version that is written, or that a fingerprint file holds; None for an interpreter or a folder."""
    if request is not None and not isinstance(request, str | os.PathLike):
        raise bad_input(repr(request), "a Python version is a string, since the number 3.10 is 3.1", _FORMS)
    if request is not None and _is_fingerprint(path := caller.expanduser(request)):
        from envkit.fingerprints import Fingerprint

        return Fingerprint.read(path).target.python_version
    return PythonVersion.parse(request) if isinstance(request, str) else None


def version_of(request: StrPath | None) -> PythonVersion | None:
    """The version that is asked for, by its number or through an interpreter; None if none is."""
    return (named_version(request) or find_interpreter(request).version) if request is not None else None


def _is_fingerprint(path: str) -> bool:
    return is_address(path) or (not PythonVersion.parse(path) and sniff(path) is Format.FINGERPRINT)


def _executable(request: StrPath | None) -> Path:
    if request is None:
        return Path(sys.executable)
    text = os.fspath(request)
    path = Path(caller.abspath(caller.expanduser(text)))
    if text and os.path.isdir(path):
        if executable := python_in(path):
            return executable
        raise failure("python-not-found", text, f"the folder {text} holds no bin/python", _FORMS)
    is_bare = isinstance(request, str) and text == os.path.basename(text) and "\0" not in text
    if is_bare and (command := caller.which(text)):
        return Path(caller.abspath(command))
    if text and os.path.lexists(path):
        return path
    if is_bare and not re.fullmatch(r"[A-Za-z_.][\w.-]*", text):
        raise bad_input(repr(text), "not a version of Python 3", _FORMS)
    raise _not_found(f"at {text}", _working(candidates()))


def _by_version(wanted: PythonVersion, requires_python: SpecifierSet | None) -> Interpreter:
    def matches(one: Interpreter) -> bool:
        return wanted.admits(one.version) and _allows(requires_python, one)

    paths, found = candidates(), []
    likely = [path for path in paths if _could_be(path, wanted)]
    for batch in (*([path] for path in likely), [path for path in paths if path not in likely]):
        found += _working(batch)
        if match := next(filter(matches, found), None):
            return match
    raise _not_found(f"{wanted} that meets {requires_python}" if requires_python else str(wanted), found)


def _could_be(path: Path, wanted: PythonVersion) -> bool:
    suggested = suggested_version(path)
    if suggested is None:
        return True
    minor, patch = suggested
    return minor == wanted.minor and (patch is None or wanted.patch in (None, patch))


def _working(paths: Sequence[Path]) -> list[Interpreter]:
    def attempt(path: Path) -> Interpreter | None:
        try:
            return inspect(path)[0]
        except EnvkitError:
            return None

    if len(paths) == 1:
        return list(filter(None, [attempt(paths[0])]))
    from envkit._model.threads import Pool

    with Pool(8) as pool:
        return list(filter(None, pool.map(attempt, paths)))


def _allows(requires_python: SpecifierSet | None, interpreter: Interpreter) -> bool:
    return requires_python is None or requires_python.contains(interpreter.version.full)


def _is_usual(version: PythonVersion) -> bool:
    return version.implementation == "cpython" and not version.free_threaded


def _not_found(wanted: str, found: Sequence[Interpreter]) -> EnvkitError:
    newest_first = sorted(found, key=lambda one: (one.version.minor, one.version.patch or 0), reverse=True)
    listing = "".join(f"\n{one.version!s:<10} {one.executable}" for one in newest_first)
    message = f"no Python {wanted} was found\nOn PATH and under pyenv, conda and uv there are:{listing or ' none'}"
    return failure("python-not-found", wanted, message, "install it with pyenv, conda or uv, or give its path")
