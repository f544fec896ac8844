"""Describe the Python that runs this file, as JSON.

One file, the standard library alone, Python 3.6 and later: workers get it as text and need nothing installed.
Its parts are the machine, the installed files, the system libraries that they need, and the process's settings.
docs/fingerprints.md has the format. health/worker.py travels with this file, and uses its reading of the files.
"""

# ruff: noqa: E402

import os
import sys

_SEARCH_PATH = sys.path[:]
if __name__ == "__main__":
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        del _SEARCH_PATH[0]  # this file's folder, or the working one
    # Neither that folder nor PYTHONPATH may stand in for the standard library.
    _first = next((i for i, entry in enumerate(sys.path) if entry == os.path.dirname(os.__file__)), 0)
    sys.path[:] = sys.path[_first:] + sys.path[:_first]

import binascii
import functools
import hashlib
import json
import re
import stat
import struct
import sysconfig
import threading
import time
from collections import deque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Container, Iterable, Mapping

GPU_SECONDS = 30  # without persistence mode, nvidia-smi wakes each GPU in turn
HASH_LENGTH = 22  # 132 bits of a SHA-256, in the base64 that RECORD uses
SEEDS = ("pip", "setuptools", "wheel")
# What stands in place of a file's hash.
MISSING, UNREADABLE, GENERATED = "missing", "unreadable", "generated"
# An answer travels in lines this short because srun and pipes mix longer ones from different workers.
FRAME = "@envkit"
_FRAME_LENGTH = 460

_NO_GPU_STATUSES = (6, 9, 12)  # nvidia-smi's: no device was found, no driver is loaded, none is installed
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_INIT = os.sep + "__init__.py"
_BIN = ("bin/", "Scripts/")
_CODE = (".py", ".pyc", ".so", ".pyd")
_INSTALLERS_OWN = re.compile(r"(INSTALLER|REQUESTED|RECORD(\.jws|\.p7s)?|direct_url\.json|uv_\w+\.json)$")
_BASE_PTH, _CONDA_BASE = "_envkit_base.pth", "conda-base.txt"  # by which a layer reaches what it stands on
_HARMLESS_STRAYS = {"_virtualenv.py", "_virtualenv.pth", "distutils-precedence.pth", "easy-install.pth"}
_HARMLESS_STRAYS |= {_BASE_PTH, "_envkit_moved.pth"}
# A pack says what it changed: in a file among an editable project's metadata, and in the first line of a .pth file.
MOVED, MOVED_FROM = "envkit_moved.json", "# moved by envkit from "
_SHEBANG = re.compile(rb"#!/bin/sh\n(?:'''exec'.*\n' '''|\f#.*)\n|#!.*(?:python|pypy).*\n")
_REQUIREMENT = re.compile(r"([\w.-]+)(?:[^@;]*@\s*\S+|[^;]*)\s*;?\s*(.*)")
_SECRET_NAME = re.compile(
    "token|passw|secret|key(?!board|ring)|credential|signature|auth(?!or_)|(^|_)pat$", re.IGNORECASE
)
_CREDENTIAL_NAME = re.compile("token|passw|secret|credential|auth(?!or)|(api|access).?key|(^|_)pat$", re.IGNORECASE)
_SECRETS = {
    name: value
    for name, value in os.environ.items()
    if len(value) >= 8 and _SECRET_NAME.search(name) and not os.path.isabs(value)
}
_SETTINGS = """CUBLAS_WORKSPACE_CONFIG MKL_NUM_THREADS NVIDIA_TF32_OVERRIDE OMP_NUM_THREADS OPENBLAS_NUM_THREADS
    PYTHONHASHSEED PYTHONIOENCODING PYTHONOPTIMIZE PYTHONUTF8 PYTHONWARNINGS TZ"""
_PATH_SETTINGS = "LD_LIBRARY_PATH LD_PRELOAD PYTHONHOME PYTHONPATH SSL_CERT_DIR"
_PROXY_SETTINGS = "ALL_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY"
CPU_LEVELS = (  # what each level of x86-64 adds, as /proc/cpuinfo names it
    "lm sse2",
    "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave",
    "avx512bw avx512cd avx512dq avx512f avx512vl",
)
# From elf.h.
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH, _DT_VERDEF, _DT_VERNEED = 1, 5, 15, 29, 0x6FFFFFFC, 0x6FFFFFFE
_VER_FLG_WEAK = 2


# The machine


def _run(command: "list[str]", seconds: float, errors: bool = False, **options: "Any") -> "tuple[int | None, str]":
    """A command's status, and its output, with `errors` if asked. The status is None if it cannot start or hangs."""
    import subprocess

    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    try:
        process = subprocess.Popen(
            command, stdin=nowhere, stdout=pipe, stderr=subprocess.STDOUT if errors else nowhere, **options
        )
    except (OSError, ValueError):
        return None, ""
    try:
        output = process.communicate(timeout=seconds)[0]
    except subprocess.TimeoutExpired:
        process.kill()  # and no waiting: a process that is stuck in a driver cannot be killed
        return None, ""
    return process.returncode, _native(output)


def _output(command: "list[str]", seconds: float, **options: "Any") -> "str | None":
    """What a command prints, or None if it is missing, fails or hangs."""
    status, output = _run(command, seconds, **options)
    return output if status == 0 else None


def _native(data: bytes) -> str:
    """Text whose file names can be opened whatever the locale."""
    return data.decode("utf-8", "replace") if os.name == "nt" else os.fsdecode(data)


def _which(command: str) -> "str | None":
    for folder in filter(None, os.environ.get("PATH", os.defpath).split(os.pathsep)):
        path = os.path.join(folder, command + (".exe" if os.name == "nt" and "." not in command else ""))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def gpus() -> "dict[str, Any]":
    """The NVIDIA driver and devices. Where nvidia-smi says neither that nor that there are none, `unknown` says why."""
    nothing: "dict[str, Any]" = {"driver": None, "devices": []}
    program, deadline = _which("nvidia-smi"), time.monotonic() + GPU_SECONDS
    if not program:
        return nothing
    for fields in ("driver_version,name,compute_cap", "driver_version,name"):  # drivers before 510 lack compute_cap
        query = [program, "--query-gpu=" + fields, "--format=csv,noheader"]
        status, text = _run(query, deadline - time.monotonic(), errors=True)
        rows = re.findall(r"^(\d+(?:\.\d+)+), ([^,\r\n]+)(?:, (\d+\.\d)?.*)?\r?$", text, re.MULTILINE)
        if rows:
            devices = [{"name": name, "compute_capability": capability or None} for _, name, capability in rows]
            return {"driver": rows[0][0], "devices": devices}
        if status in _NO_GPU_STATUSES or (status == 0 and not text.strip()):
            return nothing
        if status is None:
            hung = time.monotonic() >= deadline
            what = "did not answer in {} s".format(GPU_SECONDS) if hung else "does not start"
            return dict(nothing, unknown="nvidia-smi " + what)
    said = text.strip().partition("\n")[0][:200]
    return dict(nothing, unknown="nvidia-smi ended with status {}: {}".format(status, said or "no message"))


def _libc() -> "tuple[str, str] | None":
    try:
        name, version = (getattr(os, "confstr")("CS_GNU_LIBC_VERSION") or "").split()  # noqa: B009 (not on Windows)
        return name, version
    except (AttributeError, OSError, ValueError):
        pass
    import glob
    import subprocess

    for loader in glob.glob("/lib/ld-musl-*.so.1"):
        said = subprocess.run([loader], stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
        match = re.search(rb"Version (\d+\.\d+)", said)
        if match:
            return "musl", match.group(1).decode()
    return None


def _platform_tag() -> str:
    import platform

    if sys.platform == "darwin":
        release = platform.mac_ver()[0]
        if release == "10.16":  # what macOS 11 and later tell a Python built with an older SDK
            release = _output(["/usr/bin/sw_vers", "-productVersion"], 5) or release
        major, minor = [*release.strip().split("."), "0"][:2]
        return "macosx_{}_{}_{}".format(major, minor if major == "10" else 0, platform.machine())
    tag = re.sub(r"[-.]", "_", sysconfig.get_platform())
    if not tag.startswith("linux_"):
        return tag
    arch = tag[len("linux_") :]
    if sys.maxsize < 2**32:
        arch = {"x86_64": "i686", "aarch64": "armv8l"}.get(arch, arch)
    libc = _libc()
    if libc is None:
        return "linux_" + arch
    major, minor = re.findall(r"\d+", libc[1])[:2]
    return "{}linux_{}_{}_{}".format("musl" if libc[0] == "musl" else "many", major, minor, arch)


def _markers() -> "dict[str, str]":
    import platform

    version = sys.implementation.version
    suffix = "" if version.releaselevel == "final" else version.releaselevel[0] + str(version.serial)
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": "{}.{}.{}{}".format(version.major, version.minor, version.micro, suffix),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version().rstrip("+"),
        "python_version": "{}.{}".format(*sys.version_info[:2]),
        "sys_platform": sys.platform,
    }


def _abi() -> str:
    if sys.implementation.name == "cpython":
        threads = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
        flags = getattr(sys, "abiflags", "m" if sys.version_info[:2] < (3, 8) else threads)
        return "cp{}{}{}".format(sys.version_info[0], sys.version_info[1], flags)
    return "_".join(sysconfig.get_config_var("EXT_SUFFIX").split(".")[1].split("-")[:2])


def _listing(folder: str) -> "list[str]":
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _libpython() -> "str | None":
    if not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        return None
    name = sysconfig.get_config_var("INSTSONAME") or ""
    folders = [os.path.join(sys.base_prefix, "lib"), sysconfig.get_config_var("LIBDIR") or ""]
    paths = [os.path.realpath(os.path.join(folder, name)) for folder in folders]
    return next(filter(os.path.isfile, paths), None)


def _base_executable() -> str:
    real = os.path.realpath(getattr(sys, "_base_executable", None) or sys.executable)
    if sys.prefix == sys.base_prefix or not real.startswith(os.path.realpath(sys.prefix) + os.sep):
        return real
    # The environment holds a copy of the interpreter, not a link to it.
    stem = "pypy" if sys.implementation.name == "pypy" else "python"
    names = ["bin/{}{}.{}".format(stem, *sys.version_info[:2]), "bin/" + stem + "3", stem + ".exe"]
    return next(filter(os.path.isfile, (os.path.realpath(os.path.join(sys.base_prefix, n)) for n in names)), real)


def machine() -> "dict[str, Any]":
    """What is cheap to find out: the interpreter, the platform and pip's version."""
    names = (name for folder in sys.path for name in _listing(folder))
    pips = filter(None, (re.match(r"pip-(\d[^-]*?)(?:-py[\d.]+)?\.(?:dist|egg)-info$", name) for name in names))
    return {
        "executable": sys.executable,
        "base_executable": _base_executable(),
        "prefix": sys.prefix,
        "libpython": _libpython(),
        "python": "{}{}.{}.{}{}".format(
            "pypy" if sys.implementation.name == "pypy" else "",
            *sys.version_info[:3],
            "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else "",
        ),
        "abi": _abi(),
        "platform": _platform_tag(),
        "markers": _markers(),
        "pip": next((match.group(1) for match in pips), None),
    }


# The installed files


def _feed(path: str, take: "Callable[[bytes], object]", limit: float = float("inf")) -> None:
    """Pass a file on in pieces. A pipe or a device in its place must not hold the probe up."""
    descriptor = os.open(path, _READ_FLAGS)
    try:
        chunk = os.read(descriptor, 1 << 16)
        if len(chunk) in (0, 1 << 16) and not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError("not a file")
        while chunk and limit > 0:
            take(chunk)
            limit -= len(chunk)
            chunk = os.read(descriptor, 1 << 18 if len(chunk) >= 1 << 16 else 1 << 12)
    finally:
        os.close(descriptor)


def _read(path: str) -> bytes:
    """The start of a file, more than any sound metadata needs; nothing if it cannot be read."""
    chunks: "list[bytes]" = []
    try:
        _feed(path, chunks.append, 1 << 24)
    except (OSError, ValueError):
        return b""
    return b"".join(chunks)


def _read_json(path: str) -> "dict[str, Any]":
    try:
        return dict(json.loads(_read(path).decode("utf-8", "replace")))
    except (TypeError, ValueError, RecursionError):
        return {}


def _short(digest: bytes) -> str:
    return binascii.b2a_base64(digest)[:HASH_LENGTH].decode().replace("+", "-").replace("/", "_")


def _hash_bytes(data: bytes) -> str:
    return _short(hashlib.sha256(data).digest())


def _hash_file(path: str) -> str:
    digest = hashlib.sha256()
    try:
        _feed(path, digest.update)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return MISSING
    except OSError:
        return UNREADABLE
    return _short(digest.digest())


def _start_hashing(paths: "Iterable[str]") -> "Callable[[], dict[str, str]]":
    """Set helpers to work. The function returned joins in, and gives the hashes."""
    hashes = dict.fromkeys(paths, UNREADABLE)
    # Threads that all open small files mostly wait for each other, so the helpers start with the large libraries.
    queue = deque(sorted(hashes, key=lambda path: ".so" in path or path.endswith((".a", ".dll", ".pyd", ".dylib"))))

    def work(take: "Callable[[], str]") -> None:
        try:
            while True:
                path = take()
                hashes[path] = _hash_file(path)
        except IndexError:
            pass

    helpers = min(os.cpu_count() or 1, 4, len(queue) // 200 + 1) - 1
    threads = [threading.Thread(target=work, args=(queue.pop,), daemon=True) for _ in range(helpers)]
    for thread in threads:
        thread.start()

    def finish() -> "dict[str, str]":
        work(queue.popleft)
        for thread in threads:
            thread.join()
        return hashes

    return finish


def _walk(path: str, trusted: "Container[str]" = (), links: "tuple[str, ...]" = ()) -> "list[str]":
    """The files at or under `path`, in the folders that an import can name and whose `__init__.py` is not trusted."""
    files = []
    try:
        for entry in list(os.scandir(path)):
            if not (os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()):
                files.append(entry.path)
            elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.path + _INIT not in trusted:
                link = (os.path.realpath(entry.path),) if entry.is_symlink() else ()
                if not (link and (link[0] in links or _within(os.path.realpath(path), link[0]))):
                    files += _walk(entry.path, trusted, links + link)
    except OSError:
        return [path] if os.path.isfile(path) else []
    return files


def _sources(folder: str) -> "list[str]":
    """The code in a folder that may hold anything: only modules, and folders that start with code, are followed."""
    files = []
    for name in _listing(folder):
        path = os.path.join(folder, name)
        if name.endswith(_CODE) or (name.isidentifier() and any(child.endswith(".py") for child in _listing(path))):
            files += _walk(path)
    return [path for path in files if path.endswith(_CODE)]


def _within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def _key(path: str, folder: str) -> str:
    return path[len(folder) :].lstrip(os.sep).replace(os.sep, "/")


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _modules(keys: "Iterable[str]") -> "set[str]":
    """The top-level names that these files answer an import of. A namespace package answers none by itself."""
    tops = (key.replace("/__init__.", ".", 1) for key in keys if key.count("/") < 2 and key.endswith(_CODE))
    return {top.partition(".")[0] for top in tops if "/" not in top}


def _public(text: str) -> str:
    """A setting as it may be shown: `_public_address`, and without the value of any variable named as a secret."""
    text = _public_address(text)
    for name, value in _SECRETS.items():
        text = text.replace(value, "${" + name + "}")
    return text


def _public_address(text: str) -> str:
    """`text` without the login, query or token of a URL. It may be locked, so no word or commit is taken for one."""
    text = re.sub(r"(ssh://[\w.-]+)(:[^/]*)?(?=@)|(?<=://)[^/]*@|^[^/@:]*:[^/@]*@", lambda m: m.group(1) or "", text)
    text = re.sub(r"(://[^/]*)/t/[^/]+(?=/[^/]+/.)", r"\1", re.sub(r"(://[^?#]*)[?#].*", r"\1", text))  # conda's tokens
    for name, value in sorted(_SECRETS.items()):
        # The rule of `secrets.with_variable_names`.
        if _CREDENTIAL_NAME.search(name) and len(value) >= (12 if re.search(r"\d", value) else 16):
            text = text.replace("/" + value + "/", "/${" + name + "}/")
    return text


def _public_values(data: "Any") -> "Any":
    if isinstance(data, dict):
        return {key: _public_values(value) for key, value in data.items()}
    return _public_address(data) if isinstance(data, str) else data


class _Package:
    """What an installer says it installed, and then what is there."""

    def __init__(self, name: str, version: str) -> None:
        self.name, self.version = name, version
        self.paths: "dict[str, str]" = {}
        self.claims: "dict[str, str]" = {}
        # For a file with the environment's path written into it: what it counts as while it matches its claim.
        self.portable: "dict[str, str]" = {}
        self.files: "dict[str, str]" = {}
        self.altered: "list[str]" = []

    def settle(self, hashes: "Mapping[str, str]") -> None:
        """Fill in `files`. A file that was not hashed is taken to be as claimed."""
        if self.claims.keys() == self.paths.keys() and hashes.keys().isdisjoint(self.paths.values()):
            self.files = {**self.claims, **{key: self.portable[key] for key in self.portable if key in self.paths}}
            return
        for key, path in self.paths.items():
            claim = self.claims.get(key)
            found = hashes.get(path) or claim or MISSING
            if found != claim and (claim or found in (MISSING, UNREADABLE)):
                self.altered.append(key)
                self.files[key] = found
            else:
                self.files[key] = self.portable.get(key, found)


class _CondaPackage(_Package):
    def __init__(self, path: str) -> None:
        record, self.prefix = _read_json(path), os.path.dirname(os.path.dirname(path))
        name, version, build = [*os.path.basename(path)[: -len(".json")].rsplit("-", 2), "", ""][:3]
        super().__init__(name, version)
        self.build = build
        self.details = {
            key: _public_address(str(record.get(key) or "")) for key in ("channel", "subdir", "url", "sha256", "md5")
        }
        try:
            self.build_number = int(record.get("build_number") or 0)
            self.depends = [str(dependency) for dependency in record.get("depends") or ()]
            self._list(record)
        except (AttributeError, KeyError, TypeError, ValueError):  # a broken record: its files count as strays
            self.build_number, self.depends = 0, []

    def _list(self, record: "dict[str, Any]") -> None:
        described = {entry["_path"]: entry for entry in (record.get("paths_data") or {}).get("paths", ())}
        for key in (file.replace("\\", "/") for file in record.get("files", ())):
            # conda itself describes the files of a noarch package by their place in the archive.
            entry = described.get(key) or described.get("site-packages/" + key.partition("site-packages/")[2], {})
            kind = entry.get("path_type", "")
            if "__pycache__/" in key or kind in ("softlink", "directory", "pyc_file"):
                continue
            self.paths[key] = os.path.join(self.prefix, key.replace("/", os.sep))
            original, installed = entry.get("sha256"), entry.get("sha256_in_prefix")
            if "entry_point" in kind or not original or (entry.get("prefix_placeholder") and not installed):
                self.portable[key] = GENERATED
            else:
                self.claims[key] = _short(bytes.fromhex(installed or original))
                self.portable[key] = _short(bytes.fromhex(original))


class _Distribution(_Package):
    def __init__(self, folder: str, entry: str) -> None:
        self.folder, self.info = folder, os.path.join(folder, entry)
        text = self._text("METADATA") or self._text("PKG-INFO") or _read(self.info).decode("utf-8", "replace")
        self._headers = "\n" + text.lstrip("\ufeff").partition("\n\n")[0]
        stem = os.path.basename(folder) if entry == "EGG-INFO" else entry
        name, version = [*stem.rpartition(".")[0].split("-"), "unknown"][:2]
        super().__init__(_canonical((self._header("Name") or [name])[0]), (self._header("Version") or [version])[0])
        self.direct_url = _read_json(os.path.join(self.info, "direct_url.json"))
        self.scripts: "list[str]" = []
        self.conda: "str | None" = None
        self.editable: "dict[str, Any] | None" = None
        self.roots: "list[str]" = []  # where an editable install's code is
        self.left: "dict[str, str]" = {}  # the hashes of its edited files that a pack did not take along
        if not self._list_record():
            self._list_egg()
        self.modules = _modules(self.paths)

    def _text(self, name: str) -> str:
        return _read(os.path.join(self.info, name)).decode("utf-8", "replace").replace("\r\n", "\n")

    def _header(self, name: str) -> "list[str]":
        return [value.strip() for value in re.findall("\n" + name + r":[ \t]*(\S.*)", self._headers)]

    def _list_record(self) -> bool:
        text = _native(_read(os.path.join(self.info, "RECORD"))).replace("\0", "").replace("\r", "\n")
        own, start = os.path.basename(self.info) + "/", self.folder + os.sep
        unusual = (own, '"', ".", "/") if os.name != "nt" else ("",)
        for line in text.split("\n"):
            if not line or "__pycache__" in line:
                continue
            key, _, rest = line.rpartition(",sha256=")
            if rest[43:44] == "," and key and not key.startswith(unusual):  # nearly every line, so kept short
                self.paths[key], self.claims[key] = start + key, rest[:HASH_LENGTH]
                continue
            row = next(__import__("csv").reader([line[:10000]])) if line[0] == '"' else line.rsplit(",", 2)
            key, claim = row[0], row[1] if len(row) > 1 else ""
            if os.name == "nt":
                key = key.replace("\\", "/")
            path = start + key.replace("/", os.sep)
            if key.startswith(own) and _INSTALLERS_OWN.match(key, len(own)):
                continue
            if key.startswith((".", "/")):
                path = os.path.normpath(os.path.join(self.folder, key))
                key = _key(path, self.folder) if _within(path, self.folder) else self._outside(path)
            if len(claim) == 50 and claim.startswith("sha256="):
                self.claims[key] = claim[7 : 7 + HASH_LENGTH]
            elif os.path.isdir(path) or key.endswith((".virtualenv", ".pyc")):
                continue
            if key:
                self.paths[key] = path
        return bool(text)

    def _outside(self, path: str) -> str:
        """Name a script, header or data file alike wherever the environment is."""
        if self.name in SEEDS:  # every installer gives these different scripts
            return ""
        key = re.sub(r"^(\.\./)+", "../", os.path.relpath(path, self.folder).replace(os.sep, "/"))
        if re.match(r"\.\./(bin|Scripts)/[^/]+$", key):
            self.scripts.append(path)
            commands = [line.partition("=")[0].strip() for line in self._text("entry_points.txt").split("\n")]
            if re.sub(r"\.exe$", "", os.path.basename(path)) in commands:
                self.portable[key] = GENERATED
            elif os.path.isfile(path) and os.path.getsize(path) < 1 << 20:
                script = _read(path)
                shebang = _SHEBANG.match(script)
                self.portable[key] = _hash_bytes(script[shebang.end() :] if shebang else script)
        return re.sub(r"^\.\./include/(site/)?python[^/]*/[^/]+/", "../include/", key, flags=re.IGNORECASE)

    def _list_egg(self) -> None:
        """Without a RECORD, a package is the files that pip listed, or all under its top-level names."""
        listed = [
            os.path.normpath(os.path.join(self.info, line)) for line in self._text("installed-files.txt").split("\n")
        ]
        paths = [path for path in listed if not _within(path, self.info) and not os.path.isdir(path)]
        if not paths:
            tops = self._text("top_level.txt").split() or [self.name.replace("-", "_")]
            names = [n for n in _listing(self.folder) if n in tops or (n.endswith(_CODE) and n.split(".")[0] in tops)]
            paths = [path for name in names for path in _walk(os.path.join(self.folder, name))]
        inside = (path for path in paths if _within(path, self.folder) and not path.endswith(".pyc"))
        self.paths = {_key(path, self.folder): path for path in inside}

    def find_source(self, linked: "Iterable[str]", search_path: "list[str]") -> None:
        """Add the code of an editable install. `linked` are the folders that `setup.py develop` points at."""
        url = re.match(r"file://[^/]*(/.+)", str(self.direct_url.get("url")))
        options = self.direct_url.get("dir_info")
        moved = _read_json(os.path.join(self.info, MOVED))
        if moved:
            source = os.path.normpath(os.path.join(self.folder, moved["source"]))
            self.roots = [os.path.normpath(os.path.join(source, root)) for root in moved["roots"]]
            self.paths, self.left = {} if source == self.folder else self.paths, moved["left"]
            self.portable.update(moved["portable"])
        elif self.folder in linked:
            source, self.roots, self.paths = self.folder, [self.folder], {}
        elif url and isinstance(options, dict) and options.get("editable"):
            from urllib.parse import unquote

            source = unquote(url.group(1), errors="surrogateescape")
            source = os.path.normpath(source.lstrip("/") if os.name == "nt" else source)
            forms = {source, os.path.realpath(source), repr(source)[1:-1]}
            pattern = re.compile("(?:{})([^'\"\r\n]*)".format("|".join(map(re.escape, sorted(forms, key=len)[::-1]))))
            for key, path in self.paths.items():
                if "/" not in key and key.endswith((".pth", ".py")):
                    text = _native(_read(path))
                    self.roots += [os.path.normpath(source + rest) for rest in pattern.findall(text)]
                    self.portable[key] = _hash_bytes(os.fsencode(pattern.sub(r"\1", text)))
        else:
            return
        code: "list[str]" = []
        for root in self.roots:
            found = _sources(root) if root == source else _walk(root) or _walk(root + ".py")
            found = [path for path in found if path.endswith(_CODE) and _within(path, source)]
            self.modules |= _modules(
                _key(path, root if root in search_path else os.path.dirname(root)) for path in found
            )
            code += found
        if moved:
            self.editable = dict(moved["checkout"], path=source)
            changed = [os.path.join(source, name) for name in moved["changed"]]
        else:
            self.editable, changed = _checkout(source, code)
        self.paths.update(("source:" + _key(path, source), path) for path in code + changed)
        self.roots.append(source)

    def _requires(self) -> "dict[str, list[str]]":
        """Each package that this one needs without any extra, with the markers under which it does."""
        requires: "dict[str, list[str]]" = {}
        for line in self._header("Requires-Dist") + ("\n" + self._text("requires.txt")).split("\n[")[0].split():
            match = _REQUIREMENT.match(line)
            if match and "extra" not in match.group(2):
                requires.setdefault(_canonical(match.group(1)), []).append(match.group(2))
        return requires

    def details(self) -> "dict[str, Any]":
        return {
            "version": self.version,
            "location": self.folder,
            "installer": self._text("INSTALLER").strip(),
            "tags": sorted(re.findall(r"^Tag: *(\S+)", self._text("WHEEL"), re.MULTILINE)),
            "direct_url": _public_values(self.direct_url) or None,
            **({"query_in": self.info} if "?" in str(self.direct_url.get("url")) else {}),
            "requires": self._requires(),
            "conda": self.conda,
            "editable": self.editable,
            "altered": sorted(key for key in self.altered if not key.startswith("source:")),
        }


def _checkout(source: str, code: "list[str]") -> "tuple[dict[str, Any], list[str]]":
    """What git says of a project's folder, and the tracked files there that differ from the commit."""
    environ = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environ["GIT_OPTIONAL_LOCKS"] = "0"

    def git(*arguments: str) -> str:
        # A job often runs as another user than the one who owns the checkout.
        command = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=", *arguments]
        return _output(command, 30, cwd=source, env=environ) or ""

    commit, _, subdirectory = [*git("rev-parse", "HEAD", "HEAD:./", "--show-prefix").split("\n"), "", ""][:3]
    status = git("status", "--porcelain", "-z", "--untracked-files=normal", ".") if commit else ""
    changed, dirty = [], False
    for state, name in re.findall(r"(..) ([^\0]*)\0", re.sub(r"((?:^|\0)[RC]. [^\0]*\0)", r"\1D  ", status)):
        path = os.path.normpath(os.path.join(source, name[len(subdirectory) :]))
        if state != "??":
            changed.append(path)
        dirty = dirty or state != "??" or any(_within(file, path) for file in code)
    remote = _public_address(git("config", "remote.origin.url").strip()) if commit else ""
    where = {"path": source, "remote": remote or None, "subdirectory": subdirectory.rstrip("/")}
    return {"commit": commit or None, "dirty": dirty, **where}, changed


def _folders() -> "list[str]":
    """Where imports look, apart from the standard library and the folder that Ray adds for itself."""
    library = os.path.dirname(os.__file__)
    standard = re.compile(r"(lib-dynload|DLLs|lib_pypy|python\d+t?\.zip|thirdparty_files)$")
    folders: "dict[str, str]" = {}
    for folder in map(os.path.abspath, filter(None, _SEARCH_PATH)):
        if folder not in (library, sys.prefix, sys.base_prefix) and not standard.match(os.path.basename(folder)):
            folders.setdefault(os.path.realpath(folder), folder)  # lib64 may be a link to lib
    return [folder for folder in folders.values() if os.path.exists(folder)]


def _is_site(folder: str) -> bool:
    return os.path.basename(folder) in ("site-packages", "dist-packages")


def _distributions(folders: "list[str]") -> "list[_Distribution]":
    """In the order that imports meet them."""
    listings = [(folder, name) for folder in folders for name in _listing(folder)]
    links = (os.path.join(folder, name) for folder, name in listings if name.endswith(".egg-link"))
    linked = {os.path.normpath(_native(_read(link)).split("\n")[0].strip()) for link in links}
    found = [_Distribution(*entry) for entry in listings if entry[1].endswith((".dist-info", ".egg-info", "EGG-INFO"))]
    for distribution in found:
        distribution.find_source(linked, folders)
    sources = {os.path.realpath(root) for distribution in found for root in distribution.roots}
    # Building an editable install leaves metadata beside its source.
    return [each for each in found if each.editable or os.path.realpath(each.folder) not in sources]


def _strays(folders: "list[str]", owned: "set[str]", quick: bool) -> "list[tuple[str, str]]":
    """Each folder with each file in it that Python would load and no package owns."""
    strays: "list[tuple[str, str]]" = []
    for folder in folders:
        if os.path.isfile(folder):  # a zip file or an egg
            strays.append((os.path.dirname(folder), folder))
            continue
        files = _walk(folder, owned if quick else ()) if _is_site(folder) else _sources(folder)
        unowned = set(files) - owned
        if unowned and os.path.exists(os.path.join(folder, _BASE_PTH)):  # a package that is split has links to the base
            others = tuple(os.path.join(os.path.realpath(other), "") for other in folders if other != folder)
            unowned = {path for path in unowned if not os.path.realpath(path).startswith(others)}
        for path in sorted(unowned):
            key = _key(path, folder)
            if (key.endswith(_CODE) or (key.endswith(".pth") and "/" not in key)) and key not in _HARMLESS_STRAYS:
                strays.append((folder, path))
    library = os.path.dirname(os.__file__)
    custom = [os.path.join(library, name) for name in ("sitecustomize.py", "usercustomize.py")]
    return strays + [(library, path) for path in custom if path not in owned and os.path.isfile(path)]


def _shadows(
    folders: "list[str]", distributions: "list[_Distribution]", strays: "list[tuple[str, str]]"
) -> "dict[str, tuple[str, str]]":
    """For each package that an earlier folder hides: the module, and that folder."""
    first: "dict[str, str]" = {}
    shadows = {}
    extra = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    for folder in folders:
        here = [each for each in distributions if each.folder == folder]
        for distribution in here:
            for module in sorted(distribution.modules & first.keys(), reverse=True):
                shadows[distribution.name] = (module, first[module])
        # An environment's own packages are meant to hide those of the Python under it.
        if folder in extra or not (_is_site(folder) and _within(folder, sys.prefix)):
            loose = _modules(_key(path, folder) for home, path in strays if home == folder)
            for module in loose.union(*(each.modules for each in here)):
                first.setdefault(module, folder)
    return shadows


def _overlaps(distributions: "list[_Distribution]") -> "tuple[dict[str, list[str]], set[str]]":
    """The files that two packages both claim, by pair, and the paths of all that are claimed twice."""
    owners: "dict[str, _Distribution]" = {}
    overlaps: "dict[str, list[str]]" = {}
    contested = set()
    for distribution in distributions:
        for key, claim in distribution.claims.items():
            path = distribution.paths.get(key)
            owner = owners.setdefault(path, distribution) if path else distribution
            if path and owner is not distribution:
                contested.add(path)
                shared_namespace = key.endswith("__init__.py") and owner.claims.get(key) == claim
                if owner.name != distribution.name and not shared_namespace:
                    overlaps.setdefault(" ".join(sorted([owner.name, distribution.name])), []).append(key)
    return {pair: sorted(keys) for pair, keys in overlaps.items()}, contested


def _conda_records() -> str:
    """The folder of conda's records: the environment's own, or those of the base that it stands on."""
    base = (
        b"" if os.path.isdir(os.path.join(sys.prefix, "conda-meta")) else _read(os.path.join(sys.prefix, _CONDA_BASE))
    )
    return os.path.join(_native(base) if base else sys.prefix, "conda-meta")


def _installed(quick: bool) -> "tuple[dict[str, Any], dict[str, Any]]":
    """The part of the identity, and the part of the context, that comes from the files."""
    folders = _folders()
    distributions = _distributions(folders)
    records = _conda_records()
    conda = [_CondaPackage(os.path.join(records, name)) for name in _listing(records) if name.endswith(".json")]
    packages: "list[_Package]" = [*distributions, *conda]
    owned = {path for package in packages for path in package.paths.values()}
    claimed_twice = sum(len(package.paths) for package in packages) > len(owned)
    conda_owners = {path: package.name for package in conda for path in package.paths.values()}
    scripts = {each.name: [path for key, path in each.paths.items() if key.startswith(_BIN)] for each in conda}
    for each in distributions:
        metadata = [each.info, os.path.join(each.info, "METADATA"), os.path.join(each.info, "PKG-INFO")]
        each.conda = next(filter(None, map(conda_owners.get, metadata)), None)
        if each.conda:  # its RECORD tells how the conda package was built, not what was installed
            each.paths, each.claims = {}, {}
            each.scripts = [] if each.name in SEEDS else scripts.get(each.conda, [])

    overlaps, contested = _overlaps(distributions if claimed_twice else [])
    finish_hashing = _start_hashing(
        path
        for package in packages
        for key, path in package.paths.items()
        if not quick or key not in package.claims or path in contested
    )
    sources = {os.path.realpath(root) for each in distributions for root in each.roots}
    strays = _strays([folder for folder in folders if os.path.realpath(folder) not in sources], owned, quick)
    libraries = _system_libraries(packages)
    hashes = finish_hashing()
    by_name: "dict[str, list[_Distribution]]" = {}
    for package in packages:
        package.settle(hashes)
    for each in distributions:
        each.files.update(each.left)
        if each.folder == by_name.setdefault(each.name, [each])[0].folder and each not in by_name[each.name]:
            by_name[each.name].append(each)
    # Of two sets of metadata, the one that the files bear out tells what is installed.
    chosen = [min(copies, key=lambda each: (not each.paths, len(each.altered))) for copies in by_name.values()]
    shadows = _shadows(folders, distributions, strays)
    identity = {
        "packages": {
            each.name: {"version": each.version, "files": each.files, "commit": (each.editable or {}).get("commit")}
            for each in chosen
        },
        "conda": {each.name: {"version": each.version, "build": each.build, "files": each.files} for each in conda},
        "strays": {_key(path, folder): _hash_stray(path) for folder, path in reversed(strays)},
        "shadows": {name: module for name, (module, _) in shadows.items()},
        "duplicates": {name: sorted(e.version for e in copies) for name, copies in by_name.items() if len(copies) > 1},
        "overlaps": overlaps,
    }
    context = {
        "packages": {each.name: each.details() for each in chosen},
        "conda": {
            each.name: {
                **each.details,
                **{key: getattr(each, key) for key in ("version", "build", "build_number", "depends", "altered")},
            }
            for each in conda
        },
        "strays": {_key(path, folder).partition("/")[0]: folder for folder, path in reversed(strays)},
        "shadows": {name: folder for name, (_, folder) in shadows.items()},
        "commands": _commands([script for each in chosen for script in each.scripts]),
        "ca_bundles": _ca_bundles(folders),
        "libraries": libraries,
    }
    return identity, context


def _hash_stray(path: str) -> str:
    if not path.endswith(".pth"):
        return _hash_file(path)
    text = _read(path)
    first, _, rest = text.partition(b"\n")
    if first.startswith(MOVED_FROM.encode()) and first.endswith(_hash_bytes(rest).encode()):
        return _native(first[len(MOVED_FROM) :][:HASH_LENGTH])
    return _hash_bytes(text.replace(os.fsencode(sys.prefix), b""))


# The system libraries

# By library and hash: hundreds of binaries ask for the same few versions, and reading a name is the slow part.
_version_names: "dict[str, dict[int, str]]" = {}


class Elf:
    """What a binary asks of the loader. Raises `OSError` or `ValueError` for a file that is not a dynamic ELF one.

    `needed` maps each library to the symbol versions that it must have, and `search` is the RUNPATH or RPATH.
    `defined` are the versions that the file itself provides; they are read only with `definitions`.
    """

    def __init__(self, path: str, definitions: bool = False) -> None:
        self.needed: "dict[str, list[str]]" = {}
        self.search: "list[str]" = []
        self.defined: "set[str]" = set()
        self._pages: "dict[int, bytes]" = {}
        self._descriptor = os.open(path, _READ_FLAGS)
        try:
            self._parse(path.rpartition("/")[0] or ".", definitions)
        except (struct.error, LookupError, OverflowError):
            raise ValueError("damaged ELF file") from None
        finally:
            os.close(self._descriptor)

    def _at(self, offset: int, size: int) -> bytes:
        return bytes(getattr(os, "pread")(self._descriptor, min(size, 1 << 16), offset))  # noqa: B009 (not on Windows)

    def _text(self, offset: int) -> str:
        page, start = divmod(self._strings + offset, 4096)
        data = self._pages.get(page) or self._pages.setdefault(page, self._at(page * 4096, 8192))  # so no name is cut
        return data[start : data.index(0, start)].decode("utf-8", "surrogateescape")

    def _parse(self, origin: str, definitions: bool) -> None:
        header = self._at(0, 1024)
        if header[:4] != b"\x7fELF":
            raise ValueError("not an ELF file")
        self.machine = header[4:6] + header[18:20]  # word size, byte order and instruction set
        order, wide = "<" if header[5] == 1 else ">", header[4] == 2
        start, count = struct.unpack_from(order + ("32xQ16xH" if wide else "28xI12xH"), header)
        layout = order + ("I4xQQ8xQ16x" if wide else "III4xI12x")  # a segment's type, offset, address and size
        size = count * struct.calcsize(layout)
        table = header[start : start + size] if start + size <= len(header) else self._at(start, size)
        segments = list(struct.iter_unpack(layout, table))

        def offset_of(address: int) -> int:
            for kind, offset, base, size in segments:
                if kind == _PT_LOAD and base <= address < base + size:
                    return int(address - base + offset)
            raise ValueError("damaged ELF file")

        _, start, _, size = {segment[0]: segment for segment in segments}[_PT_DYNAMIC]
        entries = list(struct.iter_unpack(order + ("qQ" if wide else "iI"), self._at(start, size)))
        tags = dict(entries)
        self._strings = offset_of(tags[_DT_STRTAB])
        self.needed = {self._text(value): [] for tag, value in entries if tag == _DT_NEEDED}
        search = tags.get(_DT_RUNPATH, tags.get(_DT_RPATH))
        if search is not None:
            folders = self._text(search).replace("${ORIGIN}", "$ORIGIN").split(":")
            self.search = [folder.replace("$ORIGIN", origin) for folder in folders if folder]
        if _DT_VERNEED in tags:
            self._read_needed_versions(self._at(offset_of(tags[_DT_VERNEED]), 8192), order)
        if definitions and _DT_VERDEF in tags:
            self._read_defined_versions(self._at(offset_of(tags[_DT_VERDEF]), 1 << 16), order)

    def _read_needed_versions(self, table: bytes, order: str) -> None:
        library, step, read_version = 0, 1, struct.Struct(order + "IH2xII").unpack_from
        while step:
            name, first, step = struct.unpack_from(order + "4xIII", table, library)
            needed, place, further = self._text(name), library + first, 1
            versions, known = self.needed.setdefault(needed, []), _version_names.setdefault(needed, {})
            while further:
                digest, flags, name, further = read_version(table, place)
                if not flags & _VER_FLG_WEAK:
                    versions.append(known.get(digest) or known.setdefault(digest, self._text(name)))
                place += further
            library += step

    def _read_defined_versions(self, table: bytes, order: str) -> None:
        place, step = 0, 1
        while step:
            first, step = struct.unpack_from(order + "12xII", table, place)
            self.defined.add(self._text(struct.unpack_from(order + "I", table, place + first)[0]))
            place += step


def _elf(path: str, definitions: bool = False) -> "Elf | None":
    try:
        return Elf(path, definitions)
    except (OSError, ValueError):
        return None


def _program() -> str:
    """The interpreter's binary. In a pack, `sys.executable` may be a script that starts it."""
    return os.path.realpath(sys.executable if _elf(sys.executable) else "/proc/self/exe")


def _trace(libraries: "list[str]") -> "tuple[dict[str, str], list[str]] | None":
    """Ask glibc's loader for these libraries as this Python would get them; none of their code runs.

    Returns the path of each library that it loaded, and the names that it could not. None if it does not answer.
    """
    preload = " ".join([os.environ.get("LD_PRELOAD", ""), *libraries])
    environ = dict(os.environ, LD_TRACE_LOADED_OBJECTS="1", LD_PRELOAD=preload, LD_DEBUG="", LC_ALL="C")
    status, text = _run([_program(), "-S", "-c", ""], 60, errors=True, env=environ)
    listed = re.findall(r"^\t(?:(\S+) => )?(.+) \(0x\w+\)$", text, re.MULTILINE)
    fatal = re.findall(r"error while loading shared libraries: (.+?): ", text)
    if status is None or not (listed or fatal):
        return None
    refused = set(re.findall(r"object '(.+)' from LD_PRELOAD cannot be", text)).intersection(libraries)
    lacking = [*sorted(refused), *re.findall(r"^\t(\S+) => not found", text, re.MULTILINE), *fatal]
    return {os.path.basename(name or path): path for name, path in listed}, [*map(os.path.basename, lacking)]


def _outside_needs(packages: "list[_Package]", machine: bytes) -> "dict[str, dict[str, Any]]":
    """Each library that a binary needs and does not bring, by its name or, if a RUNPATH leads to it, its path."""
    binaries = {
        package: [path for key, path in package.paths.items() if ".so" in key or "bin/" in key] for package in packages
    }
    names = {package: {path.rpartition("/")[2] for path in paths} for package, paths in binaries.items()}
    every_name = set().union(*names.values())
    inside = [sys.prefix, *(package.folder for package in packages if isinstance(package, _Distribution))]
    inside += [package.prefix for package in packages if isinstance(package, _CondaPackage)]
    own_folders = tuple({os.path.join(folder, "") for folder in inside if folder not in ("/", "/usr", "/usr/local")})
    normal = functools.lru_cache(None)(os.path.normpath)
    contents = functools.lru_cache(None)(lambda folder: set(_listing(folder)))
    needs: "dict[str, dict[str, Any]]" = {}
    for package, paths in binaries.items():
        # The first file to need a library stands for its package in a finding, and a plug-in would make light of it.
        for path in sorted(paths, key=lambda path: "/plugins/" in path):
            binary = None if path.endswith((".py", ".pyi")) else _elf(path)
            if binary is None or binary.machine != machine:
                continue
            for name in binary.needed.keys() - names[package]:
                library = name
                for folder in map(normal, binary.search):
                    if name in contents(folder):
                        library = folder + "/" + name
                        break
                if not library.startswith(own_folders):
                    if library not in needs:
                        needs[library] = {"needed_by": {}, "versions": set(), "bundled": name in every_name}
                    needs[library]["needed_by"].setdefault(package.name, path.rpartition("/")[2])
                    needs[library]["versions"].update(binary.needed[name])
    return needs


def _system_libraries(packages: "list[_Package]") -> "dict[str, Any] | None":
    """The outside libraries that the binaries need, and what the loader finds. None where it cannot be asked."""
    python = _elf(_program()) if sys.platform == "linux" and (_libc() or ("",))[0] == "glibc" else None
    if python is None:
        return None
    needs = _outside_needs(packages, python.machine)
    listable = [library for library in needs if not re.search("[ :]", library)]  # LD_PRELOAD's separators
    together = _trace(listable) if listable else ({}, [])
    if together is None:
        return None
    # What is lacking and was not asked for is some library's own need, and only asking for each one tells whose.
    indirect = set(together[1]).difference(map(os.path.basename, needs))
    libraries: "dict[str, Any]" = {}
    for library, need in sorted(needs.items()):
        name, (paths, lacking) = os.path.basename(library), together
        if library not in listable:
            paths, lacking = {name: library}, []
        elif indirect or not (name in paths or name in lacking):  # a second name for one file is not listed
            paths, lacking = _trace([library]) or together
        path = library if os.path.isabs(library) and os.path.exists(library) else paths.get(name)
        if path is None and name not in lacking:
            path = name  # the loader gave up at one of its needs
        found = _elf(path, definitions=True) if path and os.path.isabs(path) else None
        entry = {
            "path": path,
            "needed_by": need["needed_by"],
            "bundled": need["bundled"],
            "versions": sorted(need["versions"]),
            "missing_versions": sorted(need["versions"] - found.defined) if found and found.defined else [],
            "missing_libraries": sorted(set(lacking) - {name}) if path and indirect else [],
        }
        libraries[name] = _worse(libraries[name], entry) if name in libraries else entry
    return libraries


def _worse(*entries: "dict[str, Any]") -> "dict[str, Any]":
    """Of two copies of a library that different binaries get, the one that fails, if either does."""
    return max(entries, key=lambda entry: (not entry["path"], entry["missing_libraries"], entry["missing_versions"]))


# The settings


def _commands(scripts: "list[str]") -> "dict[str, str | bool]":
    """For each of the environment's commands: whether PATH leads to it, or else the other program that it leads to."""
    python = os.path.join(os.path.dirname(sys.executable), "python.exe" if os.name == "nt" else "python")
    commands: "dict[str, str | bool]" = {}
    for script in filter(os.path.isfile, [python, *scripts]):
        folder, name = os.path.split(script)
        found = _which(name)
        homes = [os.path.realpath(os.path.dirname(found)), os.path.dirname(os.path.realpath(found))] if found else []
        own = any(os.path.realpath(one) in homes for one in (folder, os.path.dirname(python)))  # a layer has copies
        commands[re.sub(r"\.exe$", "", name)] = own or found or False
    return commands


def _ca_bundles(folders: "list[str]") -> "dict[str, Any]":
    try:
        default = __import__("_ssl").get_default_verify_paths()[1]
    except ImportError:
        default = None
    certifi = next(filter(os.path.exists, (os.path.join(folder, "certifi", "cacert.pem") for folder in folders)), None)
    paths = {name: os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")}
    paths.update(certifi=certifi, ssl=os.environ.get("SSL_CERT_FILE") or default)
    bundles = {
        path: {"path": _public(path), "hash": _hash_file(path), "certificates": _read(path).count(b"BEGIN CERTIFICATE")}
        for path in set(filter(None, paths.values()))
    }
    return {user: bundles[path] for user, path in paths.items() if path}


def _scheduled() -> "list[str]":
    """The thread counts that HTCondor or PBS has set to this job's number of CPUs."""
    cpus = os.environ.get("NCPUS") if "PBS_JOBID" in os.environ else None
    try:
        with open(os.environ["_CONDOR_MACHINE_AD"], errors="replace") as ad:
            cpus = "".join(re.findall(r"(?im)^Cpus *= *(\d+)", ad.read())[:1])
    except (KeyError, OSError):
        pass
    return [name for name in _SETTINGS.split() if name.endswith("_NUM_THREADS") and cpus and os.getenv(name) == cpus]


def _variables(defaults: "Mapping[str, str]") -> "dict[str, str]":
    """Only the allow-listed variables, and of those only values that look like settings or paths."""
    shapes = dict.fromkeys(
        _SETTINGS.split(), r"[\d,:]{1,12}|random|ignore|error|(?i:utf-?8)|[A-Z]{3,4}|[A-Z][a-z]+/\D{1,20}"
    )
    shapes.update(dict.fromkeys(_PATH_SETTINGS.split(), r"\.|(?!.*//)(?=.*([/\\]|\.so))[^@?=]*"))
    variables = {
        name: "(set)" for name in _PROXY_SETTINGS.split() if os.environ.get(name) or os.environ.get(name.lower())
    }
    for name, shape in shapes.items():
        value = os.environ.get(name, "")
        if value and value != defaults.get(name):
            value = value.replace(sys.prefix + os.sep, "{prefix}" + os.sep)
            hidden = "(hash {})".format(_hash_bytes(os.fsencode(value))[:4])  # too short to confirm a guess
            variables[name] = _public(value) if re.fullmatch(shape, value) else hidden
    return variables


def _cpu_level() -> "str | None":
    try:
        with open("/proc/cpuinfo", "rb") as file:
            flags = set(next((line for line in file if line.startswith(b"flags")), b"").decode().split())
    except OSError:
        return None
    level = 0
    for needed in CPU_LEVELS:
        if not flags.issuperset(needed.split()):
            break
        level += 1
    return "x86-64-v{}".format(level) if level else None


def _locale() -> "dict[str, str]":
    import codecs
    import locale

    name = next(filter(None, map(os.environ.get, ("LC_ALL", "LC_CTYPE", "LANG"))), "C")
    return {
        "name": re.sub(r"(?i)utf-?8", "UTF-8", _public(name)).replace("POSIX", "C"),
        "encoding": codecs.lookup(locale.getpreferredencoding(False) or "ascii").name,
        "file_names": codecs.lookup(sys.getfilesystemencoding()).name,
    }


def _host() -> str:
    import platform

    return platform.node()


def _user() -> str:
    try:
        return str(__import__("pwd").getpwuid(getattr(os, "getuid")()).pw_name)  # noqa: B009 (not on Windows)
    except (ImportError, KeyError):
        return os.environ.get("USERNAME") or os.environ.get("USER") or ""


def describe(quick: bool = False, defaults: "Mapping[str, str] | None" = None) -> str:
    """The whole answer, as one line of ASCII JSON. A variable that has its value in `defaults` counts as unset."""
    gpu: "dict[str, Any]" = {"driver": None, "devices": []}
    asking = threading.Thread(target=lambda: gpu.update(gpus()), daemon=True)
    asking.start()
    facts = machine()
    identity, context = _installed(quick)
    identity["python"] = {"version": facts["python"], "abi": facts["abi"]}
    identity["platform"] = {"os": sys.platform, "arch": re.sub(r"^[a-z]+_(\d+_\d+_)?", "", facts["platform"])}
    context.update(machine=facts, quick=quick, host=_host(), user=_user(), locale=_locale(), cpu_level=_cpu_level())
    context.update(libc=" ".join(_libc() or ()) or None, variables=_variables(defaults or {}), gpus=gpu)
    context.update(scheduled=_scheduled())
    asking.join()
    text = json.dumps({"identity": identity, "context": context}, separators=(",", ":"))
    if "\\udc" in text:  # names that this locale could not decode are UTF-8 to every other
        native = json.dumps(json.loads(text), separators=(",", ":"), ensure_ascii=False)
        text = json.dumps(json.loads(native.encode("utf-8", "surrogateescape").decode("utf-8", "replace")))
    return text


def answer(quick: bool = False, framed: bool = False, defaults: "Mapping[str, str] | None" = None) -> None:
    """Print the answer. A framed one starts with this program's arguments."""
    if framed:
        send_framed(lambda _: "".join(sys.argv[1:]) + describe(quick, defaults))
    else:
        sys.stdout.write("\n" + describe(quick, defaults) + "\n")
        sys.stdout.flush()


def send_framed(work: "Callable[[Callable[[], None]], str]") -> None:
    """Print what `work` returns as `FRAME id kind text|` lines: `host`, many `data`, one `end`.

    `work` gets a function that says `host` again, as a sign of life.
    """
    sender = os.urandom(6).hex()

    def send(kind: str, text: str) -> None:
        os.write(1, "{} {} {} {}|\n".format(FRAME, sender, kind, text).encode("ascii", "replace"))

    send("host", _host()[:200])
    text = work(lambda: send("host", _host()[:200]))
    for start in range(0, len(text), _FRAME_LENGTH):
        send("data", text[start : start + _FRAME_LENGTH])
    send("end", str(len(text)))


if __name__ == "__main__":
    __import__("gc").disable()
    if "--machine" in sys.argv:
        sys.stdout.write(json.dumps(machine()) + "\n")
    else:
        answer(**globals().get("OPTIONS", {"quick": "--quick" in sys.argv}))  # a sender puts OPTIONS ahead of this text
        os._exit(0)  # tidying up takes time, and the environment's exit hooks have no business here
