"""What all of a Ray cluster's nodes build from: one lock, and the way to its files."""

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


def cluster_lock(spec: Spec, targets: Sequence[Target], ray_version: str, *, store: Store, refresh: bool) -> Lock:
    """The spec if it is a lock, or else the spec resolved for `targets`; either way with the cluster's Ray."""
    for target in targets:
        found = target.python_version
        if spec.python and PythonVersion.parse(spec.python) not in (found, found._replace(patch=None)):
            message = f"the spec asks for Python {spec.python}, and Ray's workers must have the cluster's {found}"
            raise failure("python-version", spec.python, message, "start the cluster with that Python")
    if (lock := spec.lock) is None:
        ray = Requirement("ray", SpecifierSet(f"=={ray_version}"), origin="the cluster's own Ray")
        if any(named.name == "ray" and named.hashes for named in spec.requirements):  # a second line would need hashes
            spec = dataclasses.replace(spec, constraints=(*spec.constraints, ray))
        else:
            spec = dataclasses.replace(spec, requirements=(*spec.requirements, ray))
        return _resolved(spec, targets, store, refresh)
    for target in targets:
        packages = lock.select(target, extras=spec.extras, groups=spec.groups)
        locked = next((package for package in packages if package.name == "ray"), None)
        fix = f"add ray=={ray_version} to the requirements, and lock again"
        if locked is None:
            raise failure("package-missing", "ray", "the lock has no Ray, which every worker needs", fix)
        if locked.version and str(locked.version) != ray_version:
            message = f"the lock has Ray {locked.version}, and the cluster runs {ray_version}"
            raise failure("package-version", "ray", message, fix)
    return lock


def options_for_nodes(options: SpecOptions, indexes: IndexSettings) -> dict[str, Any]:
    """The caller's options as a node must get them, since it works in another folder and a lock holds no logins."""
    links = [link if "://" in link else os.path.abspath(link) for link in as_strings(options.get("find_links"))]
    absolute = {"find_links": links, "cert": indexes.cert, "index_url": indexes.index_url}
    given = {name: absolute.get(name, value) for name, value in options.items() if value}
    if files := as_strings(options.get("build_constraints")):  # which a lock that is made here records
        given["build_constraints"] = [*map(os.path.abspath, files)] if indexes.for_builds else []
    logins = [url for url in indexes.urls_with_credentials() if url.startswith("http")]
    return given | ({"extra_index_url": [*indexes.extra_index_urls, *logins]} if logins else {})


def _resolved(spec: Spec, targets: Sequence[Target], store: Store, refresh: bool) -> Lock:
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
