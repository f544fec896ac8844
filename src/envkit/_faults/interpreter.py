"""Code that was written for another Python than the one that runs it."""

import re
import sys

from envkit._faults.causes import Advice, Cause, Cure, Downgrade, Kind, Require, SystemPackage, Upgrade, UsePython
from envkit._faults.dependencies import sought_in
from envkit._faults.evidence import in_stdlib
from envkit._faults.scene import Rule, Scene
from envkit._faults.suspects import SIGNATURE
from envkit._faults.tables import BACKPORTS, REMOVED_NAMES, system_library
from envkit._model.modules import STDLIB_SPANS

# Parts of the standard library that are left out when Python is built without a library.
_OPTIONAL = {"_ctypes": "ffi", "_bz2": "bz2", "_lzma": "lzma", "_sqlite3": "sqlite3", "_ssl": "ssl", "zlib": "z"}
_OPTIONAL |= {"_tkinter": "tk", "tkinter": "tk", "_curses": "ncurses", "readline": "readline"}
_OF_PYTHON_2 = "ConfigParser|cPickle|c?StringIO|urllib2|urlparse|httplib|Queue|Tkinter|__builtin__|commands|exceptions"
_NEWER_SYNTAX = {
    r"'(?:type|ABCMeta)' object is not subscriptable": 9,
    r"unsupported operand type\(s\) for \|: '(?:type|\w*Meta|[\w.]*GenericAlias|NoneType|_SpecialForm)'": 10,
    r"dataclass\(\) got an unexpected keyword argument '(?:slots|kw_only)'|zip\(\) takes no keyword": 10,
    r"future feature annotations is not defined": 7,
}
_STRICTER = {
    r"mutable default <class .{1,200}> for field": 11,
    r"ForwardRef\._evaluate\(\) missing 1 required": 12,
    r"duplicate base class TimeoutError": 11,
    r"global flags not at the start of the expression": 11,
    r"an integer is required \(got type bytes\)": 8,
}


def standard_module(scene: Scene) -> Cause | None:
    sought, user = sought_in(scene), scene.user()
    if sought is None:
        return None
    top = sought.module.partition(".")[0]
    if not sought.name and top in _OPTIONAL:
        row = system_library(_OPTIONAL[top])
        package = row.development if row else f"lib{_OPTIONAL[top]}-dev"
        cures: list[Cure] = [SystemPackage("python3-tk")] if top == "tkinter" else []
        cures += [Advice(f"build Python again with {package} installed, or use another, as with --fetch-python")]
        return Cause(Kind.PYTHON_LACKS, top, user, tuple(cures))
    if not sought.name and re.fullmatch(_OF_PYTHON_2, top):
        return _removed(scene, top, 0)
    span, minor = STDLIB_SPANS.get(top), (scene.evidence.python or (3, None))[1]
    if span and not sought.name and (sought.module == top or top == "distutils"):
        if span.start:
            return _needs_newer(scene, top, span.start)
        if minor is not None and minor in span:  # Debian ships it apart
            return Cause(Kind.PYTHON_LACKS, top, user, (Require("setuptools"), SystemPackage(f"python3-{top}")))
        if sought.module == top:
            return _removed(scene, top, span.stop, BACKPORTS.get(top, f"standard-{top}"))
    where = scene.find(r"from '[\w.]+' \((.{1,500}?)\)")
    if top not in sys.stdlib_module_names or top == "distutils" or (where and not _is_standard(where[1])):
        return None
    for pattern, removed in REMOVED_NAMES.items():
        if re.fullmatch(pattern, str(sought)):
            return _removed(scene, str(sought), removed)
    is_private = (sought.name or "").startswith("_")
    return _removed(scene, str(sought), None) if is_private else _needs_newer(scene, str(sought), None)


def _is_standard(path: str) -> bool:
    return in_stdlib(path) or path == "unknown location"


def language(scene: Scene) -> Cause | None:
    for pattern, minor in _NEWER_SYNTAX.items():
        if scene.find(pattern):
            return _needs_newer(scene, "a feature", minor)
    for pattern, minor in _STRICTER.items():
        if scene.find(pattern):
            return _removed(scene, "", minor)
    frames = scene.raised.frames
    if frames and (called := scene.find(SIGNATURE)):
        module = re.search(rf"(?<![\w.])(\w+)\.{called[1] or called[2]}\(", frames[-1].source)
        if module and module[1] in sys.stdlib_module_names and not in_stdlib(frames[-1].path):
            user = scene.user()
            cures: tuple[Cure, ...] = (
                *([Upgrade(user.name)] if user else []),
                Advice("use the Python that it was written for"),
            )
            return Cause(Kind.MOVED, "python", user, cures, guess=True)
    if scene.raised.type != "SyntaxError" or not frames or not scene.evidence.owner(frames[-1].path):
        return None
    if scene.find("Missing parentheses in call|multiple exception types") or re.match(
        r"print ['\"]", frames[-1].source
    ):
        return _removed(scene, "syntax", 0)
    if re.search(r"\basync\b(?! +(?:def|with|for))", frames[-1].source):
        return _removed(scene, "`async` as a name", 7)
    return _needs_newer(scene, "syntax", None)


def _removed(scene: Scene, what: str, minor: int | None, backport: str | None = None) -> Cause:
    """`minor` is the first Python 3 without it."""
    user = scene.user()
    cures: list[Cure] = [Require(backport)] if backport else []
    cures += [Upgrade(user.name)] if user else []
    cures += [UsePython(f"<3.{minor}")] if minor else []
    python = "a later Python" if minor is None else f"Python 3.{minor}" if minor else "Python 3"
    culprit = what if re.fullmatch(r"[\w.]+", what) and what != "syntax" else user.name if user else "python"
    facts = {"what": what, "python": python}
    suspects = (user,) if user else ()
    return Cause(Kind.REMOVED_FROM_PYTHON, culprit, user, tuple(cures), suspects, guess=minor is None, facts=facts)


def _needs_newer(scene: Scene, what: str, minor: int | None) -> Cause:
    user = scene.user()
    running = scene.evidence.python
    specifier = f">=3.{minor}" if minor else f">=3.{running[1] + 1}" if running else ""
    cures: list[Cure] = [*([Downgrade(user.name)] if user else []), UsePython(specifier)]
    facts = {"what": what, "python": f"Python 3.{minor}" if minor else "a later Python"}
    culprit, suspects = user.name if user else "python", (user,) if user else ()
    return Cause(Kind.NEEDS_NEWER_PYTHON, culprit, user, tuple(cures), suspects, guess=minor is None, facts=facts)


RULES: list[Rule] = [standard_module, language]
