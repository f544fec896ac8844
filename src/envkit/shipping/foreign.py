"""Installing a spec for another Linux target, whose Python cannot be run here."""

import contextlib
import json
import logging
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from installer import install
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.sources import WheelFile
from packaging.pylock import Package

from envkit._conda.installer import install_conda
from envkit._interpreters import find_interpreter
from envkit._model.arguments import SPEC_OPTIONS
from envkit._model.conda import subdir_of
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.files import StrPath
from envkit._model.report import log_findings
from envkit._model.target import Target
from envkit._model.temporary import temporary_folder
from envkit._model.text import counted
from envkit._store.caches import using_caches
from envkit._store.store import Store
from envkit._uv.origins import record_origin
from envkit.formats.reading import SpecLike, read_spec
from envkit.locks.checking import with_staleness
from envkit.shipping.portable.needs import Needs
from envkit.shipping.portable.tree import Tree, read_folder
from envkit.shipping.selecting import build_python, select_for
from envkit.shipping.wheels import gather_wheels

logger = logging.getLogger(__name__)

_NEED_ITS_PYTHON = ("with_packages", "base", "prebuilt", "smoke", "imports", "compile_bytecode", "seed_pip")
_PREFIX = "/opt/envkit-pack/prefix"  # what the files name: the same in every build, so that a layer keeps its id


@contextlib.contextmanager
def install_for(
    spec: SpecLike, target: Target, python: StrPath | None, fetch_python: bool, options: dict[str, Any]
) -> Iterator[tuple[Tree, Tree | None, Needs]]:
    """The environment's files, those of a fetched Python, and what a worker needs. The files last for the block."""
    for name in filter(options.get, _NEED_ITS_PYTHON):
        raise bad_input(name, f"that runs the environment's Python, and this machine is not {target}", "leave it out")
    reading: Any = {name: value for name, value in options.items() if name in SPEC_OPTIONS}
    loaded = with_staleness(read_spec(spec, **reading))
    log_findings(logger, loaded.findings)
    lock, selection, version = select_for(loaded, target, python, fetch_python)
    machine, store = selection.target, Store(options.get("store"), ())
    needs = Needs(machine.python_version, machine.system, version.patch is None)
    with contextlib.suppress(EnvkitError):  # a worker that has this machine's Python then has this machine's digest
        if not selection.conda:
            here = find_interpreter(machine.python)
            needs = needs._replace(python=here.version, path=str(here.base_executable))
    with contextlib.ExitStack() as held:
        with store.explaining(), using_caches():
            os.makedirs(store.own(), exist_ok=True)  # the system's folder for temporary files may be small
            scratch = Path(held.enter_context(temporary_folder(store.own())))
            folder, prefix = scratch / "env", scratch / ("env" if lock.conda else "python")
            if selection.conda:
                install_conda(selection.conda, str(prefix), loaded.indexes, elsewhere=(subdir_of(machine), _PREFIX))
            if lock.conda:
                (prefix / "conda-meta" / "state").write_text(json.dumps({"env_vars": dict(lock.variables_on(machine))}))
            builder = build_python(selection, loaded.indexes, scratch / "builder")
            wheels = gather_wheels(selection, machine, loaded.indexes, scratch, builder, editable=True)
            logger.info("Installing %s for %s", counted(len(wheels), "package"), machine)
            site = folder / "lib" / needs.command / "site-packages"
            _install(wheels, folder, site)
            for package in selection:
                if package.directory or package.vcs or package.archive:
                    record_origin([str(site)], package)
            tree, own = (
                read_folder(str(folder)),
                read_folder(str(prefix)) if selection.conda and not lock.conda else None,
            )
        for part in filter(None, (tree, own)):
            part.roots.insert(0, _PREFIX)
        yield tree, own, needs


def _install(wheels: Sequence[Package], folder: Path, site: Path) -> None:
    """In the order of their names: of two that ship one file the later wins, as in every environment of envkit's."""
    site.mkdir(parents=True, exist_ok=True)
    for package in wheels:
        (wheel,) = package.wheels or ()
        headers = folder / "include" / "site" / site.parent.name / package.name
        places = {"purelib": site, "platlib": site, "scripts": folder / "bin", "data": folder, "headers": headers}
        scheme = {name: str(place) for name, place in places.items()}
        destination = SchemeDictionaryDestination(scheme, f"{_PREFIX}/bin/python", "posix", overwrite_existing=True)
        try:
            with WheelFile.open(Path(wheel.path or "")) as source:
                install(source, destination, {"INSTALLER": b"envkit"})
        except (InstallerError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise failure("broken-package", package.name, f"{wheel.name} cannot be installed: {error}") from None
    for script in folder.glob("bin/*"):  # a wheel need not mark them as programs
        if script.is_file() and not script.is_symlink():
            script.chmod(0o755)
