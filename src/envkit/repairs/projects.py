"""A project's own code, whose metadata may say what its files do not list, or repeat what they do."""

import dataclasses
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from envkit._model.errors import EnvkitError
from envkit._model.files import read_text
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._solver.catalog import Catalog
from envkit.formats.detection import LARGEST_TEXT
from envkit.formats.folder import SETUP_FILES
from envkit.formats.spec import Spec
from envkit.repairs.drafts import Draft
from envkit.repairs.solving import is_part_of, project_address


def own_projects(spec: Spec) -> list[Requirement]:
    return [line for line in spec.requirements if is_part_of(project_address(spec), line)]


def with_computed_lines(spec: Spec, target: Target, catalog: Catalog) -> Spec:
    """Add what a setup.py requires, as lines that can be changed but not edited."""
    folder = spec.folder or (spec.path.parent if spec.path else None)
    setups = [path for name in SETUP_FILES if folder and (path := folder / name).is_file()]
    if not setups or not own_projects(spec):
        return spec
    spelt_out = canonicalize_name("".join(read_text(path, limit=LARGEST_TEXT) for path in setups))
    listed = {line.name for line in spec.requirements}
    needs = (need for need in _needs(spec, target, catalog) if need.name not in listed or need.name in spelt_out)
    lines = (dataclasses.replace(need, marker=None, origin=setups[0].name, parent=None) for need in needs)
    return dataclasses.replace(spec, requirements=(*spec.requirements, *lines))


def _needs(spec: Spec, target: Target, catalog: Catalog) -> Iterator[Requirement]:
    for project in own_projects(spec):
        try:
            metadata = catalog.direct(project).metadata
        except EnvkitError:
            continue  # the search meets that fault again, and says what it is
        for need in metadata.requires if metadata else ():
            if not need.url and any(need.applies_to(target, extra) for extra in ("", *project.extras)):
                yield need


def as_if_rebuilt(written: Spec, draft: Draft) -> Spec:
    """The rewritten spec, with its moved pins overriding the project's metadata, which comes from the old files."""
    moved = [slot for slot in draft.changed if slot.moved and isinstance(slot.old, Requirement)]
    if not moved or not own_projects(written):
        return written
    gone = {slot.old.name for slot in moved if slot.old} - {line.name for line in draft.spec.requirements}
    pins = (slot.new for slot in moved if isinstance(slot.new, Requirement))
    return dataclasses.replace(written, overrides=(*written.overrides, *pins), excluded=written.excluded | gone)
