"""How two contexts differ. A system library that the worker lacks is an error, and all else a warning."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from envkit._model.report import Finding
from envkit._model.text import join_words
from envkit.fingerprints.fingerprint import Fingerprint
from envkit.fingerprints.reports import beside, error, one_line, some, warning

Context = Mapping[str, Any]

_DRIVER_LIBRARIES = ("libcuda.so", "libcudadebugger.", "libnvcuvid.", "libnvidia-", "libnvoptix.")
# torch, JAX and TensorFlow load these from NVIDIA's wheels before anything asks for them.
_PRELOADED = ("libcu", "libnv", "libnccl")


def context_differences(head: Fingerprint, worker: Fingerprint) -> Iterator[Finding]:
    ours, theirs = head.context, worker.context
    yield from _ca_bundles(ours["ca_bundles"], theirs["ca_bundles"])
    if ours["locale"] != theirs["locale"]:
        lines = [beside("the locale", _locale(ours), _locale(theirs))]
        yield warning(
            "locale", "locale", lines, "set LC_ALL alike on both, to a locale that both have, such as C.UTF-8"
        )
    scheduled = {*ours.get("scheduled", ()), *theirs.get("scheduled", ())}
    for name in sorted({name for name, _ in ours["variables"].items() ^ theirs["variables"].items()} - scheduled):
        lines = [beside(name, *(side["variables"].get(name, "unset") for side in (ours, theirs)))]
        yield warning("env-var", name, lines, f"set {name} alike on both, or unset it")
    if head.identity["platform"] == worker.identity["platform"]:
        if ours["libc"] != theirs["libc"]:
            fix = "lock for the older one, and build no wheel on the newer"
            yield warning("libc", "libc", [beside("the C library", ours["libc"], theirs["libc"])], fix)
        if ours["cpu_level"] != theirs["cpu_level"]:
            lines = [beside("the CPU level", ours["cpu_level"], theirs["cpu_level"])]
            fix = "compile for the lower level, never with -march=native, and expect rounding to differ"
            yield warning("cpu-level", "cpu", lines, fix)
        yield from _libraries(ours, theirs)
    yield from _gpu(ours, theirs)
    yield from commands(ours["commands"], theirs)
    pips = ours["machine"]["pip"], theirs["machine"]["pip"]
    if all(pips) and pips[0] != pips[1] and "pip" not in head.identity["packages"]:
        fix = "upgrade the older one if it is to install anything"
        yield Finding("installer-version", "info", "pip", one_line(beside("pip", *pips)), (fix,))


def commands(on_head: Mapping[str, str | bool], worker: Context) -> Iterator[Finding]:
    """Commands that the head's PATH finds and the worker's does not. Over ssh, a launcher needs every one."""
    over_ssh = worker.get("reached_by") == "ssh"
    astray = {
        name: found
        for name, found in sorted(worker["commands"].items())
        if found is not True and (over_ssh or on_head.get(name) is True)
    }
    if astray:
        path = "non-interactive PATH" if over_ssh else "PATH"
        verb = "is" if len(astray) == 1 else "are"
        lines = [f"{join_words(astray)} {verb} installed on the worker, but not on its {path}"]
        lines += [f"`{name}` there runs {found}" for name, found in astray.items() if found]
        activate = f"activate {worker['machine']['prefix']} where the job or launcher starts"
        startup = ["or add it to PATH at the top of ~/.bashrc, above any test for an interactive shell"]
        yield warning("command-not-on-path", some(astray), lines, activate, *(startup if over_ssh else []))


def _shared_libraries(head: Context, worker: Context) -> Iterator[tuple[str, Context, Context]]:
    """Each library that the head has and the worker's binaries need too. A released fingerprint records none."""
    ours, theirs = head.get("libraries") or {}, worker.get("libraries") or {}
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name]["path"] and not ours[name]["missing_libraries"]:
            yield name, ours[name], theirs[name]


def _libraries(head: Context, worker: Context) -> Iterator[Finding]:
    if head.get("libraries") and worker.get("libraries", {}) is None:
        lines = ["the worker's system libraries were not compared: its loader is not glibc's, or did not answer"]
        yield warning("undetermined", "libraries", lines, "try the imports there: `envkit doctor`")
    for name, ours, theirs in _shared_libraries(head, worker):
        if name.startswith(_DRIVER_LIBRARIES):
            continue
        users = "needed by " + some(f"{package} ({file})" for package, file in sorted(theirs["needed_by"].items()))
        path = shlex.quote(ours["path"])
        owner = f"on the head, `dpkg -S {path}` or `rpm -qf {path}` names its package"
        if not theirs["path"]:
            lines = [f"{name} is {ours['path']} on the head and missing on the worker", users]
            fixes = f"install it on the worker; {owner}", "or add its folder to LD_LIBRARY_PATH there"
            if not theirs["bundled"]:
                yield error("library-missing", name, lines, *fixes)
            elif not name.startswith(_PRELOADED):
                lines.append("another package brings a copy, which serves only if that one is imported first")
                yield warning("library-missing", name, lines, *fixes)
        elif lacking := [need for need in theirs["missing_libraries"] if not need.startswith(_DRIVER_LIBRARIES)]:
            lines = [f"{name} does not load on the worker: it needs {some(lacking)}, missing or damaged there", users]
            yield error("library-missing", name, lines, f"install {some(lacking)} on the worker")
        elif versions := [version for version in theirs["missing_versions"] if version not in ours["missing_versions"]]:
            lines = [f"{name} on the worker is too old: it lacks {some(versions)}", users]
            lines += [f"head:   {ours['path']}", f"worker: {theirs['path']}"]
            fixes = (
                f"upgrade it on the worker, or take an older copy off its LD_LIBRARY_PATH; {owner}",
                "or use wheels that suit the worker: `envkit lock SPEC --target WORKER.json`",
            )
            yield error("library-too-old", name, lines, *fixes)


def _gpu(head: Context, worker: Context) -> Iterator[Finding]:
    sides = {"head": head, "worker": worker}
    if unknown := [f"{side}: {why}" for side in sides if (why := sides[side]["gpus"].get("unknown"))]:
        lines = ["the GPUs could not be compared", *unknown]
        yield warning("gpu", "gpu", lines, "run nvidia-smi there, and take the fingerprint again once it answers")
        return
    lines = [beside("the GPU", _gpus(head), _gpus(worker))] if _gpus(head) != _gpus(worker) else []
    if lacking := {
        library
        for name, _, theirs in _shared_libraries(head, worker)
        for library in (theirs["missing_libraries"] if theirs["path"] else [name])
        if library.startswith(_DRIVER_LIBRARIES)
    }:
        lines.append(f"the worker lacks the GPU driver's {some(sorted(lacking))}, which the head has")
    if lines:
        fix = "check that your CUDA builds suit the worker: `envkit explain -r SPEC --target WORKER.json`"
        yield warning("gpu", "gpu", lines, fix)


def _ca_bundles(head: Context, worker: Context) -> Iterator[Finding]:
    for user in sorted(head.keys() | worker.keys()):
        if user == "certifi" and not (user in head and user in worker):  # a missing package is its own finding
            continue
        if head.get(user, {}).get("hash") != worker.get(user, {}).get("hash"):
            lines = [f"the CA bundle of {user} differs, so TLS may fail on one side only"]
            lines += [f"head:   {_bundle(head.get(user))}", f"worker: {_bundle(worker.get(user))}"]
            fix = (
                "keep one bundle outside the environment, and point SSL_CERT_FILE and REQUESTS_CA_BUNDLE at it on both"
            )
            yield warning("ca-bundle", user, lines, fix)


def _bundle(bundle: Context | None) -> str:
    if bundle is None:
        return "not set"
    state = bundle["hash"] if bundle["hash"] in ("missing", "unreadable") else f"certificates: {bundle['certificates']}"
    return f"{bundle['path']} ({state})"


def _locale(context: Context) -> str:
    return "{name} (text in {encoding}, file names in {file_names})".format_map(context["locale"])


def _gpus(context: Context) -> str:
    models = sorted({device["name"] for device in context["gpus"]["devices"]})
    return f"{some(models)} with driver {context['gpus']['driver']}" if models else "not seen"
