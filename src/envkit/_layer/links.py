"""Showing in a layer's folder what lies below it, so that programs meet the files of one flat environment."""

import csv
import filecmp
import glob
import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit._layer.base import Base
from envkit._layer.commands import amended_records, retargeted
from envkit._model.text import join_words
from envkit._uv.installer import site_packages
from envkit._uv.layout import LOCK_FILE

logger = logging.getLogger(__name__)

_SYSTEM = ("/", "/usr", "/usr/local")
# A layer may have its own version of these, which must not be mixed with the base's.
_SEED_FOLDERS = ("pip", "setuptools", "pkg_resources", "_distutils_hack", "wheel")


def link_entry(folder: str, below: str, *, bytecode: bool) -> None:
    """Link all that `folder` lacks from a store's entry. With `bytecode`, folders that both have get its .pyc files."""
    sites = [site for site in (os.path.relpath(one, below) for one in site_packages(below)) if ".." not in site]

    def is_below(python: str) -> bool:
        return os.path.realpath(os.path.dirname(python)) == os.path.realpath(f"{below}/bin")

    if os.path.islink(f"{folder}/lib64") and os.path.lexists(f"{below}/lib64"):  # in conda's, it need not lead to lib
        os.unlink(f"{folder}/lib64")
    _settle_rivals(folder, below)
    names = [name for name in _listing(f"{below}/bin") if not os.path.lexists(f"{folder}/bin/{name}")]
    scripts = (f"bin/{name}" for name in names if not os.path.islink(f"{below}/bin/{name}"))
    copies = ((path, retargeted(f"{below}/{path}", folder, is_below)) for path in scripts)
    commands = {path: text for path, text in copies if text}
    _write(folder, commands, 0o755)
    _write(folder, amended_records(below, sites, commands), 0o644)
    for site in sites:  # uv takes no link for a distribution
        for info in glob.glob("*.dist-info", root_dir=f"{below}/{site}"):
            os.makedirs(f"{folder}/{site}/{info}", exist_ok=True)
    _merge(folder, [below], lambda name: name != LOCK_FILE, copy_links=True, bytecode=bytecode)


def link_base(folder: str, base: Base) -> None:
    """Link a base's commands and data. Its packages stay on the import path, where no installer would remove them."""
    for prefix in base.prefixes:
        _link_commands(folder, prefix, base)
    private = [prefix for prefix in base.prefixes if prefix not in _SYSTEM]
    for name, prefixes in (("share", base.prefixes), ("etc", private), ("include", private), ("lib", private)):
        if sources := [*filter(os.path.isdir, (f"{prefix}/{name}" for prefix in prefixes))]:
            os.makedirs(f"{folder}/{name}", exist_ok=True)
            if not os.path.islink(f"{folder}/{name}"):
                _merge(f"{folder}/{name}", sources, lambda name: not name.startswith(("python", "pypy")))
    link_split_packages(folder, base)


def link_split_packages(folder: str, base: Base) -> None:
    """Complete each package folder that the base has too: of two with one name, Python may look in only one."""
    for site in site_packages(folder):
        for name in filter(str.isidentifier, _listing(site)):
            sources = [*filter(os.path.isdir, (f"{other}/{name}" for other in base.folders))]
            if sources and name not in (*_SEED_FOLDERS, "__pycache__") and _is_own_folder(f"{site}/{name}"):
                _merge(f"{site}/{name}", sources)


def _link_commands(folder: str, prefix: str, base: Base) -> None:
    def is_below(python: str) -> bool:
        home = Path(python).parent.parent
        if (home / "pyvenv.cfg").exists():  # which may be a tool's own, such as pipx makes
            return home.resolve() in (Path(one).resolve() for one in base.prefixes)
        return Path(python).resolve() in (base.interpreter.base_executable, base.interpreter.executable.resolve())

    for name in _listing(f"{prefix}/bin"):
        source, path = f"{prefix}/bin/{name}", f"bin/{name}"
        if os.path.lexists(f"{folder}/{path}") or not os.path.isfile(source):
            continue
        if text := retargeted(source, folder, is_below):
            _write(folder, {path: text}, 0o755)
        elif prefix not in _SYSTEM:  # whose programs are on PATH already, and must keep their place there
            os.symlink(source, f"{folder}/{path}")


def _merge(
    folder: str,
    sources: Sequence[str],
    wanted: Callable[[str], bool] = bool,
    *,
    copy_links: bool = False,
    bytecode: bool = False,
) -> None:
    """Link what `folder` lacks, from the first source that has it. Only a folder that several have is entered.

    With `copy_links`, a link is made anew with the same target, so that a relative one leads to this layer's files.
    """
    holders: dict[str, list[str]] = {}
    for source in sources:
        for name in filter(wanted, _listing(source)):
            holders.setdefault(name, []).append(f"{source}/{name}")
    for name, paths in holders.items():
        own, folders = f"{folder}/{name}", [*filter(os.path.isdir, paths)]
        if name == "__pycache__":
            if bytecode and folders:
                os.makedirs(own, exist_ok=True)
                for compiled in set(_listing(folders[0])).difference(_listing(own)):
                    shutil.copy2(f"{folders[0]}/{compiled}", own)
            continue
        if len(folders) > 1 and not os.path.lexists(own):
            os.mkdir(own)
        if not os.path.lexists(own):
            os.symlink(os.readlink(paths[0]) if copy_links and os.path.islink(paths[0]) else paths[0], own)
        elif _is_own_folder(own):
            # Behind a link, relative links start elsewhere.
            verbatim = copy_links and not any(map(os.path.islink, folders))
            _merge(own, folders, copy_links=verbatim, bytecode=bytecode)


def _settle_rivals(folder: str, below: str) -> None:
    """Where two packages ship one file differently, the one whose name sorts last wins, as in a flat environment."""
    own = _owners(folder)
    shared = [path for path in own if os.path.isfile(f"{below}/{path}") and os.path.isfile(f"{folder}/{path}")]
    shared = [path for path in shared if not filecmp.cmp(f"{below}/{path}", f"{folder}/{path}", shallow=False)]
    theirs = _owners(below) if shared else {}
    for pair in sorted({tuple(sorted([own[path], theirs[path]])) for path in shared if path in theirs}):
        logger.warning("%s ship different files under one name; the last in that list wins", join_words(pair))
    for path in shared:
        if theirs.get(path, "") > own[path]:
            os.unlink(f"{folder}/{path}")


def _owners(folder: str) -> dict[str, str]:
    """For each path that a RECORD lists, the last by name of the packages that list it."""
    owners: dict[str, str] = {}
    for site in site_packages(folder):
        start = os.path.relpath(site, folder)
        for record in Path(site).glob("*.dist-info/RECORD"):
            name = canonicalize_name(record.parent.stem.rpartition("-")[0])
            for row in filter(None, csv.reader(record.read_text("utf-8", "replace").splitlines())):
                path = os.path.normpath(f"{start}/{row[0]}")
                if "__pycache__" not in path:
                    owners[path] = max(name, owners.get(path, ""))
    return owners


def _write(folder: str, files: Mapping[str, bytes], mode: int) -> None:
    for path, content in files.items():
        os.makedirs(os.path.dirname(f"{folder}/{path}"), exist_ok=True)
        with open(f"{folder}/{path}", "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)


def _is_own_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
