"""For an error that names no module: ranking the packages that could have changed under their user."""

import re
from collections import Counter

from envkit._faults.causes import Cause, Kind, Upgrade
from envkit._faults.dependencies import undated_cures
from envkit._faults.evidence import Package, in_stdlib
from envkit._faults.scene import Scene
from envkit._model.modules import IMPORT_NAMES

SIGNATURE = r"(?:(\w+)\.)?(\w+)\(\) (?:got an unexpected|got multiple|missing \d+ required|takes )"
_MEMBER = r"(?:type object '(\w+)'|'(\w+)' object) has no attribute"
_MOST_SUSPECTS = 12
# The weight of each sign. A package needs more than `_NEAR` to be named without the help of dates.
_NEAR, _CALLED, _IN_SOURCE, _IN_MESSAGE, _DEFINES = 1, 3, 3, 4, 6


def likeliest(scene: Scene) -> Cause:
    evidence, callers = scene.evidence, scene.callers
    if called := _called_by_own_code(scene):
        return Cause(Kind.MOVED, called[0].name, None, undated_cures(called[0], None), tuple(called), guess=True)
    if not callers:
        return Cause(Kind.UNKNOWN, evidence.module or "the program")
    scores = _scores(scene)
    ranked = [
        name for name, score in scores.most_common() if score and (name in evidence.packages or not evidence.complete)
    ]
    is_clear = bool(ranked) and scores[ranked[0]] > 2 * _NEAR
    of_interface = scene.raised.type in ("AttributeError", "ImportError") or scene.find(SIGNATURE)
    if not ranked or not (is_clear or of_interface):
        inner = callers[0]
        suspects = tuple(dict.fromkeys([inner, *map(evidence.package, ranked[:_MOST_SUSPECTS])]))
        return Cause(Kind.UNKNOWN, inner.name, inner, (Upgrade(inner.name),), suspects)
    if not evidence.complete:  # the rest may not even be installed
        ranked = [name for name in ranked if scores[name] > _NEAR] or ranked
    suspects = tuple(map(evidence.package, ranked[:_MOST_SUSPECTS]))
    user = scene.user(ranked[0])
    facts = {} if is_clear else {"unranked": "yes"}
    return Cause(Kind.MOVED, ranked[0], user, undated_cures(suspects[0], user), suspects, guess=True, facts=facts)


def _called_by_own_code(scene: Scene) -> list[Package]:
    """The packages that could have changed what the user's own script called, where the fault lies in that call."""
    evidence = scene.evidence
    frames = [frame for frame in scene.raised.frames if frame.function not in ("__getattr__", "__getattribute__")]
    if not frames or evidence.owner(frames[-1].path) or in_stdlib(frames[-1].path) or evidence.module:
        return []
    if frames[-1] != scene.raised.frames[-1]:
        return scene.callers[:1]
    return list(dict.fromkeys(package for module in _defining_modules(scene) for package in evidence.providers(module)))


def _scores(scene: Scene) -> Counter[str]:
    evidence, (inner, *outer) = scene.evidence, scene.callers

    def projects(modules: list[str]) -> set[str]:
        return {package.name for module in modules for package in evidence.providers(module)}

    lines = " ".join(frame.source for frame in scene.raised.frames[-3:])
    imported = projects(list(scene.imported.values()))
    used = projects([root for root in re.findall(r"(?<![\w.])(\w+)\.\w", lines) if root.lower() in IMPORT_NAMES])
    reach = {*inner.requires, *imported, *used, *(name for caller in outer[:1] for name in caller.requires)}
    said, shown, definers = _words(scene.raised.message[:600]), _words(lines), projects(_defining_modules(scene))
    scores: Counter[str] = Counter()
    for name in sorted((reach | definers | evidence.packages.keys()) - {each.name for each in scene.callers[:2]}):
        forms = {name.replace("-", ""), *map(_squeezed, evidence.package(name).modules)}
        scores[name] = _NEAR * ((name in inner.requires) + (name in imported)) + _DEFINES * (name in definers)
        scores[name] += _IN_SOURCE * (name in used or (name in reach and bool(forms & shown)))
        scores[name] += _IN_MESSAGE * bool(forms & said)
    if outer:  # it refused what its caller did, or called its caller back in a new way
        scores[inner.name] = _CALLED + _NEAR * bool(definers & {inner.name, outer[0].name})
    return scores


def _defining_modules(scene: Scene) -> list[str]:
    """Where the classes and functions that the error speaks of come from."""
    found = re.findall(f"{SIGNATURE}|{_MEMBER}", scene.raised.message[:2000])
    modules: list[str] = []
    for name in {name for match in found for name in match if name and not name.startswith("__")}:
        prefixes = set(re.findall(rf"\b(\w{{1,60}})\.{name}\b", scene.evidence.source)) | {name}
        by_use = [scene.imported[prefix] for prefix in prefixes if prefix in scene.imported]
        modules += by_use or scene.evidence.definers.get(name, ())
    return modules


def _words(text: str) -> set[str]:
    """Identifiers, whole and in their parts: `SyncHttpxClient` speaks of httpx. Paths are left out."""
    text = " ".join(word for word in text.split() if "/" not in word and "\\" not in word)
    return {_squeezed(word) for word in re.findall(r"[\w-]+", text) + re.findall(r"[A-Z]?[a-z0-9]{3,}", text)}


def _squeezed(name: str) -> str:
    return re.sub(r"[-_]", "", name.rpartition(".")[2].lower())
