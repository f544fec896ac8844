"""Putting an environment into the store in layers: its packages, what is added to them, and local projects on top."""

import dataclasses
import functools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.pylock import Package, PackageDirectory
from packaging.utils import canonicalize_name

from envkit._interpreters import Interpreter, find_interpreter, local_target
from envkit._layer.backend import Layer
from envkit._model.errors import failure
from envkit._model.layout import python_in
from envkit._model.report import Report, log_findings
from envkit._model.target import Target
from envkit._model.temporary import remove_tree
from envkit._store.entries import Entry
from envkit._store.inventory import Inventory
from envkit._store.store import Draft
from envkit._store.writable import is_writable
from envkit._uv.builds.backend import MissingModuleError
from envkit._uv.installer import site_packages
from envkit.compatibility.packages import incompatibilities, locked_packages
from envkit.environments.bases import Ground
from envkit.environments.building import build
from envkit.environments.env import Env
from envkit.environments.inputs import Input
from envkit.environments.installed import Installed
from envkit.environments.plan import Plan
from envkit.environments.request import Request
from envkit.environments.smoke import run_smoke
from envkit.environments.variants import obtain_variant
from envkit.formats.spec import Spec

logger = logging.getLogger(__name__)

_GPU_PACKAGES = ("torch", "nvidia-", "cuda-", "cupy", "jax-cuda", "jaxlib", "tensorflow", "onnxruntime-gpu")


class ProjectChangedError(Exception):
    """A local project is no longer what the pins or the key were worked out from."""


class Stack:
    """The layers of one request, from the bottom up. Call `add` for each plan, and then `finish`.

    The lowest is the very environment that its packages would give alone, so specs with the same pins share it.
    `needs` are the entries that it stands on. Unless it is `for_reuse`, no later call finds its projects' layer.
    """

    def __init__(
        self,
        request: Request,
        spec: Spec,
        python: Interpreter | Target,
        base: Ground | None,
        needs: Sequence[Entry],
        for_reuse: bool,
    ) -> None:
        self._request, self._python, self._base, self._needs, self._for_reuse = request, python, base, needs, for_reuse
        self._named = str(spec.path or " ".join(map(str, spec.requirements)))[:500]
        self._ready_lock = spec.lock
        self._top: Entry | None = None
        self._ground: Ground | None = None
        self._plans: list[Plan] = []
        self.projects: list[Package] = []  # held back for the top layer
        self._local: list[Input] = []

    def close(self) -> None:
        if self._top:
            self._top.close()

    @property
    def has_sources(self) -> bool:
        return any(plan.sources() for plan in self._plans)

    @functools.cached_property
    def interpreter(self) -> Interpreter:
        """The Python under every layer. A conda spec's is there only once a plan has been added."""
        if isinstance(self._python, Interpreter):
            return self._python
        assert self._top
        return find_interpreter(python_in(self._top.layers[-1].path))

    def ground(self) -> Ground | None:
        """What the next layer would stand on; None for the lowest, unless there is a base."""
        if self._top is None:
            return self._base
        if self._ground and self._ground.layer.below == self._top.path:
            return self._ground  # which has read the packages' metadata already
        top, base, target = self._top, self._base and self._base.layer.base, self._plans[0].backend.target
        python, contents = str(self.interpreter.base_executable), top.details.get("packages", ())
        layers = top.layers if os.name == "nt" else [top]  # elsewhere, links show the lower ones in it
        folders = [*(site for one in layers for site in site_packages(one.path)), *(base.folders if base else ())]
        layer = Layer(target, python, top.key, contents, top.path, base)
        self._ground = Ground(layer, Installed([*map(Path, folders)], target), self._named)
        return self._ground

    def add(self, plan: Plan, local: Sequence[Input], *, last: bool) -> None:
        """Find or build a layer with what `plan` has beyond the ground. Its local projects wait for `finish`."""
        if ground := self.ground():
            plan = dataclasses.replace(plan, backend=ground.layer, packages=[*self._beyond(plan.packages, ground)])
        self._plans.append(plan)
        rest = [package for package in plan.packages if not package.directory]
        projects = [package for package in plan.packages if package.directory]
        if self._top is None and projects:
            if not _can_part(plan, rest, projects):
                self._obtain(plan, local, last=last)
                return
            # The first release stored a project with its dependencies.
            self._top = self._request.store.find(plan.key(local), self._request.verify)
            if self._top:
                return
        if self._top is None or rest:
            try:
                self._obtain(
                    dataclasses.replace(plan, packages=rest), (), last=last and not (self.projects or projects)
                )
            except MissingModuleError:  # something is built against one of the projects
                if not projects:
                    raise
                self._obtain(plan, local, last=False)
                return
        self.projects += projects
        self._local += local

    def finish(self) -> Entry:
        """Put the local projects on top, and hand over the top layer with the leases of them all."""
        if self.projects:
            ground = self.ground()
            assert ground
            packages = sorted(self.projects, key=lambda package: package.name)
            plan = dataclasses.replace(self._plans[-1], backend=ground.layer, packages=packages, bundle=None)
            self._obtain(plan, list(dict.fromkeys(self._local)), last=True)
        assert self._top
        top, self._top = self._top, None
        return top

    def _beyond(self, packages: Sequence[Package], ground: Ground) -> Iterator[Package]:
        """The packages that are not there yet. One that is there in another form is a `conflict`."""
        present, clashes = ground.present, []
        held_back = {project.name: project.directory for project in self.projects}
        for package in packages:
            if package.name in held_back:
                if _folder(package.directory) != _folder(held_back[package.name]):
                    message = f"--with gives another source for {package.name}, which is a project of the spec's"
                    raise failure("conflict", package.name, message, "leave it out of --with")
                continue
            wanted = ground.installed.unserved(package)
            if wanted and package.name in present.versions and package.name not in present.replaceable:
                fix = f"take {package.name} out of the spec" if wanted.url else "name the requirements, not their lock"
                clashes.append(present.clash(package.name, wanted.located, fix))
            elif wanted:
                yield package
        Report(clashes).raise_for_errors()

    def _obtain(self, plan: Plan, local: Sequence[Input], *, last: bool) -> None:
        request, below = self._request, self._top

        def build_and_test(draft: Draft) -> Inventory:
            _warn_about_gpu(plan)
            if self._ready_lock and len(self._plans) == 1:  # whatever is resolved has had its warnings
                _warn_about_pins(plan, self._ready_lock.name)
            request.deadline.begin("installing")
            inventory = build(plan, draft.path, draft.locks)
            for item in local if self._for_reuse else ():  # a file that was put back counts: the build may have seen it
                if item.kind != "package" and item.again() != item:
                    raise ProjectChangedError(item.path)
            if last and request.smoke:
                _smoke_test(request, draft, inventory, below.layers if below else ())
            return inventory

        details = {"python": plan.backend.target.python, "spec": self._named, "packages": plan.contents()}
        key = plan.key(local) if self._for_reuse or not local else os.urandom(12).hex()
        obtain = functools.partial(obtain_variant, request) if plan.sources() else request.obtain
        self._top = obtain(key, build_and_test, details, [below] if below else self._needs)
        if below:
            self._top.built |= below.built
            below.close()  # the new top holds a lease of its own


def _folder(directory: PackageDirectory | None) -> Path | None:
    return Path(directory.path, directory.subdirectory or "").resolve() if directory else None


def _can_part(plan: Plan, rest: Sequence[Package], projects: Sequence[Package]) -> bool:
    """Whether the projects get a layer of their own. One that takes the place of a conda package cannot."""
    if os.name == "nt":  # with no links, the commands below would not see them
        return False
    under = {canonicalize_name(re.split("[ =]", name)[0]) for name in plan.backend.packages()}
    return bool(rest or under) and under.isdisjoint(project.name for project in projects)


def _smoke_test(request: Request, draft: Draft, inventory: Inventory, below: Sequence[Entry]) -> None:
    """Run the smoke commands in a new environment, and leave each of its layers as it was installed."""
    locks = [draft.lease, *(below[0].leases if below else ())]
    try:
        env = Env(draft.path, "built", notes=below[-1].notes if below else draft.notes)
        run_smoke(env, request.smoke, request.deadline, draft.notes, locks, request)
    finally:
        changes = [(draft.path, *change) for change in inventory.changes(draft.path)]
        changes += [(entry.path, *change) for entry in below for change in entry.changes()]
        for folder, path, _ in (change for change in changes if change[2] == "added"):
            remove_tree(os.path.join(folder, path))
    for _, path, how in (change for change in changes if change[2] != "added"):
        if is_writable(request.store.writable, path):
            continue
        message = f"a smoke command {how} {path}, and an environment in the store must stay as it was installed"
        raise failure("smoke-failed", path, message, f"if it is meant to, allow that with --writable {path}")


def _warn_about_pins(plan: Plan, lock: str) -> None:
    packages, target = locked_packages(plan.packages), plan.backend.target
    if incompatibilities(packages, target):
        from envkit.diagnosis.warnings import locked_warnings  # brings the solver, which a sound lock does without

        log_findings(logger, locked_warnings(packages, target, lock))


def _warn_about_gpu(plan: Plan) -> None:
    if any(package.name.startswith(_GPU_PACKAGES) for package in plan.packages):
        from envkit.diagnosis.gpu import judge_gpu

        versions = {str(package.name): package.version for package in plan.packages if package.version}
        log_findings(logger, judge_gpu(versions, local_target(plan.backend.target.python)))
