"""Overrides, which replace what a project or a package requires."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from envkit._model.spec import Requirement


def replaced(
    requirements: Iterable[Requirement], overrides: Sequence[Requirement], excluded: Collection[str] = ()
) -> Iterator[Requirement]:
    """As in uv, an override takes a requirement's place whole: its versions, its extras and its marker."""
    done = set()
    for requirement in (one for one in requirements if one.name not in excluded):
        own = [one for one in overrides if one.name == requirement.name]
        if not own or requirement.editable:
            yield requirement
        elif requirement.name not in done:
            done.add(requirement.name)
            yield from own
