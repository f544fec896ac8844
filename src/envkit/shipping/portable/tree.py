"""An environment's files as one flat table, read from the store's layers or from any environment's folder."""

import csv
import glob
import hashlib
import os
import posixpath
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envkit._model.errors import bad_input
from envkit._model.layout import BASE_PTH, CONDA_BASE, is_conda
from envkit._store.entries import Entry
from envkit._store.inventory import FOLDER, file_sha256, walk
from envkit._uv.layout import LOCK_FILE

_SITE = re.compile(r"lib/(python|pypy)[^/]*/site-packages")
_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/etc/", "/proc/", "/dev/")
_VENV_FOLDERS = {"bin", "etc", "include", "lib", "lib64", "libexec", "man", "share", "code"}
_FONT_CACHE = "var/cache/fontconfig"
_NOT_CONDAS_OWN = {"pkgs", "envs", "conda-bld", "src", "condarc", "condarc.d", "pip.conf", "uv.toml"}


class Member(NamedTuple):
    """`content` is a file's SHA-256 or a link's target. `origin` is the file's bytes, or the start of its path.

    `name` is the rest of that path, kept apart so that a hundred thousand members share the start.
    `kind` is `folder`, `link`, `file` or `program`. Members of one `level` travel in one layer.
    """

    kind: str
    content: str = ""
    origin: str | bytes = b""
    level: int = 0
    name: str = ""

    @classmethod
    def of(cls, data: str | bytes, kind: str = "file", level: int = 0) -> "Member":
        data = os.fsencode(data)
        return cls(kind, hashlib.sha256(data).hexdigest(), data, level)

    @classmethod
    def at(cls, path: str, level: int = 0) -> "Member":
        return cls("program" if os.stat(path).st_mode & 0o100 else "file", file_sha256(path), path, level)

    @property
    def source(self) -> str | bytes:
        return self.origin + self.name if isinstance(self.origin, str) else self.origin

    @property
    def is_file(self) -> bool:
        return self.kind in ("file", "program")

    @property
    def size(self) -> int:
        return os.path.getsize(self.source) if isinstance(self.source, str) else len(self.source)

    def read(self, limit: int = -1) -> bytes:
        if isinstance(self.source, bytes):
            return self.source if limit < 0 else self.source[:limit]
        with open(self.source, "rb") as file:
            return file.read(limit)


class Tree(dict[str, Member]):
    """Members by their path in the environment. `roots` are the folders that they were read from, the lowest first.

    `replaced` has, for each file that `rewrite` changed, the SHA-256 that it had.
    """

    def __init__(self, roots: Iterable[str]) -> None:
        super().__init__()
        self.roots = list(roots)
        self.replaced: dict[str, str] = {}

    @property
    def is_conda(self) -> bool:
        return "conda-meta" in self

    @property
    def site(self) -> str:
        """The folder of the packages."""
        found = (path for path in self if path.endswith("/site-packages") and _SITE.fullmatch(path))
        if site := next(found, None):
            return site
        raise bad_input(self.roots[-1], "the environment has no site-packages, so it has no Python")

    def children(self, folder: str) -> list[str]:
        start = f"{folder}/"
        return [path for path in self if path.startswith(start) and "/" not in path[len(start) :]]

    def rewrite(self, path: str, data: bytes) -> None:
        old = self[path]
        new = Member.of(data, old.kind, old.level)
        if new.content != old.content:
            self.replaced.setdefault(path, old.content)
            self[path] = new

    def remove(self, paths: Iterable[str]) -> None:
        for path in list(paths):
            self.pop(path, None)

    def inside(self, path: str) -> str | None:
        """An absolute path as a path in the tree, if it is one."""
        for root in self.roots:
            if path.startswith(f"{root}/"):
                return posixpath.normpath(path[len(root) + 1 :])
        folder, name = os.path.split(path)
        real = os.path.join(os.path.realpath(folder), name)
        return next(
            (real[len(one) + 1 :] for one in map(os.path.realpath, self.roots) if real.startswith(f"{one}/")), None
        )


def recorded(record: bytes, site: str) -> Iterator[str]:
    """The paths in the tree that a RECORD lists."""
    for row in filter(None, csv.reader(os.fsdecode(record).splitlines())):
        yield posixpath.normpath(f"{site}/{row[0]}")


def read_layers(layers: Iterable[Entry]) -> Tree:
    """Store entries, the lowest first, with the hashes in their manifests. Each is a level."""
    layers = list(layers)
    tree = Tree(layer.path for layer in layers)
    for level, layer in enumerate(layers):
        members, below = (
            _members(layer, level),
            tuple(f"{one}/" for one in tree.roots[:level]),
        )
        # A layer also has links to what is below, and its own copies of the commands and their records.
        records = [path for path in members if path.endswith(".dist-info/RECORD") and path not in tree] if level else ()
        own = {path for record in records for path in recorded(members[record].read(), record.rsplit("/", 2)[0])}
        for path, member in members.items():
            if member.kind == "link" and below and member.content.startswith(below):
                continue
            if path not in tree or path in own:
                tree[path] = member
    if tree.is_conda:
        tree.remove([CONDA_BASE, "pyvenv.cfg", "CACHEDIR.TAG", ".gitignore"])
        if os.path.isfile(kept := f"{tree.roots[0]}/{_FONT_CACHE}/.leave"):  # conda's own, where no manifest looks
            tree[_FONT_CACHE] = Member(FOLDER)
            _add(tree, f"{_FONT_CACHE}/.leave", kept)
        tree.remove(path for path, member in tree.items() if member.level and re.match(r"lib64$|bin/\w*activate", path))
    return _settled(tree)


def read_folder(folder: str) -> Tree:
    """A venv or a conda environment, less what is not part of it: settings, which may hold logins, and caches."""
    names = set(os.listdir(folder))
    if is_conda(folder):
        names = {name for name in names - _NOT_CONDAS_OWN if not name.startswith(".")}
    else:
        names &= {*_VENV_FOLDERS, *_data_folders(folder), "pyvenv.cfg", CONDA_BASE}
    tree = Tree([folder])
    for name in sorted(names):
        _add(tree, name, f"{folder}/{name}")
    return _settled(tree)


def _data_folders(folder: str) -> Iterator[str]:
    for record in glob.glob("lib/*/site-packages/*.dist-info/RECORD", root_dir=folder):
        with open(f"{folder}/{record}", "rb") as file:
            yield from map(os.fsdecode, re.findall(rb"(?m)^\.\./\.\./\.\./([^/,]+)", file.read()))


def _add(tree: Tree, path: str, source: str, level: int = 0) -> list[tuple[str, str]]:
    """Put what lies at `source` at `path`. Returns the links in it, each with where it lies."""
    links, start = [], source.removesuffix(path)
    for name in walk(source) if os.path.isdir(source) and not os.path.islink(source) else ["."]:
        inner, at = (path, source) if name == "." else (f"{path}/{name}", f"{source}/{name}")
        if "/.git/" in f"{inner}/":
            continue
        mode = os.lstat(at).st_mode
        if stat.S_ISREG(mode):
            member = Member.at(at, level)
            tree[inner] = member._replace(origin=start, name=inner) if start != source else member
        elif stat.S_ISDIR(mode):
            tree[inner] = Member(FOLDER, level=level)
        elif stat.S_ISLNK(mode):
            tree[inner] = Member("link", os.readlink(at), level=level)
            links.append((inner, at))
    return links


def _members(entry: Entry, level: int) -> dict[str, Member]:
    members, start, contents = {}, f"{entry.path}/", dict(entry.contents())
    for path in [*contents]:
        kind, _, content = contents.pop(path).partition(":")
        if kind in ("file", "program", FOLDER, "link") and path not in (".", LOCK_FILE):
            origin = b"" if kind in (FOLDER, "link") else start
            members[path] = Member(sys.intern(kind), content, origin, level, path)
    return members


def _settled(tree: Tree) -> Tree:
    """Make links within the environment relative. Copy in what the others lead to, unless it is the system's."""
    has_base, seen = f"{tree.site}/{BASE_PTH}" in tree, set[str]()
    pending = [(path, f"{tree.roots[one.level]}/{path}") for path, one in tree.items() if one.kind == "link"]
    while pending:
        path, source = pending.pop()
        member, parent = tree[path], posixpath.dirname(path)
        if not posixpath.normpath(posixpath.join(parent, member.content)).startswith(("/", "..")):
            continue
        if within := tree.inside(os.path.normpath(os.path.join(os.path.dirname(source), member.content))):
            tree[path] = member._replace(content=posixpath.relpath(within, parent or "."))
            continue
        real = os.path.realpath(source)
        is_foreign = real.startswith(_SYSTEM) and "site-packages/" not in path
        is_loop = real in seen or any(f"{os.path.realpath(root)}/".startswith(f"{real}/") for root in tree.roots)
        if has_base or is_foreign or is_loop or is_interpreter(path) or not os.path.exists(real):
            continue
        pending += _add(tree, path, real, member.level)
        if os.path.isdir(real):
            seen.add(real)
    return tree


def is_interpreter(path: str) -> bool:
    return bool(re.fullmatch(r"bin/(python|pypy|\N{MATHEMATICAL ITALIC SMALL PI}thon)[\d.]*[mt]?", path))


def add_bytecode(tree: Tree, *, packages: bool) -> None:
    """Take along the .pyc files that there are: always the standard library's, and with `packages` all."""
    folders = {
        (posixpath.dirname(path), os.path.dirname(member.source))
        for path, member in (tree.items() if packages or tree.is_conda else ())
        if path.endswith(".py") and isinstance(member.source, str) and (packages or "/site-packages/" not in path)
    }
    for path, folder in folders:
        for name in glob.glob("__pycache__/*.pyc", root_dir=folder):
            code = tree.get(f"{path}/{posixpath.basename(name).partition('.')[0]}.py")
            if code and isinstance(code.source, str):
                tree[f"{path}/{name}"] = Member("file", "", f"{folder}/{name}", code.level)
