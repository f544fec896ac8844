"""What `with_packages` asks for, as a spec that is resolved on top of the layers below."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from packaging.pylock import Package

from envkit._model.errors import bad_input
from envkit._model.options import PROJECT_OPTIONS, SpecOptions
from envkit._model.spec import Requirement
from envkit.environments.request import Request
from envkit.formats.reading import read_spec
from envkit.formats.spec import Spec

_NEXT_REQUIREMENT = r",(?![^\[]*\])\s*(?=[A-Za-z])"  # as uv takes `a,b`; a comma may part extras and versions too


def read_additions(request: Request, spec: Spec, *, own_indexes: bool) -> Spec:
    """They come from the spec's indexes if it has its `own_indexes`, as a bundle does not, and keep its constraints."""
    lines = [
        line.strip()
        for text in request.with_packages
        for line in ([text] if re.search("[/;]", text) else re.split(_NEXT_REQUIREMENT, text))
    ]
    for line in lines:
        if not line or "\n" in line or re.match(r"#|-(?!e |-editable[ =])", line):
            raise bad_input(f"--with {line!r}", "not a requirement", "give one such as pytest-cov or 'ruff>=0.5'")
    recorded = _recorded_indexes(spec) if own_indexes else {}
    given = {name: value for name, value in request.options.items() if value and name not in PROJECT_OPTIONS}
    added = read_spec(lines, **cast(SpecOptions, recorded | given))
    indexes = spec.indexes if own_indexes and not recorded else added.indexes
    return dataclasses.replace(
        added,
        requirements=tuple(dataclasses.replace(one, origin="--with", line=None) for one in added.requirements),
        constraints=spec.constraints,
        overrides=spec.overrides,
        excluded=spec.excluded,
        indexes=dataclasses.replace(indexes, direct_urls=added.indexes.direct_urls, require_hashes=False),
    )


def beside_projects(additions: Spec, projects: Sequence[Package]) -> Spec:
    """An addition that needs one of the local `projects` gets that, and never a published namesake."""
    sources = [
        Requirement(
            project.name,
            url=Path(folder.path, folder.subdirectory or "").as_uri(),
            editable=bool(folder.editable),
            origin="the spec",
        )
        for project in projects
        if (folder := project.directory)
    ]
    return dataclasses.replace(additions, constraints=(*additions.constraints, *sources))


def _recorded_indexes(spec: Spec) -> dict[str, Any]:
    """Those that a lock of envkit's was made with, so that a private package is not taken for its public namesake."""
    if spec.lock is None:
        return {}
    table = spec.lock.table
    links = [link if "://" in link else spec.lock.absolute(link) for link in table.get("find-links", ())]
    options = {name: table.get(name.replace("_", "-")) for name in ("index_url", "extra_index_url", "no_index")}
    return {name: value for name, value in (options | {"find_links": links}).items() if value}
