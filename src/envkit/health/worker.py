"""Import an environment's packages, each in a process of its own, and describe what happened as JSON.

The standard library alone, Python 3.6 and later: workers get it as text, with `PROBE` (the text of _probe.py) and
`OPTIONS` ahead of it. It gathers evidence and judges nothing.
"""

# ruff: noqa: E402, UP032, UP037

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    from envkit import _probe as probe

    Distribution = probe._Distribution
elif __name__ == "__main__":
    # Neither the working folder nor PYTHONPATH may stand in for the standard library.
    _path = [entry for entry in sys.path if entry]
    sys.path[:] = sorted(_path, key=lambda entry: not entry.startswith(os.path.dirname(os.__file__)))
    probe = type(sys)("probe")
    exec(globals()["PROBE"], vars(probe))
    probe._SEARCH_PATH = _path

import contextlib
import json
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter

MOST_OUTPUT = 64 << 20
_KEPT_OUTPUT = 60000
_VARIABLES = ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH")
# What packages ship by mistake, or for their own development.
_JUNK = (
    r"(tests?(_\w*)?|\w*_tests?|testing|docs?|examples?|samples|demos?|benchmarks?|scripts|tools|setup|conftest|build)"
)
_NOT_FOR_IMPORT = re.compile(r"(^|\.)(_.*|bin|sitecustomize|" + _JUNK + r")($|\.)|__mypyc$")

# Nothing but the module is imported before it fails, since an import of our own could hide the fault.
_IMPORT = """
import faulthandler, os, sys
name, note, seconds = sys.argv[1:]
del sys.argv[1:]
sys.path[:] = filter(None, sys.path)
faulthandler.enable()
faulthandler.dump_traceback_later(float(seconds), exit=True)
process, outcome, binary = os.getpid(), "passed", ""
try:
    __import__(name)
except BaseException as error:
    outcome = "exited" if isinstance(error, SystemExit) else "failed"
    sys.__excepthook__(type(error), error.with_traceback(error.__traceback__.tb_next), error.__traceback__)
    for _ in range(20):
        path = isinstance(error, ImportError) and error.path or ""
        binary, error = path if ".so" in str(path) else binary, error and (error.__cause__ or error.__context__)
if os.getpid() == process:
    with open(note, "wb") as file:
        file.write(os.fsencode("%s\\n%s\\n" % (outcome, binary)))
        if outcome != "passed" and os.path.exists("/proc/self/maps"):
            file.write(open("/proc/self/maps", "rb").read())
try:
    sys.stderr.flush()
finally:
    os._exit(0)
"""


# What is installed


def _namespace_markers(distributions: "list[Distribution]") -> "set[str]":
    """Each `__init__.py` that only opens a folder to several packages: it says so, or is shared and has no code."""
    inits = Counter(
        path
        for each in distributions
        for key, path in each.paths.items()
        if key.count("/") < 3 and "/__init__.py" in key
    )
    markers = set()
    for path, count in inits.items():
        if count > 1 or os.path.dirname(path).rpartition("-packages")[2].count(os.sep) == 1:
            text = probe._read(path)
            opens = len(text) < 2000 and re.search(b"extend_path|declare_namespace", text)
            if opens or (count > 1 and not re.sub(rb'(?s)#[^\n]*|""".*?"""|\s', b"", text)):
                markers.add(path)
    return markers


def _modules(distributions: "list[Distribution]", namespaces: "set[str]") -> "dict[Distribution, list[str]]":
    """Each distribution's outermost modules. In a namespace, such as `google`, those are further down."""
    found = {}
    for each in distributions:
        keys = [key for key in each.paths if key.endswith(probe._CODE) and not key.startswith((".", "source:"))]
        keys = [key for key in keys if not re.search(r"(^|/)lib[^/.]*\.so$", key)]  # a library, not an extension
        regular = {k.rpartition("/")[0] for k in keys if "/__init__." in k and each.paths[k] not in namespaces}
        modules = set(each.modules if each.editable else ())
        for key in keys:
            parts = key.split("/")
            depth = next((n for n in range(1, len(parts)) if "/".join(parts[:n]) in regular), len(parts))
            parts = [*parts[:-1], parts[-1].partition(".")[0]][:depth]
            if depth < 5 and parts[-1] != "__init__" and all(part.isidentifier() for part in parts):
                modules.add(".".join(parts))
        found[each] = sorted(modules)
    return found


def _main_modules(name: str, modules: "list[str]") -> "list[str]":
    """Those that bear the project's name or, if none does, the first few that are meant to be imported."""

    def squeezed(text: str) -> str:
        return re.sub(r"[-_.]", "", text.lower())

    name = squeezed(name)
    public = [module for module in modules if not _NOT_FOR_IMPORT.search(module)]
    tops = sorted({module.partition(".")[0] for module in public})
    same = [module for module in [*public, *tops, *modules] if squeezed(module) == name]
    akin = [module for module in public if len(module) > 2 and squeezed(module.rpartition(".")[2]) in name]
    # Loose files in a folder with no __init__.py are more often a program's parts than a namespace's modules.
    return same[:1] or akin[:4] or [module for module in public if "." not in module][:4]


def _needs(requirements: "dict[str, list[str]]") -> "dict[str, list[str]]":
    """The names that each package requires, with those of the extras that another package asks of it."""
    needs: "dict[str, list[str]]" = {name: [] for name in requirements}
    pending, seen = [(name, "") for name in requirements], set()
    while pending:
        name, extra = pending.pop()
        if name in needs and (name, extra) not in seen:
            seen.add((name, extra))
            for line in requirements[name]:
                match = re.match(r"([\w.-]+) *(?:\[(.*?)\])?", line)
                extras = re.findall(r"extra *== *['\"]([^'\"]+)", line) or [""]
                if match and extra in map(probe._canonical, extras):
                    needed = probe._canonical(match.group(1))
                    needs[name].append(needed)
                    pending += [(needed, probe._canonical(e)) for e in re.findall(r"[\w.-]+", match.group(2) or "")]
    return needs


def _wanted(packages: "dict[str, dict[str, Any]]", needs: "dict[str, list[str]]") -> "list[str]":
    """The main modules of the packages that nothing else requires. One with no module stands for its dependencies."""
    required = {name for user in needs for name in needs[user] if name != user}
    reached: "set[str]" = set()
    modules: "list[str]" = []

    def visit(name: str, chosen: bool) -> None:
        pending = [(name, chosen)]
        while pending:
            name, chosen = pending.pop()
            if name in packages and name not in reached:
                reached.add(name)
                own = packages[name]["main"] if chosen else []
                modules.extend(own)
                pending += [(needed, False) for needed in needs[name]]
                for needed in needs[name] if chosen and not own else ():
                    modules.extend(packages.get(needed, {}).get("main", ()) if needed not in probe.SEEDS else ())

    # What is left once the plain roots are done with are packages that require each other.
    for name in sorted(packages, key=lambda name: (name in required, -len(needs[name]), name)):
        visit(name, name not in probe.SEEDS)
    return sorted(set(modules))


def _with_conda_files(distributions: "list[Distribution]") -> "set[Distribution]":
    """Those that conda installed. Its own records list the files of one that has no RECORD."""
    records, of_conda = probe._conda_records(), set()
    by_info = {os.path.basename(each.info): each for each in distributions}
    for record in (name for name in probe._listing(records) if name.endswith(".json")):
        files = probe._read_json(os.path.join(records, record)).get("files") or ()
        keys = [key for key in (str(file).partition("site-packages/")[2] for file in files) if key]
        for each in filter(None, map(by_info.get, {key.partition("/")[0] for key in keys})):
            of_conda.add(each)
            each.paths, each.claims = each.paths or {key: os.path.join(each.folder, key) for key in keys}, {}
    return of_conda


def _clashes(distributions: "list[Distribution]", namespaces: "set[str]") -> "dict[str, dict[str, bool]]":
    """By pair of packages, the code that both installed, and whether their copies of each file differ."""
    first: "dict[str, Distribution]" = {}
    clashes: "dict[str, dict[str, bool]]" = {}
    for each in distributions:
        for key, claim in each.claims.items():
            path = each.paths.get(key, key)
            other = first.setdefault(path, each)
            is_code = key.endswith(probe._CODE) and not key.startswith(".") and path not in namespaces
            if other.name != each.name and is_code and not re.match(_JUNK + "[/.]", key):
                clashes.setdefault(" ".join(sorted([other.name, each.name])), {})[key] = other.claims.get(key) != claim
    return clashes


def _requirements(each: "Distribution") -> "list[str]":
    old_style = ("\n" + each._text("requires.txt")).split("\n[")[0].split("\n")
    return [probe._public(line) for line in each._header("Requires-Dist") or filter(None, old_style)]


# Importing


class Importer:
    """Runs imports in `scratch`. `close` ends every process that they left."""

    def __init__(self, scratch: str, seconds: float, share_bytecode: bool, alive: "Callable[[], None]") -> None:
        self._scratch, self._seconds, self._alive = scratch, seconds, alive
        self._running: "set[subprocess.Popen[bytes]]" = set()
        self._closed = False
        self.environ = dict(os.environ, NUMBA_CACHE_DIR=scratch, PYTHONIOENCODING="utf-8", PYTHON_COLORS="0")
        if share_bytecode and sys.version_info >= (3, 8):
            self.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            self.environ["PYTHONPYCACHEPREFIX"] = os.path.join(scratch, "bytecode")
        else:
            self.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):  # the imports have another working folder
            if self.environ.get(name):
                self.environ[name] = os.pathsep.join(map(os.path.abspath, self.environ[name].split(os.pathsep)))
        if sys.platform == "linux":
            with contextlib.suppress(ImportError, OSError, AttributeError):
                __import__("ctypes").CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: daemons fall to us

    def run(self, module: str, without: str = "") -> "dict[str, Any]":
        folder = tempfile.mkdtemp(dir=self._scratch)
        note, started = folder + ".note", time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-c", _IMPORT, module, note, str(self._seconds)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={name: value for name, value in self.environ.items() if name != without},
            cwd=folder,
            start_new_session=True,
        )
        self._running.add(process)
        tail, size = bytearray(), [0]

        def read() -> None:
            assert process.stdout
            descriptor = process.stdout.fileno()
            for chunk in iter(lambda: os.read(descriptor, 1 << 16), b""):
                tail[:] = (tail + chunk)[-_KEPT_OUTPUT:]
                size[0] += len(chunk)
                if size[0] > MOST_OUTPUT:
                    _kill(process)
                    return

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        watchdog = threading.Timer(0 if self._closed else self._seconds + 2, _kill, [process])
        watchdog.daemon = True
        watchdog.start()
        status = process.wait()
        late = time.monotonic() - started >= self._seconds
        watchdog.cancel()
        _kill(process)
        reader.join(1)  # a daemon may still hold the pipe
        self._running.discard(process)
        self._alive()
        outcome, binary, maps = [*os.fsdecode(probe._read(note)).split("\n", 2), "", ""][:3]
        ending = outcome or ("hung" if late else "signal" if status < 0 else "exited")
        return {
            "ending": "flooded" if size[0] > MOST_OUTPUT else ending,
            "status": None if outcome == "exited" else status,
            "output": _without_secrets(tail.decode("utf-8", "replace")),
            "binary": binary or None,
            "loaded": sorted(set(re.findall(r"(?m) (/.*\.so[.\d]*)$", maps))),
        }

    def close(self) -> None:
        self._closed = True
        for process in list(self._running):
            _kill(process)
        for _ in range(100 if sys.platform == "linux" else 0):  # each round orphans the next generation
            children = list(_children())
            if not children:
                break
            for child in children:
                with contextlib.suppress(OSError):
                    os.kill(child, 9)
                    os.waitpid(child, 0)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _children() -> "Iterator[int]":
    """This process's children. What a launcher left to it, by `exec`, is older than it, and is spared."""
    for name in filter(str.isdigit, probe._listing("/proc")):
        fields = probe._read("/proc/{}/stat".format(name)).rpartition(b")")[2].split()
        if fields[1:2] == [str(os.getpid()).encode()] and int(name) not in _INHERITED:
            yield int(name)


_INHERITED: "set[int]" = set()


def _without_secrets(text: str) -> str:
    for name, value in probe._SECRETS.items():
        text = text.replace(value, "${" + name + "}")
    return text


# Asking the loader


def _linked(binary: "str | None", environ: "dict[str, str]") -> "dict[str, str]":
    """Each library that the loader would load for a binary, with its path or "not found"."""
    ldd = probe._which("ldd")
    said = binary and ldd and probe._output([ldd, binary], 20, env=dict(environ, LC_ALL="C"))
    return dict(re.findall(r"(?m)^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", said or ""))


def _copies(output: str, files: "list[str]") -> "dict[str, list[Any]]":
    """Every copy to be found of each library that an error names, with the symbol versions that it defines."""
    errors = re.findall(r"([^\s:'\"]+\.so[.\d]*): (?:cannot open shared|(version) [`'])", output)
    known = probe._output([probe._which("ldconfig") or "/sbin/ldconfig", "-p"], 20) if errors else ""
    copies = {}
    for path, too_old in dict(errors[-5:]).items():
        name = os.path.basename(path)
        places = [path, *(os.path.join(prefix, "lib", name) for prefix in (sys.prefix, sys.base_prefix)), *files]
        places += re.findall(r"(?m)=> (/.*)$", known or "") if too_old else []
        found = sorted({each for each in places if each.endswith("/" + name) and os.path.isfile(each)})
        binaries = {each: probe._elf(each, definitions=True) for each in found[:10]}
        copies[name] = [[each, sorted(binary.defined)] for each, binary in binaries.items() if binary]
    return copies


def _loader(module: str, result: "dict[str, Any]", importer: Importer, files: "list[str]") -> "dict[str, Any]":
    linked = _linked(result["binary"], importer.environ)
    loaded = {os.path.basename(path) for path in result["loaded"] + files}
    missing = [name for name, path in linked.items() if path == "not found" and name not in loaded]
    facts = {"binary": result["binary"], "missing": missing, "copies": _copies(result["output"], files)}
    for variable in filter(importer.environ.get, _VARIABLES):
        if importer.run(module, variable)["ending"] == "passed":
            places = tuple(
                filter(None, re.split(r"[:; ]" if "PRE" in variable else os.pathsep, importer.environ[variable]))
            )
            named = re.findall(r"/[^\s:'\"()]+\.(?:py|so[.\d]*)", result["output"])
            paths = [*named[::-1], *linked.values(), *result["loaded"]]
            through = [path for path in paths if any(probe._within(path, place) for place in places)]
            facts.update(without=variable, through=sorted(set(through), key=through.index)[:20])
            break
    return facts


def _definers(output: str, distributions: "list[Distribution]") -> "dict[str, list[str]]":
    """For the classes and functions in an error, the files that define them among the packages near the traceback."""
    last = output[output.rfind("Error: ") :][:2000]
    names = {name for found in re.findall(r"(?:(\w+)\.)?(\w+)\(\) |'(\w+)' (?:object )?has no", last) for name in found}
    names = {name for name in names if name and not name.startswith("__")} - {"NoneType"}
    if not names:
        return {}
    framed = set(re.findall(r'File "([^"]+)"', output)[-4:])
    near = [each for each in distributions if not framed.isdisjoint(each.paths.values())]
    needed = {name for each in near for name in each._requires()}
    pattern = re.compile(r"(?m)^(?:class|def) ({})\b".format("|".join(names)).encode())
    definers: "dict[str, list[str]]" = {}
    deadline = time.monotonic() + 5
    for each in sorted(
        (e for e in distributions if e.name in needed or e in near or not near), key=lambda e: len(e.paths)
    ):
        for key, path in each.paths.items():
            if key.endswith(".py") and not re.search(r"vendor|(^|/)tests?/", key) and time.monotonic() < deadline:
                for name in pattern.findall(probe._read(path)):
                    definers.setdefault(name.decode(), []).append(key[:-3].replace("/", "."))
    return definers


def _source(output: str) -> str:
    """The text of the innermost installed file in a traceback."""
    paths = re.findall(r'File "([^"]+-packages[^"]+\.py)"', output)
    return probe._read(paths[-1])[:300000].decode("utf-8", "replace") if paths else ""


def _in_parallel(work: "Callable[[str], Any]", items: "Iterable[str]") -> "dict[str, Any]":
    from concurrent.futures import ThreadPoolExecutor

    items = list(items)
    cores = len(getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))(0))
    pool = ThreadPoolExecutor(min(cores, 8))
    return dict(zip(items, pool.map(work, items)))  # noqa: B905


def examine(
    alive: "Callable[[], None]",
    imports: "list[str]",
    roots: bool,
    seconds: float,
    output: str,
    asked: "list[str] | None",
    named: "list[str]",
) -> str:
    """`roots` adds the packages that nothing else requires to `imports`. `output` is that of a failed command.

    Of a layer's base, only the packages in `asked` count, if that is given. The `named` packages are imported too.
    """
    found = probe._distributions(probe._folders())
    distributions = list({each.name: each for each in reversed(found)}.values())
    of_conda = _with_conda_files(distributions)
    namespaces = _namespace_markers(distributions)
    packages: "dict[str, dict[str, Any]]" = {
        each.name: {
            "version": each.version,
            "modules": modules,
            "main": _main_modules(each.name, modules),
            "requires": _requirements(each),
            "roots": each.roots,
            "installer": "conda" if each in of_conda else each._text("INSTALLER").strip(),
        }
        for each, modules in _modules(distributions, namespaces).items()
    }
    # A base Python's own packages show through a venv that allows it, but nobody asked for them.
    own = [each for each in distributions if each.editable or not _of_base(each.folder)]
    if any(os.path.exists(os.path.join(folder, probe._BASE_PTH)) for folder in probe._folders()):
        own = [e for e in distributions if asked is None or e.name in asked or probe._within(e.folder, sys.prefix)]
    needs = _needs({each.name: packages[each.name]["requires"] for each in own})
    chosen = _wanted({name: packages[name] for name in needs}, needs) if roots else []
    chosen += [module for name in named if name in packages for module in packages[name]["main"]]
    modules = sorted({*imports, *chosen})
    files = [path for each in distributions for path in each.paths.values() if ".so" in path]

    scratch = tempfile.mkdtemp(prefix="envkit-")
    _INHERITED.update(list(_children()))
    importer = Importer(scratch, seconds, len(modules) > 1 and not _is_compiled(distributions), alive)

    def attempt(module: str) -> "dict[str, Any]":
        result = importer.run(module)
        if result["ending"] in ("failed", "signal"):
            result["loader"] = _loader(module, result, importer, files)
            result.update(definers=_definers(result["output"], distributions), source=_source(result["output"]))
        return result

    def leave(*_: object) -> None:
        importer.close()
        shutil.rmtree(scratch, ignore_errors=True)

    for name in ("SIGTERM", "SIGHUP", "SIGINT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: (leave(), os._exit(1)))  # type: ignore[func-returns-value]
    try:
        results = _in_parallel(attempt, modules)
    finally:
        leave()
    answer = {
        "machine": probe.machine(),
        "cpu_level": probe._cpu_level(),
        "packages": packages,
        "clashes": _clashes(distributions, namespaces) if roots else {},
        "imports": results,
        "command": {
            "loader": {"copies": _copies(output, files)},
            "definers": _definers(output, distributions),
            "source": _source(output),
        },
    }
    return json.dumps(answer, separators=(",", ":"))


def _of_base(folder: str) -> bool:
    return (
        sys.prefix != sys.base_prefix
        and probe._within(folder, sys.base_prefix)
        and not probe._within(folder, sys.prefix)
    )


def _is_compiled(distributions: "list[Distribution]") -> bool:
    """Whether most of the code has bytecode. If not, the imports share what they compile, outside the environment."""
    votes = 0
    for each in distributions:
        sources = [path for path in each.paths.values() if path.endswith("__init__.py")]
        if sources:
            cached = os.path.isdir(os.path.join(os.path.dirname(min(sources, key=len)), "__pycache__"))
            votes += len(sources) if cached else -len(sources)
    return votes >= 0


if __name__ == "__main__":
    probe.send_framed(lambda alive: examine(alive, **globals()["OPTIONS"]))
    os._exit(0)
