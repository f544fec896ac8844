"""Taking along the code that an environment reaches outside itself: editable projects, and folders in .pth files."""

import json
import logging
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from envkit import _probe
from envkit._model.errors import bad_input
from envkit._model.layout import BASE_PTH
from envkit._model.text import counted
from envkit._model.urls import local_path
from envkit._store.inventory import FOLDER
from envkit.formats.detection import Format, sniff
from envkit.shipping.portable.tree import Member, Tree, recorded

logger = logging.getLogger(__name__)

CODE_LEVEL = 1000  # above every layer of packages

_PRIVATE = re.compile(r"(?i)^\.|^id_(rsa|ed25519|ecdsa)|\.(env|key|p12|pfx)$|^(secrets?|credentials?)\b|\.pyc$")
_HERE = {
    ".py": "__import__('os').path.dirname(__file__)",
    ".pth": "__import__('sys')._getframe(1).f_locals['sitedir']",
}


def take_local_code(tree: Tree) -> None:
    """Copy such code to code/, point the environment at the copies, and put all local projects in the top level."""
    site = tree.site
    entries, copies = tree.children(site), dict[str, str]()
    for info in [path for path in entries if f"{path}/direct_url.json" in tree]:
        _take_project(tree, info, copies)
    for link in [path for path in entries if path.endswith(".egg-link") and tree[path].is_file]:
        _take_developed(tree, link, copies)
    for path in [path for path in entries if path.endswith(".pth") and tree[path].is_file]:
        if not path.endswith(BASE_PTH):
            _move_path_file(tree, path, copies)


def _take_project(tree: Tree, info: str, copies: dict[str, str]) -> None:
    site, origin = posixpath.dirname(info), tree[f"{info}/direct_url.json"]
    if b'"dir_info"' not in origin.read() or f"{info}/RECORD" not in tree:
        return
    found = _probe._Distribution(*os.path.split(os.path.dirname(os.fsdecode(origin.source))))
    if f"{info}/{_probe.MOVED}" not in tree:  # else this is an unpacked pack, which has the code in it
        found.find_source((), [])
    if not (found.editable or os.path.isdir(local_path(found.direct_url.get("url", "")) or "")):
        return  # conda's packages name the folder that they were built in
    own = [path for path in recorded(tree[f"{info}/RECORD"].read(), site) if path in tree]
    tree.update({path: tree[path]._replace(level=CODE_LEVEL) for path in own})
    # Its folders come with its files.
    folders = {one for path in own for one in parents(path) if one.startswith(f"{site}/")}
    tree.remove(folders)
    if found.editable:
        copy = _copy_project(tree, found, info, copies)
        for path in own:
            if posixpath.dirname(path) == site and path.endswith((".py", ".pth")):
                _move_literals(tree, path, found, copy)


def _take_developed(tree: Tree, link: str, copies: dict[str, str]) -> None:
    """`setup.py develop` keeps the metadata beside the code."""
    folder = os.path.normpath(os.fsdecode(tree[link].read()).split("\n")[0].strip())
    for name in _probe._listing(folder) if os.path.isabs(folder) else ():
        if name.endswith(".egg-info"):
            found = _probe._Distribution(folder, name)
            found.find_source([folder], [])
            info = f"{_place(tree, folder, found.name, copies)}/{name}"
            _copy_project(tree, found, info, copies)
            _copy(tree, folder, copies[folder], (f"{found.info}/{file}" for file in _probe._listing(found.info)))


def _copy_project(tree: Tree, found: _probe._Distribution, info: str, copies: dict[str, str]) -> str:
    """Beside the copy goes what the probe would have learnt from git and from the files that stay behind."""
    *roots, source = found.roots
    if not os.path.isdir(source):
        raise bad_input(source, f"{found.name} is installed from this folder, which is gone", "install it again")
    copy = _place(tree, source, found.name, copies)
    counted_files = {key: path for key, path in found.paths.items() if key.startswith("source:")}
    code = [path for path in counted_files.values() if path.endswith(_probe._CODE)]
    _copy(tree, source, copy, [*code, *_data(source, roots, code)])
    left = {key: path for key, path in counted_files.items() if f"{copy}/{key.removeprefix('source:')}" not in tree}
    edited = (key for key in counted_files if key not in left and not key.endswith(_probe._CODE))
    note = {
        "source": posixpath.relpath(copy, posixpath.dirname(info)),
        "roots": [os.path.relpath(root, source) for root in roots],
        "checkout": found.editable,
        "portable": {key: digest for key, digest in found.portable.items() if "/" not in key},
        "changed": sorted(key.removeprefix("source:") for key in edited),
        "left": {key: _probe._hash_file(path) for key, path in left.items()},
    }
    tree[f"{info}/{_probe.MOVED}"] = Member.of(json.dumps(note, sort_keys=True), level=CODE_LEVEL)
    return copy


def _place(tree: Tree, folder: str, name: str, copies: dict[str, str]) -> str:
    if folder not in copies:
        names = (f"code/{name}{f'-{number}' * bool(number)}" for number in range(len(tree)))
        copies[folder] = next(name for name in names if name not in tree)
        tree[copies[folder]] = Member(FOLDER, level=CODE_LEVEL)
    return copies[folder]


def _copy(tree: Tree, source: str, copy: str, files: Iterable[str]) -> None:
    for path in filter(os.path.isfile, dict.fromkeys(files)):
        tree[f"{copy}/{os.path.relpath(path, source)}"] = Member.at(path, CODE_LEVEL)


def _data(source: str, roots: Iterable[str], code: Sequence[str]) -> list[str]:
    """The other files in the packages, less packs and those that are hidden, ignored by git or named like a secret."""
    packages = {f"{source}/{top}" for top, *rest in (os.path.relpath(p, source).split("/") for p in code) if rest}
    folders = {folder for root in roots for folder in (packages if root == source else [root])}
    command = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=", "ls-files", "-zco", "--exclude-standard"]
    listed = _probe._output(command, 60, cwd=source)
    known, taken, left = set(listed.split("\0")) if listed else None, list[str](), list[str]()
    for folder in sorted(one for one in folders if _probe._within(one, source)):
        for parent, children, names in os.walk(folder):
            children[:] = [one for one in children if not re.match(r"\.|__pycache__$|.*\.egg-info$", one)]
            for link in filter(os.path.islink, (os.path.join(parent, one) for one in children)):
                if inner := [path for path in code if path.startswith(f"{link}/")]:
                    taken += _data(link, [f"{link}/."], inner)  # it may lie in another checkout
                else:
                    logger.warning("Leaving out %s: it is a link to a folder with no code in it", link)
            for name in (name for name in names if not name.endswith(_probe._CODE)):
                path = os.path.join(parent, name)
                if sniff(path) is Format.PACK:  # or each would hold the one before
                    continue
                real = os.path.relpath(os.path.realpath(path), os.path.realpath(source))
                is_ignored = known is not None and known.isdisjoint([real, os.path.relpath(path, source)])
                (left if _PRIVATE.search(name) or (is_ignored and ".so." not in name) else taken).append(path)
    if shown := sorted(os.path.relpath(path, source) for path in left if not os.path.basename(path).startswith(".")):
        reason = "git ignores them, or they are named like secrets"
        logger.warning("Leaving out %s of %s, such as %s: %s", counted(len(shown), "file"), source, shown[0], reason)
    return taken


def _move_literals(tree: Tree, path: str, found: _probe._Distribution, copy: str) -> None:
    """An import hook has the project's folders in strings. Each becomes an expression that starts from the hook."""
    source, text = found.roots[-1], os.fsdecode(tree[path].read())
    if "MesonpyMetaFinder" in text:
        problem = "it is an editable install that runs meson at each import, and so cannot be moved"
        raise bad_input(found.name, problem, "install it without -e")
    forms = sorted({source, os.path.realpath(source), repr(source)[1:-1]}, key=len, reverse=True)
    start, here = posixpath.relpath(copy, posixpath.dirname(path)), _HERE[posixpath.splitext(path)[1]]

    def expression(match: re.Match[str]) -> str:
        return f"__import__('os').path.normpath({here} + {match[1]}/{start}{match[2]}{match[1]})"

    literal = rf"""(?<!\w)(['"])(?:{"|".join(map(re.escape, forms))})((?:/[^'"\r\n]*)?)\1"""
    tree.rewrite(path, os.fsencode(re.sub(literal, expression, text)))


def _move_path_file(tree: Tree, path: str, copies: dict[str, str]) -> None:
    original = tree[path].read()
    lines = os.fsdecode(original).splitlines()
    moved = [_moved_line(tree, line, posixpath.dirname(path), copies) for line in lines]
    if moved != lines:
        was = _probe._hash_bytes(original.replace(os.fsencode(tree.roots[-1]), b""))
        text = os.fsencode("\n".join([*moved, ""]))
        tree.rewrite(path, f"{_probe.MOVED_FROM}{was} to {_probe._hash_bytes(text)}\n".encode() + text)
        tree[path] = tree[path]._replace(level=CODE_LEVEL)


def _moved_line(tree: Tree, line: str, site: str, copies: dict[str, str]) -> str:
    """A folder that is not absolute counts from the .pth file."""
    folder = os.path.normpath(os.path.join(tree.roots[-1], site, line.rstrip()))
    if line.startswith(("#", "import ", "import\t")) or not line.strip() or not os.path.exists(folder):
        return line
    for source, copy in sorted(copies.items(), reverse=True):
        for form in (source, os.path.realpath(source)):
            inner = posixpath.normpath(f"{copy}/{os.path.relpath(folder, form)}")
            if _probe._within(folder, form) and any(path.startswith(f"{inner}/") for path in tree):
                return posixpath.relpath(inner, site)
    inside = tree.inside(folder)
    if inside in tree or folder == os.path.join(tree.roots[-1], site):
        return posixpath.relpath(inside or site, site) if os.path.isabs(line) else line
    if _probe._is_site(folder) or not os.path.isdir(folder):
        logger.warning("%s is on the import path and cannot be moved: workers must have it", folder)
        return folder
    copy = _place(tree, folder, re.sub(r"[^\w.-]", "_", os.path.basename(folder)), copies)
    code = _probe._sources(folder)
    _copy(tree, folder, copy, [*code, *_data(folder, [folder], code)])
    return posixpath.relpath(copy, site)


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
