"""Making conda's part of an environment.yml resolve."""

import re
from collections.abc import Iterator, Sequence

from envkit._conda.channels import offered_builds
from envkit._model.conda import CondaDependency, CondaPackage, subdir_of
from envkit._model.errors import EnvkitError
from envkit.formats.conda_specs import satisfies
from envkit.repairs.drafts import Draft, Put, Step

_OF_CONDA = ("no-such-project", "no-such-version", "conflict", "glibc-too-old", "macos-too-old", "python-version")


def conda_steps(draft: Draft, error: EnvkitError) -> list[Step]:
    """First what the channels do not have, all at once. Then the lines in a conflict, a little looser each round."""
    finding, spec = error.report.findings[0], draft.spec
    if finding.code not in _OF_CONDA:
        raise error
    lines, subdir = spec.dependencies_on(draft.target), subdir_of(draft.target)
    if finding.code == "python-version":
        asked = f"{draft.target.python_version._replace(patch=None)}.*"
        why = "it rules out the Python that was asked for"
        return [Put(one, one._replace(version=asked, build="*"), why) for one in lines if one.name == "python"]
    channels = [*dict.fromkeys([*spec.channels, *(line.channel for line in lines if line.channel)])]
    offered = offered_builds([line.name for line in lines], channels, subdir, spec.indexes)
    steps: list[Step] = [step for line in lines for step in _available(line, offered, subdir)]
    if steps or finding.code == "no-such-project":
        return steps
    why = "the conda packages do not go together as they were written"
    built = [Put(line, line._replace(version=_exact(line), build="*"), why) for line in lines if line.build != "*"]
    words = set(re.findall(r"[\w.+-]+", finding.message))
    named = [line for line in lines if line.name in words and line.version != "*"]
    rest = [line for line in named if line.name != "python"] or named
    return [*built] or [Put(line, line._replace(version=_looser(line.version)), why) for line in rest]


def _available(line: CondaDependency, offered: Sequence[CondaPackage], subdir: str) -> Iterator[Put]:
    builds = [package for package in offered if package.name == line.name]

    def exists(wanted: CondaDependency) -> bool:
        return any(satisfies(wanted, package.version, package.build) for package in builds)

    if not builds:
        # Only an export gives a build, and it lists what its own platform needed. A typed name may be a slip.
        if line.build != "*":
            yield Put(line, None, f"the channels have no {line.name} for {subdir}")
    elif not exists(line):
        new = line._replace(version=_exact(line), build="*")
        why = f"the channels have no {f'build {line.build}' if exists(new) else 'such version'} of it for {subdir}"
        while not exists(new):
            new = new._replace(version=_looser(new.version))
        yield Put(line, new, why)


def _exact(line: CondaDependency) -> str:
    """`numpy=1.26.4=py311_0` without its build is `numpy=1.26.4`, which conda reads as a prefix."""
    return f"{line.version[2:]}.*" if re.fullmatch(r"==[\w.]+", line.version) else line.version


def _looser(version: str) -> str:
    """1.26.4 becomes 1.26.*, then 1.*, then any."""
    plain = re.fullmatch(r"(?:==)?([\w.]+?)(\.\*)?", version)
    parts = plain[1].split(".")[:-1] if plain else []
    return ".".join([*parts[:2], "*"])
