"""Not asking uv the same thing twice. Most changes to a long set leave uv's part of the question as it was."""

from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from envkit._uv.messages import projects_named
from envkit._uv.resolver import Provider


class Answer(NamedTuple):
    """What uv was told of a project: its versions in a tier, or the dependencies of a version."""

    name: str
    asked: int | Version
    told: Sequence[object] | None


class Run(NamedTuple):
    """All that uv was told in one run, in order, and what it then chose: None if there was no solution."""

    answers: Sequence[Answer]
    chosen: dict[str, Version] | None

    def holds_for(self, provider: Provider) -> bool:
        """Whether `provider` would tell uv the same, so that the same lines would lead to the same choice."""
        return all(
            told == (provider.versions(name, asked) if isinstance(asked, int) else provider.dependencies(name, asked))
            for name, asked, told in self.answers
        )


class Recorder:
    """A provider that notes what another one answers."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self.answers: list[Answer] = []

    def run(self, outcome: dict[str, Version] | str) -> Run:
        """A failure rests only on the projects that uv's account names, whatever else it asked about."""
        if not isinstance(outcome, str):
            return Run(self.answers, outcome)
        involved = projects_named(outcome)
        answers = [answer for answer in self.answers if answer.name in involved]
        # A project has no versions until something requires it, so empty answers are checked again at the end.
        return Run([*answers, *(answer for answer in answers if not answer.told)], None)

    def versions(self, name: str, tier: int) -> Sequence[str]:
        versions = self._provider.versions(name, tier)
        self.answers.append(Answer(name, tier, versions))
        return versions

    def dependencies(self, name: str, version: Version) -> Sequence[tuple[str, str]] | None:
        dependencies = self._provider.dependencies(name, version)
        self.answers.append(Answer(name, version, dependencies))
        return dependencies
