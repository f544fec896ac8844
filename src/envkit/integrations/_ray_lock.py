"""What a Ray cluster's environment is made from: the spec with the cluster's Ray, and one lock for all platforms."""

import dataclasses
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from envkit._model.errors import failure
from envkit._model.indexes import IndexSettings
from envkit._model.options import SpecOptions
from envkit._model.report import log_findings
from envkit._model.spec import Requirement
from envkit._model.target import PythonVersion, Target
from envkit._store.store import Store
from envkit.environments.pins import PinMemory, Pins
from envkit.environments.plan import local_input
from envkit.formats.settings import as_strings
from envkit.formats.spec import Spec
from envkit.locks import Lock

logger = logging.getLogger(__name__)


def with_ray(spec: Spec, targets: Sequence[Target], ray_version: str) -> tuple[Spec, bool]:
    """The spec with the cluster's Ray among its requirements; and whether it is a lock that needs Ray on top."""
    for target in targets:
        found = target.python_version
        asked = PythonVersion.parse(spec.python) if spec.python else found
        if not (asked and asked.admits(found)):
            message = f"the spec asks for Python {spec.python}, and Ray's workers must have the cluster's {found}"
            raise failure("python-version", str(spec.python), message, "start the cluster with that Python")
    if spec.lock:
        return spec, not all(_holds_ray(spec, spec.lock, target, ray_version) for target in targets)
    ray = Requirement("ray", SpecifierSet(f"=={ray_version}"), origin="the cluster's own Ray")
    if any(named.name == "ray" and named.hashes for named in spec.requirements):  # a second line would need hashes
        return dataclasses.replace(spec, constraints=(*spec.constraints, ray)), False
    return dataclasses.replace(spec, requirements=(*spec.requirements, ray)), False


def _holds_ray(spec: Spec, lock: Lock, target: Target, ray_version: str) -> bool:
    selection = lock.select(target, extras=spec.extras, groups=spec.groups)
    found = [one.version for one in [*selection, *selection.conda] if one.name in ("ray", "ray-core")]
    for version in filter(None, found):
        if str(version) != ray_version:
            message = f"the lock has Ray {version}, and the cluster runs {ray_version}"
            raise failure("package-version", "ray", message, f"ask for ray=={ray_version}, and lock again")
    return bool(found)


def options_for_nodes(options: SpecOptions, indexes: IndexSettings) -> dict[str, Any]:
    """The caller's options as a node must get them, since it works in another folder and a lock holds no logins."""
    links = [link if "://" in link else os.path.abspath(link) for link in as_strings(options.get("find_links"))]
    absolute = {"find_links": links, "cert": indexes.cert, "index_url": indexes.index_url}
    given = {name: absolute.get(name, value) for name, value in options.items() if value}
    if files := as_strings(options.get("build_constraints")):  # which a lock that is made here records
        given["build_constraints"] = [*map(os.path.abspath, files)] if indexes.for_builds else []
    logins = [url for url in indexes.urls_with_credentials() if url.startswith("http")]
    return given | ({"extra_index_url": [*indexes.extra_index_urls, *logins]} if logins else {})


def cluster_lock(spec: Spec, targets: Sequence[Target], store: Store, refresh: bool) -> Lock:
    """As with `ensure_env`, unpinned requirements stay put until a refresh."""
    memory = PinMemory(store, spec, targets[0])
    remembered = None if refresh else memory.exact()
    if remembered and _still_serves(remembered, targets):
        return remembered.lock
    from envkit.locks.resolving import lock_spec

    nearest = None if refresh else memory.nearest()
    lock = lock_spec(spec, targets, nearest and nearest.lock, build_python=Path(sys.executable))
    log_findings(logger, lock.report.findings)
    memory.keep(Pins(lock, [*filter(None, map(local_input, lock.select(targets[0])))]))
    return lock


def _still_serves(pins: Pins, targets: Sequence[Target]) -> bool:
    made_for = {(target.python, target.platform) for target in pins.lock.targets}
    unchanged = all(item.again().digest == item.digest for item in pins.local)
    return unchanged and all((target.python, target.platform) in made_for for target in targets)
