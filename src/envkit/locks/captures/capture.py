"""`capture`: a working environment as a lock that another machine can install."""

import dataclasses
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.pylock import Package, Pylock
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envkit._index.fetch import fetch_include
from envkit._index.order import default_index
from envkit._interpreters import find_interpreter
from envkit._model.files import StrPath
from envkit._model.options import SpecOptions
from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit._model.text import counted, join_some, join_words
from envkit._solver.catalog import Catalog
from envkit.fingerprints import Fingerprint
from envkit.fingerprints.flaws import added_strays
from envkit.fingerprints.probing import take_fingerprint
from envkit.formats.loading import site_spec
from envkit.locks import markers
from envkit.locks.captures.origins import Installed, Tracer, not_reproducible
from envkit.locks.lock import Lock
from envkit.locks.table import FORMAT

if TYPE_CHECKING:
    from typing_extensions import Unpack

logger = logging.getLogger(__name__)


def capture(python: StrPath | None = None, **options: "Unpack[SpecOptions]") -> Lock:
    """Lock the very files that are installed for an interpreter or environment (default: this one).

    A conda environment gives a conda lock. The lock's `report` lists what cannot be reproduced. The indexes are pip's,
    or those in `options`.
    """
    site = site_spec(fetch=fetch_include, **options).indexes
    settings = dataclasses.replace(site, require_hashes=False, no_binary=frozenset())
    interpreter = find_interpreter(python)
    logger.info("Reading the packages of %s", interpreter.executable)
    # This process's PYTHONPATH belongs to envkit's own Python, and not to another one that was named.
    environ = None if python is None else {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    fingerprint = take_fingerprint(interpreter.executable, environ=environ)
    installed = [
        Installed(name, facts, is_seed=name not in fingerprint.identity["packages"])
        for name, facts in sorted(fingerprint.context["packages"].items())
        if not facts["conda"]
    ]
    logger.info("Looking up %s", counted(len(installed), "package"))
    with Catalog(settings) as catalog:
        tracer = Tracer(catalog, interpreter.target)
        packages = tracer.entries(installed)
    findings = [*tracer.findings, *_beyond_packages(fingerprint, installed)]
    lock = Lock(_pylock(packages, interpreter.target, tracer.left_out), Path.cwd(), Report(findings))
    if fingerprint.context["conda"]:
        from envkit.locks.captures.conda import with_conda

        return with_conda(lock, fingerprint.context["conda"], interpreter)
    return lock


def _pylock(packages: list[Package], target: Target, left_out: list[str]) -> Pylock:
    wheels = [wheel for package in packages for wheel in package.wheels or ()]
    table: dict[str, Any] = {
        "format": FORMAT,
        "requirements": [f"{one.name}=={one.version}" if one.version else one.name for one in packages],
        "targets": [{"python": target.python, "platform": target.platform}],
        # Locking again must not look for a private package on the public index alone.
        "extra-index-url": sorted({one.index for one in packages if one.index} - {default_index()}),
        "find-links": sorted({os.path.dirname(wheel.path) for wheel in wheels if wheel.path}),
        "left-out": sorted(left_out),
    }
    return Pylock(
        lock_version=Version("1.0"),
        environments=markers.environments([target]),
        requires_python=SpecifierSet(f"==3.{target.python_version.minor}.*"),
        created_by="envkit",
        packages=packages,
        tool={"envkit": {key: value for key, value in table.items() if value or key == "requirements"}},
    )


def _beyond_packages(fingerprint: Fingerprint, installed: list[Installed]) -> Iterator[Finding]:
    """What shapes the environment, and no lock of wheels can hold."""
    identity = fingerprint.identity
    for package in installed:
        if package.facts["altered"] and not package.is_seed and not package.facts["editable"]:
            message = f"{package} was changed after it was installed: {join_some(package.facts['altered'])}"
            yield not_reproducible(
                package.name, message, "make the change in a fork, or set it from outside the package"
            )
    if strays := added_strays(fingerprint):
        message = f"files that belong to no package are importable: {join_some(strays)}"
        yield not_reproducible("stray files", message, "remove them, or install them as a package")
    for name, module in identity["shadows"].items():
        yield not_reproducible(name, f"{name} is hidden by another {module} on the import path", "remove that one")
    for name, versions in identity["duplicates"].items():
        message = f"{name} is installed more than once ({join_words(versions)}); the lock holds the one found first"
        yield not_reproducible(name, message, f"uninstall {name} until none is left, and install it again")
    for name, package in fingerprint.context["conda"].items():
        if package["altered"]:
            message = f"conda's {name} was changed after it was installed: {join_some(package['altered'])}"
            yield not_reproducible(name, message, "reinstall it, or make the change from outside the package")
