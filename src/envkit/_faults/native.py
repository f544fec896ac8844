"""Compiled code that does not load: a library that is missing, old or shadowed, or an ABI that changed."""

import re

from envkit._faults.causes import (
    Advice,
    Cause,
    Cure,
    Downgrade,
    Kind,
    Rebuild,
    Reinstall,
    Require,
    SystemPackage,
    Unset,
    Upgrade,
)
from envkit._faults.evidence import Copy, Evidence, Package, module_at
from envkit._faults.scene import Rule, Scene
from envkit._faults.tables import CUDA_WHEELS, SELF_CONTAINED, system_library
from envkit._model.text import join_some

_NAME = r"[\w.+-]{1,100}"
_PATH = r"[^\s:'`\"()]{1,500}"
_NOT_FOUND = [
    rf"({_NAME}): cannot open shared object file",
    rf"Error loading shared library ({_NAME}): No such",
    rf"Library not loaded: '?(?:\S{{0,500}}/)?({_NAME})",
    rf"(?:cannot load library|no library called|Could not (?:find module|load library)) ['\"]?({_NAME})(?![/:\w])",
    rf"(?i:unable to|could not|couldn't|cannot|failed to) (?:find|load|locate) (?:the )?(?:shared )?(?:library )?"
    rf"(lib(?!rar){_NAME}(?<!\.)|{_NAME}(?= (?:shared |C )?library))",
    rf"({_NAME}) (?:shared |C )?library (?:was |is )?not found",
    r"(xcb-cursor0) or libxcb-cursor0 is needed",
]
_NUMPY_1 = (
    r"compiled using NumPy 1\.x cannot be run|_ARRAY_API not found|Expected 96 from C header, got 88"
    r"|compiled against ABI version 0x1000009"
)
_NUMPY_NEWER = r"numpy\.\w+ size changed|compiled against (?:NumPy C-)?API version|No module named 'numpy\._core"
_NUMPY_EITHER = r"numpy\._?core\.(?:multiarray|umath|_multiarray_umath) failed to import|Numpy is not available"
# C++ namespaces, and the libraries that hold them.
_FRAMEWORKS = {
    "torch": r"symbol[^\n]{0,30}_Z\w{0,4}?(?:3c10|2at|5torch|6caffe2)|symbol: THP|operator torch\w+::\w+ does not exist"
    r"|lib(?:torch|c10)\w*\.so: cannot open|Couldn't load custom C\+\+ ops"
    r"|compiled with different CUDA (?:major )?versions|Could not load this library: \S+torch",
    "tensorflow": r"symbol[^\n]{0,30}_Z\w{0,4}?(?:10tensorflow|3tsl)|libtensorflow_\w+\.so[.\d]*: cannot open",
}


def shadowed(scene: Scene) -> Cause | None:
    """The probe has run the import again without a variable, and it passed."""
    loader = scene.evidence.loader
    if not loader.without:
        return None
    named = [path for path in loader.through if _file(path).partition(".")[0] in scene.text]
    files = named or loader.through
    facts = {"variable": loader.without, "files": join_some(files, 3)}
    kind = Kind.HIDDEN if loader.without == "PYTHONPATH" else Kind.LIBRARY_SHADOWED
    culprit = (files[0] if kind is Kind.HIDDEN else _file(files[0])) if files else loader.without
    return Cause(kind, culprit, scene.user(), (Unset(loader.without, tried=True),), facts=facts)


def numpy_abi(scene: Scene) -> Cause | None:
    numpy, user = scene.evidence.package("numpy"), scene.user("numpy")
    either = scene.find(_NUMPY_EITHER)
    newer = scene.find(_NUMPY_NEWER) or (either and re.search(_NUMPY_NEWER, scene.evidence.output[-200_000:]))
    older = scene.find(_NUMPY_1) or (either and re.search(_NUMPY_1, scene.evidence.output[-200_000:]))
    is_1 = (numpy.version or "").startswith("1.")
    if older or (either and not newer and not is_1):
        cures: tuple[Cure, ...] = (Require("numpy", "<2"), *([Upgrade(user.name)] if user else []))
        return Cause(Kind.NUMPY_ABI, "numpy", user, cures, (numpy,), guess=not older)
    if newer or either:
        cures = (Upgrade("numpy"), *([Downgrade(user.name)] if user else []))
        return Cause(Kind.NUMPY_TOO_OLD, "numpy", user, cures, (numpy,), guess=not newer)
    return None


def framework_abi(scene: Scene) -> Cause | None:
    for name, signs in _FRAMEWORKS.items():
        loads_plug_in = any(f"/{name}/" in frame.path and "_library" in frame.function for frame in scene.raised.frames)
        if not scene.find(signs) and not (loads_plug_in and scene.find(r"libcudart\.so[.\d]*: cannot open")):
            continue
        operator = scene.find(r"operator (torch\w+)::")
        user = scene.evidence.package(operator[1]) if operator else _binary_owner(scene)
        user = user if user and user.name != name else scene.user(name)
        if user is None and scene.user():  # the framework's own files disagree
            return Cause(Kind.DAMAGED, name, None, (Reinstall(name),), guess=True)
        cures: list[Cure] = [Advice(f"install a build of {user.name if user else 'it'} for this {name}")]
        if user and user.name not in ("torchvision", "torchaudio", "torchtext"):
            cures.append(Rebuild(user.name))
        return Cause(Kind.FRAMEWORK_ABI, name, user, tuple(cures), (scene.evidence.package(name),))
    return None


def symbol_version(scene: Scene) -> Cause | None:
    match = scene.find(rf"({_PATH}): version [`'‘]({_NAME})['’] not found(?: \(required by ({_PATH})\))?")  # noqa: RUF001
    if not match:
        return None
    path, version, library = match[1], match[2], _file(match[1])
    user, family = scene.evidence.owner(match[3] or "") or scene.user(), version.rpartition("_")[0]
    copies = scene.evidence.loader.copies.get(library, ())
    newest = _newest(next((copy for copy in copies if copy.path == path), Copy(path)), family)
    better = next((copy.path for copy in copies if version in copy.versions), None)
    cures: list[Cure] = [Advice(f"have {better} loaded in its place, as with LD_PRELOAD")] if better else []
    if family == "GLIBC":
        cures = [Downgrade(user.name), Rebuild(user.name)] if user else []
        cures.append(Advice(f"use a system or container with glibc {version.partition('_')[2]} or later"))
    elif row := system_library(library):
        of_system = re.match(r"(/usr)?/lib", path)
        cures.append(SystemPackage(row.runtime if of_system else None, row.conda))
    if user and family != "GLIBC":
        cures.append(Downgrade(user.name))
    facts = {"version": version, "path": path, "newest": newest, "better": better or ""}
    return Cause(Kind.LIBRARY_TOO_OLD, library, user, tuple(cures), (user,) if user else (), facts=facts)


def library_missing(scene: Scene) -> Cause | None:
    match = next(filter(None, map(scene.find, _NOT_FOUND)), None)
    evidence, user = scene.evidence, _binary_owner(scene)
    if not match:
        if not scene.find("DLL load failed"):
            return None
        runtime = Advice("install Microsoft's Visual C++ Redistributable")
        cures: tuple[Cure, ...] = (runtime, *([Reinstall(user.name)] if user else []))
        return Cause(Kind.LIBRARY_MISSING, "a DLL", user, cures, guess=True)
    library = match[1]
    others = [name for name in evidence.loader.missing if name != library]
    present = next((copy.path for copy in evidence.loader.copies.get(library, ())), "")
    facts = {"others": join_some(others), "present": present}
    return Cause(Kind.LIBRARY_MISSING, library, user, _ways_to_get([library, *others], present, user), facts=facts)


def _ways_to_get(libraries: list[str], present: str, user: Package | None) -> tuple[Cure, ...]:
    library = libraries[0]
    stem, _, major = library.removeprefix("lib").lower().partition(".so")
    major = major.strip(".").partition(".")[0]
    if present:
        return (Advice(f"add {present.rpartition('/')[0]} to LD_LIBRARY_PATH"),)
    if stem in ("cuda", "nvidia-ml"):
        return (Advice("run it on a machine with NVIDIA's driver, or install a build for the CPU"),)
    if word := CUDA_WHEELS.get(stem.partition("_")[0]):
        cures: list[Cure] = [Advice(f"install a build of {user.name} for the CUDA that is here")] if user else []
        if word in ("cublas", "cuda-runtime", "cuda-cupti", "cuda-nvrtc", "nvjitlink") and major in ("11", "12", "13"):
            wheel = f"nvidia-{word}" + ("" if major == "13" else f"-cu{major}")
        else:
            wheel = f"the nvidia-{word} wheel that holds {library}"
        return (Advice(f"install {wheel}, and put its lib folder on LD_LIBRARY_PATH"), *cures)
    if stem.startswith("python"):
        return (SystemPackage(f"lib{stem}"), Advice("add this Python's lib folder to LD_LIBRARY_PATH"))
    if user and re.search(r"-[0-9a-f]{8}\b", library):  # a name that auditwheel gave to a wheel's own copy
        return (Reinstall(user.name),)
    rows = [system_library(name) for name in libraries]
    debian = [_debian_name(name, row.runtime if row else None) for name, row in zip(libraries, rows, strict=True)]
    conda = " ".join(dict.fromkeys(row.conda for row in rows if row and row.conda)) if all(rows) else None
    system = SystemPackage(" ".join(dict.fromkeys(debian)), conda, guessed=not all(rows))
    wheel_cure = SELF_CONTAINED.get(user.name) if user else None
    if ".dylib" in library or ".dll" in library:
        system = SystemPackage(None, conda)
    return tuple(filter(None, [wheel_cure, system if system.debian or system.conda else None]))


def _debian_name(library: str, known: str | None) -> str:
    """Debian's policy names a library's package after its soname. A known name holds only for its own version."""
    stem, _, version = library.lower().replace("_", "-").partition(".so")
    stem, version = "lib" + stem.removeprefix("lib"), version.strip(".")
    by_policy = stem + ("-" if version and stem[-1].isdigit() else "") + version
    other_version = version and known and re.fullmatch(re.escape(stem) + r"-?[\d.]+", known)
    return by_policy if not known or other_version else known


def undefined_symbol(scene: Scene) -> Cause | None:
    match = scene.find(rf"(?:({_PATH}): )?(?:undefined symbol|[Ss]ymbol not found[ \w]{{0,20}}):? '?([\w.$]{{1,400}})")
    match = match or scene.find(rf"({_PATH}): symbol ([\w.$]{{1,400}}),? version")
    if not match:
        return None
    binary, symbol, user = match[1] or "", match[2], _binary_owner(scene)
    if re.match("_*Py", symbol):
        return _other_python(user)
    versioned = scene.find(r"version (lib[\w+-]{1,60}\.so[.\d]*)")
    stems = (name for name in sorted(CUDA_WHEELS, key=len, reverse=True) if symbol.lower().strip("_").startswith(name))
    library = versioned[1] if versioned else next((f"lib{stem}" for stem in stems), None)
    library = library or (_file(binary) if binary and not module_at(binary) else None)
    cures: list[Cure] = [Unset("LD_LIBRARY_PATH")] if not scene.evidence.complete else []
    cures += [Reinstall(user.name), Rebuild(user.name)] if user and not library else []
    cures += [Advice(f"make the copy of {library} that is loaded the one that it was built with")] if library else []
    culprit = library or (user.name if user else _file(binary) or symbol)
    return Cause(Kind.SYMBOL_MISSING, culprit, user, tuple(cures), guess=True, facts={"symbol": symbol, "path": binary})


def wrong_binary(scene: Scene) -> Cause | None:
    user = _binary_owner(scene)
    if scene.find("Python version mismatch|does not define (?:module export|init) function|bad magic number"):
        return _other_python(user)
    signs = "wrong ELF class|invalid ELF header|file too short|incompatible architecture|not a valid Win32 application"
    if match := scene.find(signs):
        cures = (Reinstall(user.name),) if user else ()
        return Cause(Kind.WRONG_BINARY, user.name if user else "a binary", user, cures, facts={"problem": match[0]})
    return None


def _other_python(user: Package | None) -> Cause:
    cures = (Reinstall(user.name), Upgrade(user.name)) if user else ()
    return Cause(Kind.PYTHON_ABI, user.name if user else "python", user, cures, (user,) if user else ())


def _binary_owner(scene: Scene) -> Package | None:
    """The package of the binary that did not load, which has no frame of its own."""
    evidence: Evidence = scene.evidence
    named = re.findall(r"[^\s:'\"(]{0,400}-packages/[^\s:'\"]{1,300}\.so", scene.text[:4000])
    return next(filter(None, map(evidence.owner, [evidence.loader.binary or "", *named])), scene.user())


def _newest(copy: Copy, family: str) -> str:
    versions = [version for version in copy.versions if re.fullmatch(re.escape(family) + r"_[\d.]+", version)]
    return max(versions, key=lambda version: [*map(int, re.findall(r"\d+", version))], default="")


def _file(path: str) -> str:
    return path.rpartition("/")[2]


RULES: list[Rule] = [
    shadowed,
    numpy_abi,
    framework_abi,
    symbol_version,
    library_missing,
    undefined_symbol,
    wrong_binary,
]
