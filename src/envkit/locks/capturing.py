"""`capture`: a working environment as a lock that another machine can install."""

import base64
import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.pylock import Package, Pylock
from packaging.specifiers import SpecifierSet

from envkit._index.downloads import Client
from envkit._index.metadata import member_hashes
from envkit._interpreters import find_interpreter
from envkit._model import caller
from envkit._model.conda import ARCHIVE_NAME, CondaPackage, dependency_table, subdir_of
from envkit._model.errors import EnvkitError, failure
from envkit._model.files import StrPath
from envkit._model.indexes import IndexSettings, default_index
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.releases import File
from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit._model.text import counted, join_some, join_words
from envkit._model.urls import is_address, url_filename
from envkit._probe import HASH_LENGTH
from envkit._solver.catalog import Catalog
from envkit._uv.installer import wheel_name
from envkit.fingerprints import Fingerprint
from envkit.fingerprints.identity import added_strays, is_metadata
from envkit.fingerprints.probing import take_fingerprint
from envkit.formats.detection import Format, sniff
from envkit.formats.lock import Lock
from envkit.formats.pylock import new_pylock
from envkit.formats.reading import site_spec
from envkit.locks import markers
from envkit.locks.origins import Installed, Tracer, not_reproducible

logger = logging.getLogger(__name__)

_MOST_LOOKUPS = 20


def capture(python: StrPath | Fingerprint | None = None, **options: Unpack[SpecOptions]) -> Lock:
    """Lock the very files that are installed in an environment. A conda environment gives a conda lock.

    Args:
        python: An interpreter, a version or an environment's folder (default: this one); or a fingerprint, or its file.
        **options: The indexes to look for the files in, beside pip's.

    Returns:
        The lock. Its `report` lists what cannot be reproduced.

    Raises:
        EnvkitError: The environment cannot be read, or an index does not answer.

    Example:
        >>> capture(".venv").write("pylock.toml")
    """
    settings = dataclasses.replace(site_spec(**options).indexes, require_hashes=False, no_binary=frozenset())
    fingerprint = _fingerprint_of(python)
    target = dataclasses.replace(fingerprint.target, pip=None, cuda_driver=None, gpu=None)
    installed = [
        Installed(name, facts, is_seed=name not in fingerprint.identity["packages"])
        for name, facts in sorted(fingerprint.context["packages"].items())
        if not facts["conda"]
    ]
    logger.info("Looking up %s", counted(len(installed), "package"))
    with Catalog(settings) as catalog:
        tracer = Tracer(catalog, target)
        packages = tracer.entries(installed)
    edits = _edited_packages(fingerprint, installed, packages, settings)
    findings = [*tracer.findings, *edits, *_beyond_packages(fingerprint)]
    lock = Lock(
        _pylock(packages, target, tracer.left_out, _build_table(packages, installed)),
        Path(caller.cwd()),
        Report(findings),
    )
    return _with_conda(lock, fingerprint.context["conda"], target) if fingerprint.context["conda"] else lock


def _fingerprint_of(python: StrPath | Fingerprint | None) -> Fingerprint:
    if isinstance(python, Fingerprint):
        return python
    if is_address(python):
        return Fingerprint.read(str(python))
    if isinstance(python, str | os.PathLike) and sniff(path := caller.expanduser(python)) is Format.FINGERPRINT:
        return Fingerprint.read(path)
    interpreter = find_interpreter(python)
    logger.info("Reading the packages of %s", interpreter.executable)
    # This process's PYTHONPATH belongs to envkit's own Python, and not to another one that was named.
    environ = (
        None if python is None else {k: v for k, v in caller.environ().items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    )
    return take_fingerprint(interpreter.executable, environ=environ)


def _pylock(packages: list[Package], target: Target, left_out: list[str], build: Mapping[str, Any]) -> Pylock:
    wheels = [wheel for package in packages for wheel in package.wheels or ()]
    table: dict[str, Any] = {
        "requirements": [f"{one.name}=={one.version}" if one.version else one.name for one in packages],
        "targets": [{"python": target.python, "platform": target.platform}],
        # Locking again must not look for a private package on the public index alone.
        "extra-index-url": sorted({one.index for one in packages if one.index} - {default_index()}),
        "find-links": sorted({os.path.dirname(wheel.path) for wheel in wheels if wheel.path}),
        "left-out": sorted(left_out),
        "build": build,
    }
    python = SpecifierSet(f"==3.{target.python_version.minor}.*")
    return new_pylock(packages, table, environments=markers.environments([target]), requires_python=python)


def _build_table(packages: list[Package], installed: list[Installed]) -> dict[str, Any]:
    """An environment does not tell how its packages were built. Code compiled beside torch is meant for that torch."""
    sources = {package.name for package in packages if not wheel_name(package)}
    compiled = {one.name for one in installed if any(not tag.endswith("-any") for tag in one.facts["tags"])}
    against = sources & compiled - {"torch"} if any(package.name == "torch" for package in packages) else set()
    table = {"no-build-isolation-package": sorted(against), "isolation-optional": sorted(sources - against)}
    return {key: names for key, names in table.items() if names}


def _with_conda(wheels: Lock, records: Mapping[str, Mapping[str, Any]], target: Target) -> Lock:
    """`wheels` is the capture of what pip installed, and `records` are the fingerprint's of conda's packages."""
    from envkit.formats.conda_lock import conda_lock

    packages, findings, left_out = [], [*wheels.report.findings], [*wheels.table.get("left-out", ())]
    for name, record in sorted(records.items()):
        depends = dependency_table(record["depends"])
        package = CondaPackage(name, record["version"], record["url"], record["sha256"], record["md5"], depends)
        if ARCHIVE_NAME.fullmatch(url_filename(package.url)) and (package.sha256 or package.md5):
            packages.append(package)
            if package.url.startswith("file:"):
                findings.append(not_reproducible(name, f"{package} came from a file on this machine: {package.url}"))
            continue
        message = f"conda's {name} {package.version} has no address or no hash on record"
        if name == "python":
            raise failure("not-reproducible", name, message, "install it again from a channel")
        left_out.append(f"{name}={package.version}")
        findings.append(not_reproducible(name, f"{message}, and is left out", "install it again from a channel"))
    subdir = subdir_of(target)
    table = {"targets": wheels.table["targets"], "left-out": left_out}
    table |= {"build": wheels.table["build"]} if "build" in wheels.table else {}
    channels = dict.fromkeys(package.url.rsplit("/", 2)[0] for package in packages)
    lock = conda_lock({subdir: packages}, {subdir: wheels.select(target)}, channels, table)
    return dataclasses.replace(lock, report=Report(findings))


def _edited_packages(
    fingerprint: Fingerprint, installed: list[Installed], locked: list[Package], settings: IndexSettings
) -> Iterator[Finding]:
    """A file that differs from RECORD was not edited if the wheel itself holds it so."""
    wheels = {str(package.name): package.wheels[0] for package in locked if package.wheels}
    for package in installed:
        if not package.facts["altered"] or package.is_seed or package.facts["editable"]:
            continue
        published: Mapping[str, str] = {}
        members = [file for file in package.facts["altered"] if not file.startswith("../")][:_MOST_LOOKUPS]
        if wheel := wheels.get(package.name):
            file = File(wheel.filename, Path(wheel.path).absolute().as_uri() if wheel.path else wheel.url or "")
            with contextlib.closing(Client(settings)) as client, contextlib.suppress(EnvkitError):
                published = member_hashes(client, file, members)
        found = fingerprint.identity["packages"][package.name]["files"]
        if edited := [
            name
            for name in package.facts["altered"]
            if not (_is_hash_of(found.get(name), published[name]) if name in published else is_metadata(name))
        ]:
            message = f"{package} was changed after it was installed: {join_some(edited)}"
            fix = "make the change in a fork, or set it from outside the package"
            yield not_reproducible(package.name, message, fix)


def _is_hash_of(recorded: str | None, sha256: str) -> bool:
    return recorded == base64.urlsafe_b64encode(bytes.fromhex(sha256)).decode()[:HASH_LENGTH]


def _beyond_packages(fingerprint: Fingerprint) -> Iterator[Finding]:
    """What shapes the environment, and no lock of wheels can hold."""
    identity = fingerprint.identity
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
