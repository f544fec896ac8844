"""Building a plan into a folder, and verifying every file. Nothing here knows of the store."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.pylock import Package

from envkit._model import caller
from envkit._model.errors import EnvkitError
from envkit._model.events import PackageEvent, PhaseEvent, tell
from envkit._model.releases import File
from envkit._model.temporary import remove_tree
from envkit._model.text import counted
from envkit._store.detaching import is_quicker_than_copying
from envkit._store.inventory import Inventory, walk
from envkit._uv.installer import Installer, UnexplainedError, site_packages
from envkit.environments.plan import Plan
from envkit.environments.records import Audit, audit
from envkit.formats.packages import with_paths

logger = logging.getLogger(__name__)

_MOST_LOOKUPS = 20


def build(plan: Plan, folder: str, locks: Sequence[int] = ()) -> Inventory:
    """Make `folder` the environment of `plan`, and return its files once they are what the wheels hold.

    Whatever is at `folder` is replaced. After an error it may be half made, and is the caller's to remove.
    """
    if not plan.contents():
        logger.warning("The spec names no package for this Python, so the environment is empty")
    tell(PhaseEvent("install"))
    for package in plan.packages:
        tell(PackageEvent(package.name, str(package.version) if package.version else None, "planned"))
    with _at_hand(plan, folder) as (packages, cache):
        options, detach = plan.options, _links_first(plan, folder)
        links = options.hard_links or detach
        uv = Installer(folder, plan.settings, locks, links, options.compile_bytecode, cache)

        def install(*, use_cache: bool) -> set[str]:
            """Start from nothing. Returns the paths that are the back end's own."""
            remove_tree(folder)
            plan.backend.create(folder, plan.settings, options, locks)
            scaffold = set(walk(folder))
            if packages:
                logger.info("Installing %s", counted(len(packages), "package"))
                uv.install(packages, use_cache=use_cache)
            return scaffold

        try:
            scaffold, cached = install(use_cache=True), True
        except UnexplainedError:
            logger.warning("The install failed; trying again without uv's cache")
            scaffold, cached = install(use_cache=False), False
        inventory, found = _verify(folder, packages, scaffold, detach)

        if cached and found.faults and not _as_published(plan, packages, found, inventory):
            logger.warning("%s; installing again without uv's cache, which may be damaged", _first_fault(found))
            if suspects := _owners_of_faults(packages, found):
                uv.install(suspects, again=True, use_cache=False)
            else:
                scaffold = install(use_cache=False)
            inventory, found = _verify(folder, packages, scaffold, detach)
        if found.faults:
            logger.warning("%s, and that is how it was published", _first_fault(found))

        # uv installs in parallel, so chance would decide whose copy of a shared file stays, on each machine anew.
        if rivals := [package for package in packages if package.name in found.rivals]:
            names = ", ".join(package.name for package in rivals)
            logger.warning("%s ship different files under one name; the last in that list wins", names)
            for package in rivals:
                uv.install([package], again=True)
            inventory = Inventory.take(folder, detach=detach)
    return inventory.again(folder) if plan.backend.finish(folder, options) else inventory


def _links_first(plan: Plan, folder: str) -> bool:
    """Whether uv links the files, and the check makes the copies. Nothing may run there while they are the cache's."""
    if plan.options.hard_links or plan.options.compile_bytecode or plan.sources():
        return False
    parent = os.path.dirname(caller.abspath(folder))
    return os.path.isdir(parent) and is_quicker_than_copying(parent)


@contextlib.contextmanager
def _at_hand(plan: Plan, folder: str) -> Iterator[tuple[Sequence[Package], str | None]]:
    """A bundle's wheels, unpacked, and a cache that goes with them: uv's own could never use them again."""
    if plan.bundle is None:
        yield plan.packages, None
        return
    with plan.bundle.unpacked("wheels", beside=folder) as wheels:
        yield (
            [with_paths(one, lambda path: str(wheels / Path(path).name)) for one in plan.packages],
            str(wheels / ".uv"),
        )


def _verify(folder: str, packages: Sequence[Package], scaffold: set[str], detach: bool) -> tuple[Inventory, Audit]:
    logger.info("Checking every installed file")
    tell(PhaseEvent("verify"))
    inventory, names = Inventory.take(folder, detach=detach), {package.name for package in packages}
    return inventory, audit(folder, site_packages(folder), inventory, scaffold, names)


def _owners_of_faults(packages: Sequence[Package], found: Audit) -> list[Package]:
    """Empty if a faulty file belongs to none of them."""
    owners = {owner for path in found.faults for owner in found.owners.get(path, ["unknown owner"])}
    suspects = [package for package in packages if package.name in owners]
    return suspects if len(suspects) == len(owners) else []


def _as_published(plan: Plan, packages: Sequence[Package], found: Audit, inventory: Inventory) -> bool:
    """Whether the odd files are the wheels' own. Some of torch's RECORDs are wrong, and its wheels are huge."""
    from envkit._index.downloads import Client
    from envkit._index.metadata import member_hashes

    hashes, unconfirmed = inventory.file_hashes(), set(found.faults)
    if len(unconfirmed) > _MOST_LOOKUPS:
        return False
    with contextlib.closing(Client(plan.settings)) as client, contextlib.suppress(EnvkitError):
        for package in packages:
            own = (path for path in unconfirmed if package.name in found.owners.get(path, ()))
            members = {path.partition("site-packages/")[2]: path for path in own}
            for wheel in (package.wheels or ()) if members else ():
                file = File(wheel.filename, Path(wheel.path).as_uri() if wheel.path else wheel.url or "")
                published = member_hashes(client, file, members).items()
                unconfirmed -= {members[name] for name, digest in published if digest == hashes.get(members[name])}
    return not unconfirmed


def _first_fault(found: Audit) -> str:
    path, fault = min(found.faults.items())
    return f"{path} {fault}"
