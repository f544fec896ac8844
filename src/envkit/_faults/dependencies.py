"""Python code that does not find what it expects in another package."""

import re

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envkit._faults.causes import (
    Advice,
    Cause,
    Cure,
    Downgrade,
    KeepOne,
    Kind,
    Reinstall,
    Require,
    Sought,
    Upgrade,
)
from envkit._faults.evidence import Package, in_stdlib, project_of
from envkit._faults.scene import Rule, Scene
from envkit._faults.tables import BREAKS
from envkit._model.modules import WELL_KNOWN

_NOT_PROJECTS = frozenset({"and", "be", "is", "must", "of", "or", "python", "than", "to", "version", "versions"})
_DOTTED = r"[\w.]{1,200}"
_CLAUSE = r"(?:[<>]=?|[=!~]=) ?\d[\w.*]{0,30}(?<!\.)"


def sought_in(scene: Scene) -> Sought | None:
    """The module, or the name in a module, that was not found."""
    if match := scene.find(rf"cannot import name '?(\w+)'? from (?:partially initialized module )?'({_DOTTED})'"):
        return Sought(match[2], match[1])
    if match := scene.find(rf"module '({_DOTTED})' (?:from '[^']{{0,500}}' )?has no attribute '(\w+)'"):
        return Sought(match[1], match[2])
    if match := scene.find(rf"No module named '?({_DOTTED})"):
        return Sought(match[1].strip("."))
    source = scene.raised.frames[-1].source if scene.raised.frames else ""
    if (match := scene.find(r"cannot import name '?(\w+)")) and (line := re.search(r"from (\w[\w.]*) import", source)):
        return Sought(line[1], match[1])  # Python 3.6 names no module
    return None


def needs_setup(scene: Scene) -> Cause | None:
    signs = r"ImproperlyConfigured|AppRegistryNotReady|KeyError: 'DISPLAY'|Xlib\.error|[Bb]ad display name|\$DISPLAY"
    if (user := scene.user("django", "python-xlib")) and scene.find(signs + "|DisplayConnectionError|DisplayNameError"):
        return Cause(Kind.NEEDS_SETUP, user.name, user)
    return None


def known_break(scene: Scene) -> Cause | None:
    for sign, name, bound, change in BREAKS:
        if scene.find(sign):
            user, suspect = scene.user(name), scene.evidence.package(name)
            cures: tuple[Cure, ...] = (Require(name, bound), *([Upgrade(user.name)] if user else []))
            absent = scene.evidence.complete and name not in scene.evidence.packages
            facts = {"release": bound[1:], "change": change, "absent": name if absent else ""}
            return Cause(Kind.KNOWN_BREAK, name, user, cures, (suspect,), facts=facts)
    return None


def refused_version(scene: Scene) -> Cause | None:
    """A package that checks its dependencies says what it wants."""
    first_lines = "\n".join(scene.text.split("\n")[:4])[:2000]
    if missing := scene.find(r"No package metadata was found for ([\w.-]+)|The '([\w.-]+)[^']*' distribution was not"):
        name: str = canonicalize_name(missing[1] or missing[2])
        return Cause(Kind.MISSING_PACKAGE, name, scene.user(name, "setuptools"), (Require(name),))
    if not scene.raised.type or not re.search(
        r"^(?:Import|ModuleNot)|Conflict|(?i:version|install|upgrad)", first_lines
    ):
        return None
    clauses = rf"{_CLAUSE}(?:, ?{_CLAUSE}){{0,10}}"
    words = re.findall(rf"([A-Za-z][\w.-]{{0,60}}) ?({clauses})", first_lines)
    quoted = re.search(r"['\"`]([A-Za-z][\w.-]{0,60})['\"`]", first_lines)
    if quoted and (apart := re.search(clauses, first_lines)):
        words.append((quoted[1], apart[0]))
    worded = r"([A-Za-z][\w-]{0,60}) (?:version )?v?'?((\d{1,9})\.(\d{1,9})[\d.]*)'? or (less|\w+er)"
    if bound := re.search(worded, first_lines):
        below = bound[5] in ("less", "lower", "older", "earlier")
        specifier = f"<{bound[3]}.{int(bound[4]) + 1}" if below else f">={bound[2]}"
        words.append((quoted[1] if quoted else bound[1], specifier))
    for word, specifier in words:
        name = project_of(word.replace(".", "-"))
        if name in _NOT_PROJECTS or (scene.evidence.complete and name not in scene.evidence.packages):
            continue
        try:
            cure = Require(name, str(Requirement(name + specifier).specifier))
        except InvalidRequirement:
            continue
        user = scene.user(name, "setuptools")
        cures: tuple[Cure, ...] = (cure, *([Upgrade(user.name)] if user else []))
        return Cause(Kind.REFUSED_VERSION, name, user, cures, (scene.evidence.package(name),))
    return None


def not_found(scene: Scene) -> Cause | None:
    sought, evidence = sought_in(scene), scene.evidence
    if sought is None:
        return None
    if hidden := _hidden(scene, sought):
        return hidden
    providers = evidence.providers(sought.module)
    if not sought.name and (not providers or "." not in sought.module):
        return _not_installed(scene, sought.module)
    if not providers:
        return None
    provider = providers[0]
    if len(providers) > 1:
        names = tuple(sorted(package.name for package in providers))
        return Cause(Kind.TWINS, names[0], None, (KeepOne(names),), tuple(providers), facts={"module": sought.module})
    frames = [frame for frame in scene.raised.frames if not re.match(r"__getattr__|_missing|<lambda>", frame.function)]
    asker = next((evidence.owner(frame.path) for frame in reversed(frames) if not in_stdlib(frame.path)), None)
    if asker == provider and (sought.name or scene.raised.frames[-1].source.startswith(("from", "import"))):
        return _at_odds_with_itself(scene, provider, sought)
    user, top = scene.user(provider.name), sought.module.partition(".")[0]
    # An object may call itself a module, as cffi's `lib` does. In a log, only its use shows that it is a project's.
    shown = " ".join([*(frame.source for frame in frames[-1:]), *scene.imported.values()])
    is_sure = scene.raised.type != "AttributeError" or provider.name in (
        *evidence.packages,
        *(user.requires if user else ()),
    )
    guess = bool(user) and not is_sure and not re.search(rf"\b{top}\b", shown)
    if guess and evidence.source:
        return None
    return Cause(Kind.MOVED, provider.name, user, undated_cures(provider, user), (provider,), sought, guess)


def undated_cures(suspect: Package, user: Package | None) -> tuple[Cure, ...]:
    return (Downgrade(suspect.name), *([Upgrade(user.name)] if user else []))


def _hidden(scene: Scene, sought: Sought) -> Cause | None:
    """A file outside the environment has the name of the module, as a script called `numpy.py` has."""
    top = sought.module.partition(".")[0]
    paths = [*re.findall(r"[('](\S[^()']{0,500}\.py)[)']", scene.text[:2000]), *(f.path for f in scene.raised.frames)]
    for path in paths:
        if re.search(rf"(?:^|[/\\]){top}\.py$", path) and not scene.evidence.owner(path) and not in_stdlib(path):
            return Cause(Kind.HIDDEN, path, None, (Advice(f"rename {path}"),), guess=True)
    return None


def _not_installed(scene: Scene, module: str) -> Cause:
    name, user = project_of(module), scene.user()
    if user and (name == user.name or module.startswith("_")):
        return _at_odds_with_itself(scene, user, Sought(module))
    # Only a table is ground enough to install a project: anyone can register a module's name.
    known = name in WELL_KNOWN or bool(user and name in user.requires)
    cure = Require(name) if known else Advice(f"install the project that provides {module}, which may be {name}")
    return Cause(Kind.MISSING_PACKAGE, name, user, (cure,), sought=Sought(module), facts={"module": module})


def _at_odds_with_itself(scene: Scene, package: Package, sought: Sought) -> Cause:
    cures: list[Cure] = [Reinstall(package.name)]
    siblings = sorted(name for name in scene.evidence.packages if name.startswith(f"{package.name}-"))
    if not scene.evidence.complete:
        one = KeepOne((package.name, *siblings)) if siblings else None
        cures.insert(0, one or Advice(f"if two packages provide {sought.module.partition('.')[0]}, keep only one"))
    return Cause(Kind.DAMAGED, package.name, None, tuple(cures), (package,), sought, guess=True)


RULES: list[Rule] = [needs_setup, refused_version, not_found]
