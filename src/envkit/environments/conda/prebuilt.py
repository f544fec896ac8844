"""What a prebuilt environment lacks of an environment.yml or a conda lock."""

from packaging.specifiers import SpecifierSet

from envkit._interpreters import Interpreter
from envkit._model.conda import CondaDependency, CondaSpec, subdir_of
from envkit._model.spec import Requirement
from envkit.environments.installed import Installed, locked_address
from envkit.environments.reading import Reading
from envkit.formats.conda_specs import satisfies


def conda_shortcomings(reading: Reading, installed: Installed, interpreter: Interpreter) -> list[str]:
    """A lock's packages must be there in their very builds, with no other conda package beside them."""
    spec, target = reading.spec, interpreter.target
    names = (record.stem.rsplit("-", 2) for record in interpreter.prefix.glob("conda-meta/*-*-*.json"))
    present = {name: (version, build) for name, version, build in names}
    if not present:
        return ["it is not a conda environment"]
    if reading.lock and reading.conda:
        locked = reading.conda.including([*spec.extras, *spec.groups]).conda_on(subdir_of(target))
        wanted = [CondaDependency(p.name, f"=={p.version}", p.build, origin="the lock") for p in locked.values()]
        reasons = [f"it has {name}, which is not in the lock" for name in sorted(present.keys() - locked.keys())]
        requirements = [
            Requirement(p.name, SpecifierSet(f"=={p.version}" if p.version else ""), url=locked_address(p))
            for p in reading.lock.select(target, extras=spec.extras, groups=spec.groups)
        ]
    else:
        assert isinstance(spec, CondaSpec)
        wanted, reasons, requirements = spec.dependencies_on(target), [], [*spec.requirements]
    for one in (one for one in wanted if not one.name.startswith("__")):
        if one.name not in present:
            reasons.append(f"it lacks {one.located}")
        elif not satisfies(one, *present[one.name]):
            reasons.append(f"it has {one.name} {' '.join(present[one.name])}, not {one.located}")
    return reasons + installed.unmet(requirements, spec.constraints)
