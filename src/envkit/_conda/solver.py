"""Solving conda dependencies with conda-lock, which is never left to download a program or a name mapping."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from envkit._conda.child import require_extra
from envkit._model import caller
from envkit._model.conda import CondaDependency, storable_address, subdir_of
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.folders import cache_folder, home_folder
from envkit._model.indexes import IndexSettings
from envkit._model.process import run_engine
from envkit._model.secrets import usable_url
from envkit._model.target import Target
from envkit._model.temporary import temporary_folder
from envkit._model.text import join_words

_MOST_LINES = 40
_UNREACHABLE = re.compile(
    r"Download error|Subdir \S+ not loaded|Transfer finalized|HTTP \d{3}|HTTPError|ProxyError|SSL"
)
_UNSOLVABLE = re.compile(r"Could not solve|NotFoundError|Unsatisfiable|ResolvePackageNotFound|nothing provides")
_MISSING = re.compile(r"^[\s├└─]{0,7}([\w.+-]+) (.*?) ?does not exist", re.MULTILINE)
_HAS_GPU_BUILDS = re.compile("torch|tensorflow|jax|cuda|cupy|cudnn|gpu|xgboost|lightgbm|onnxruntime|faiss")
_TOO_OLD = {"__glibc": "glibc-too-old", "__osx": "macos-too-old", "__cuda": "driver-too-old"}


def solve_conda(
    dependencies: Sequence[CondaDependency], channels: Sequence[str], targets: Sequence[Target], settings: IndexSettings
) -> str:
    """The text of a conda-lock.yml for `targets`, which share one of conda's platforms."""
    require_extra("conda_lock", "locking an environment.yml")
    if settings.offline:
        raise failure("offline", "conda", "conda cannot solve offline", "use a conda-lock.yml or a bundle")
    _require_known_driver(dependencies, targets)
    subdir, program = subdir_of(targets[0]), _conda_program()
    files = {
        "environment.yml": {"channels": [*channels], "dependencies": [*map(str, dependencies)]},
        "virtual.yml": {"subdirs": {subdir: {"packages": virtual_packages(targets)}}},
        "mapping.json": {},
    }
    command = [sys.executable, "-m", "conda_lock", "lock", "--file", "environment.yml", "--platform", subdir]
    command += ["--conda", program, "--virtual-package-spec", "virtual.yml", "--log-level", "ERROR"]
    environ = {name: value for name, value in caller.environ().items() if name not in ("CONDA_FLAGS", "CONDA_CHANNELS")}
    environ |= {} if home_folder() else {"HOME": cache_folder("home")}  # conda-lock does not start without one
    environ |= {"PYTHONUTF8": "1", "CONDA_NUMBER_CHANNEL_NOTICES": "0"}
    environ |= {"CONDA_SSL_VERIFY": settings.cert} if settings.cert and os.path.isfile(settings.cert) else {}
    with temporary_folder() as scratch:
        for name, content in files.items():
            Path(scratch, name).write_text(json.dumps(content), encoding="utf-8")
        command += ["--pypi_to_conda_lookup_file", f"file://{Path(scratch, 'mapping.json')}"]
        result = run_engine("conda-lock", command, environ, cwd=scratch)
        if not result.returncode:
            return Path(scratch, "conda-lock.yml").read_text(encoding="utf-8")
    words = _solver_words(result.stderr)
    for channel in channels:
        words = words.replace(usable_url(channel), storable_address(channel))
    raise _explain(words, dependencies, join_words(map(storable_address, channels)), targets)


def _require_known_driver(dependencies: Sequence[CondaDependency], targets: Sequence[Target]) -> None:
    """Told of no driver, conda picks these packages' CPU builds and says nothing."""
    why = next((target.gpu_unknown for target in targets if target.gpu_unknown and not target.cuda_driver), None)
    names = [one.name for one in dependencies if _HAS_GPU_BUILDS.search(one.name)]
    if why and names and "CONDA_OVERRIDE_CUDA" not in caller.environ():
        message = f"the build of {join_words(names)} depends on the NVIDIA driver, and {why}"
        fixes = "try again once nvidia-smi answers", "or lock with --cuda-driver, or set CONDA_OVERRIDE_CUDA"
        raise failure("undetermined", "gpu", message, *fixes)


def _conda_program() -> str:
    names = ["micromamba", caller.environ().get("MAMBA_EXE"), "mamba", "conda", caller.environ().get("CONDA_EXE")]
    for program in filter(None, map(caller.which, filter(None, names))):
        return caller.abspath(program)
    message = "locking an environment.yml needs micromamba, mamba or conda, and none is on PATH"
    fixes = ("install micromamba, a single file", "or lock on another machine: a conda-lock.yml needs no such program")
    raise failure("conda-missing", "conda", message, *fixes)


def _solver_words(output: str) -> str:
    """conda-lock prints the program's JSON answer amid a traceback of its own."""
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        answer = json.JSONDecoder().raw_decode(output.partition("STDOUT:\n")[2].lstrip())[0]
        logged = [one["message"] for one in answer.get("log_history", ()) if not one["message"].startswith("Retrying")]
        said = logged or (answer.get("solver_problems") and ["Could not solve", *answer["solver_problems"]])
        return "\n".join(dict.fromkeys(said or [answer["error"]]))
    shown = output.partition("STDERR:\n")[2].partition("Traceback (most")[0]
    return shown.strip() or "\n".join(output.strip().splitlines()[-3:])


def _explain(
    words: str, dependencies: Sequence[CondaDependency], channels: str, targets: Sequence[Target]
) -> EnvkitError:
    lines = [line[:300] for line in words.splitlines() if line.strip() and not line.startswith("Could not solve for")]
    said = "\n".join(lines if len(lines) <= _MOST_LINES else [*lines[:10], "...", *lines[10 - _MOST_LINES :]])
    subdir, system = subdir_of(targets[0]), virtual_packages(targets)
    if _UNREACHABLE.search(words):
        fix = "check the channel's name, the network and any proxy settings"
        return failure("index-unreachable", channels, f"cannot read {channels}\n{said}", fix)
    if not _UNSOLVABLE.search(words):
        return failure("undetermined", "conda-lock", f"conda-lock failed for {subdir}\n{said}")
    asked = {one.name: one for one in dependencies}
    for missing in (asked[match[1]] for match in _MISSING.finditer(words) if match[1] in asked):
        code = "no-such-project" if missing.version == missing.build == "*" else "no-such-version"
        fixes = ("check its name and version, and the channels", "a package that only PyPI has goes under `pip:`")
        return failure(code, missing.name, f"{missing.located} is not in {channels} for {subdir}\n{said}", *fixes)
    for name, code in _TOO_OLD.items():
        if re.search(rf"{name} .*missing on the system|nothing provides {name}", words):
            has = f"{name[2:]} {system[name]}" if name in system else "no NVIDIA driver"
            fix = "declare the workers with --platform and --cuda-driver, or with --target; or allow older packages"
            return failure(code, name, f"the conda packages need more than the target's {has}\n{said}", fix)
    message = f"the conda packages cannot be installed together on {subdir}\n{said}"
    return failure("conflict", "conda", message, "loosen or remove one of the versions named")


# The Linux driver series that came with each CUDA, which is the CUDA version that such a driver reports. Windows
# series are a few higher, and below the next row. Second-hand: NVIDIA's CUDA release notes have the table.
_CUDA_OF_SERIES = {
    384: "9.0",
    390: "9.1",
    396: "9.2",
    410: "10.0",
    418: "10.1",
    440: "10.2",
    450: "11.0",
    455: "11.1",
    460: "11.2",
    465: "11.3",
    470: "11.4",
    495: "11.5",
    510: "11.6",
    515: "11.7",
    520: "11.8",
    525: "12.0",
    530: "12.1",
    535: "12.2",
    545: "12.3",
    550: "12.4",
    555: "12.5",
    560: "12.6",
    570: "12.8",
    575: "12.9",
    580: "13.0",
    590: "13.1",
}


def virtual_packages(targets: Sequence[Target]) -> dict[str, str]:
    """What all of these machines of one platform have: the oldest system, processor and driver among them.

    As in conda, a variable such as CONDA_OVERRIDE_CUDA overrules that, and an empty one takes the package away.
    """
    system = min((target.system for target in targets), key=lambda system: system.version or (0, 0))
    version = ".".join(map(str, system.version or ()))
    packages = {
        "linux": {"__unix": "0", "__linux": "5.10", "__glibc": version},
        "macos": {"__unix": "0", "__osx": version},
        "windows": {"__win": "10"},
    }[system.os]
    series = min((int(target.cuda_driver.split(".")[0]) for target in targets if target.cuda_driver), default=0)
    known = [first for first in _CUDA_OF_SERIES if first <= series]
    packages |= {"__cuda": _CUDA_OF_SERIES[max(known)]} if known else {}
    level = min(target.cpu_level or "" for target in targets).replace("-", "_").removesuffix("_v1")
    packages["__archspec"] = f"1 {level or system.arch.replace('amd64', 'x86_64')}"
    for name in ("__cuda", "__glibc", "__linux", "__osx", "__win", "__archspec"):
        variable = f"CONDA_OVERRIDE_{name[2:].upper()}"
        value = caller.environ().get(variable)
        if value is None or not (name in packages or (name == "__cuda" and system.os != "macos")):
            continue
        if not re.fullmatch(r"\w*" if name == "__archspec" else r"(\d[\d.]*)?", value):
            raise bad_input(variable, f"{value!r} is not a {'processor' if name == '__archspec' else 'version'}")
        packages[name] = value and (f"1 {value}" if name == "__archspec" else value)
    return {name: value for name, value in packages.items() if value}
