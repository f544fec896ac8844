"""The edits that apply a cure to the user's own requirements."""

import dataclasses

from packaging.requirements import Requirement as Parsed
from packaging.specifiers import SpecifierSet

from envkit._faults.causes import Cure, Replace, Require
from envkit._model.report import Edit
from envkit._model.spec import Requirement
from envkit.diagnosis.edits import Change, edits_for, with_versions
from envkit.formats.spec import Spec


def cure_edits(cure: Cure, spec: Spec) -> list[Edit]:
    """Empty for a cure that no line of requirements can hold."""
    change = change_for(cure, spec)
    return edits_for(change, spec) if change else []


def change_for(cure: Cure, spec: Spec) -> Change | None:
    if not isinstance(cure, Require | Replace) or spec.lock:
        return None
    written = [line for line in spec.requirements if line.name == cure.name]
    if isinstance(cure, Replace):
        new = Parsed(cure.replacement)
        renamed = [dataclasses.replace(old, name=new.name, extras=old.extras | new.extras) for old in written]
        return Change(tuple(zip(written, renamed, strict=True))) if written else None
    if not written:
        return Change(added=(Requirement(cure.name, SpecifierSet(cure.specifier)),))
    return Change(tuple((old, with_versions(old, _narrowed(old.specifier, cure.specifier))) for old in written))


def _narrowed(old: SpecifierSet, bound: str) -> str:
    """The new bound, with those of the user's clauses that it leaves standing."""
    edges = [clause.version for clause in SpecifierSet(bound)]
    other_side = ("!=", ">=", ">") if bound.startswith("<") else ("!=", "<=", "<")
    kept = [
        str(clause)
        for clause in old
        if clause.operator in other_side and all(clause.contains(edge) and clause.version != edge for edge in edges)
    ]
    return ",".join([*kept, bound]) if bound else str(old)
