"""Filling a folder with an environment, and making sure of it."""

import contextlib
import functools
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from packaging.pylock import Package

from envkit._model.errors import EnvkitError, failure
from envkit._model.indexes import IndexSettings
from envkit._model.releases import File
from envkit._model.text import counted
from envkit._store.entries import remove_tree
from envkit._store.inventory import Inventory, walk
from envkit._store.store import Draft
from envkit._uv.installer import Installer, UnexplainedError, site_packages
from envkit.environments.env import Env
from envkit.environments.foundations import Foundation
from envkit.environments.records import Audit, audit
from envkit.environments.request import Request
from envkit.environments.smoke import run_smoke

logger = logging.getLogger(__name__)

_MOST_LOOKUPS = 20


class Build:
    """One build of a list of packages that `Lock.select` gave. `cache` is a folder for uv, in place of its own."""

    def __init__(
        self,
        request: Request,
        foundation: Foundation,
        packages: Sequence[Package],
        settings: IndexSettings,
        draft: Draft,
        cache: str | None = None,
    ) -> None:
        self._foundation, self._packages, self._path = foundation, packages, draft.path
        self._installer = Installer(
            draft.path,
            settings,
            functools.partial(request.deadline.remaining, "installing"),
            draft.locks,
            request.install.hard_links,
            request.install.compile_bytecode,
            cache,
        )
        self._scaffold: set[str] = set()

    def run(self) -> Inventory:
        """Install, and return the files once they are what the wheels hold."""
        try:
            self._start_over(use_cache=True)
        except UnexplainedError:
            logger.warning("The install failed; trying again without uv's cache")
            self._start_over(use_cache=False)
            inventory, found = self._examine()
        else:
            inventory, found = self._examine()
            if found.faults and not self._as_published(found, inventory):
                self._fetch_again(found)
                inventory, found = self._examine()
        if found.faults:
            logger.warning("%s, and that is how it was published", _first_fault(found))
        if rivals := [package for package in self._packages if package.name in found.rivals]:
            self._settle(rivals)
            inventory = Inventory.take(self._path)
        return inventory

    def _start_over(self, *, use_cache: bool) -> None:
        remove_tree(self._path)
        self._foundation.lay(self._installer)
        self._scaffold = set(walk(self._path))
        if self._packages:
            logger.info("Installing %s", counted(len(self._packages), "package"))
            self._installer.install(self._packages, use_cache=use_cache)

    def _examine(self) -> tuple[Inventory, Audit]:
        logger.info("Checking every installed file")
        inventory = Inventory.take(self._path)
        names = {package.name for package in self._packages}
        return inventory, audit(self._path, site_packages(self._path), inventory, self._scaffold, names)

    def _as_published(self, found: Audit, inventory: Inventory) -> bool:
        """Whether the odd files are the wheels' own. Some of torch's RECORDs are wrong, and its wheels are huge."""
        from envkit._index.http import Client
        from envkit._index.metadata import member_hashes

        hashes, unconfirmed = inventory.file_hashes(), set(found.faults)
        if len(unconfirmed) > _MOST_LOOKUPS:
            return False
        with contextlib.closing(Client(self._installer.settings)) as client, contextlib.suppress(EnvkitError):
            for package in self._packages:
                own = (path for path in unconfirmed if package.name in found.owners.get(path, ()))
                members = {path.partition("site-packages/")[2]: path for path in own}
                for wheel in (package.wheels or ()) if members else ():
                    file = File(wheel.filename, Path(wheel.path).as_uri() if wheel.path else wheel.url or "")
                    published = member_hashes(client, file, members).items()
                    unconfirmed -= {members[name] for name, digest in published if digest == hashes.get(members[name])}
        return not unconfirmed

    def _fetch_again(self, found: Audit) -> None:
        logger.warning("%s; installing again without uv's cache, which may be damaged", _first_fault(found))
        owners = {owner for path in found.faults for owner in found.owners.get(path, ["unknown owner"])}
        suspects = [package for package in self._packages if package.name in owners]
        if len(suspects) == len(owners):
            self._installer.install(suspects, again=True, use_cache=False)
        else:
            self._start_over(use_cache=False)

    def _settle(self, rivals: Sequence[Package]) -> None:
        """uv installs in parallel, so chance would decide whose copy of a shared file stays, on each machine anew."""
        names = ", ".join(package.name for package in rivals)
        logger.warning("%s ship different files under one name; the last in that list wins", names)
        for package in rivals:
            self._installer.install([package], again=True)


def smoke_test(request: Request, draft: Draft, inventory: Inventory) -> None:
    """Run the smoke commands in a new environment, and leave it as `inventory` has it."""
    if not request.smoke:
        return
    run_smoke(Env(draft.path, "built"), request.smoke, request.deadline, draft.notes, [draft.lease])
    for changed, how in inventory.changes(draft.path):
        if how != "added":
            message = f"a smoke command {how} {changed}, and an environment in the store must stay as it was installed"
            raise failure("smoke-failed", changed, message)
        remove_tree(os.path.join(draft.path, changed))


def _first_fault(found: Audit) -> str:
    path, fault = min(found.faults.items())
    return f"{path} {fault}"
