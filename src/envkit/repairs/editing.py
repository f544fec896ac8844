"""Putting a draft into the user's own files, each in its format. What no file can hold becomes flags."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from envkit._model.conda import CondaDependency
from envkit._model.spec import Requirement
from envkit._solver import Pin
from envkit.diagnosis.edits import Change, edits_for, with_versions
from envkit.formats.detection import Format
from envkit.formats.spec import Spec
from envkit.repairs import toml_lines, yaml_lines
from envkit.repairs.drafts import BuildLimit, Draft, Slot
from envkit.repairs.solving import Resolved
from envkit.repairs.texts import Files, Text

BUILD_CONSTRAINTS, OVERRIDES = "build-constraints.txt", "overrides.txt"

_IN_TOML = (Format.PYPROJECT, Format.SCRIPT)


class Flags(NamedTuple):
    """What has to be passed beside the repaired files, by the names of `ensure_env`'s arguments."""

    build_constraints: list[str]
    no_build_isolation_package: list[str]
    overrides: list[str]
    with_packages: list[str]

    def words(self) -> list[str]:
        names = ("--build-constraints", "--no-build-isolation-package", "--overrides", "--with")
        return [word for name, values in zip(names, self, strict=True) for value in values for word in (name, value)]


def write_draft(draft: Draft, at: Resolved | None, files: Files, main: Text, folder: str) -> Flags:
    """Edit `files`. `main` is the one that the user named, and `folder` is where a file for a flag goes."""
    editor = _Editor(draft, at.solution.pins if at else {}, files, main, folder)
    slots = [*_with_hashes(at)] if at and draft.original.indexes.require_hashes else draft.changed
    editor.replace([slot for slot in slots if slot.old])
    for slot in slots:
        if slot.old is None:
            editor.add(slot)
    for step in draft.build_steps:
        if isinstance(step, BuildLimit):
            editor.limit_builds(f"{step.name}{step.specifier}", step.why)
        else:
            editor.unisolate(step.name, step.why)
    return editor.flags


class _Editor:
    def __init__(self, draft: Draft, pins: Mapping[str, Pin], files: Files, main: Text, folder: str) -> None:
        self._pins, self._files, self._main, self._folder = pins, files, main, folder
        self._spec, self._target, self._format = draft.original, draft.target, main.format
        if os.path.basename(main.name or "") == "setup.py":
            self._format = Format.PROGRAM
        self.flags = Flags([], [], [], [])

    def replace(self, slots: Sequence[Slot]) -> None:
        placed = {slot.old.line: slot for slot in slots if isinstance(slot.old, Requirement) and slot.old.line}
        unhashed = dataclasses.replace(
            self._spec, indexes=dataclasses.replace(self._spec.indexes, require_hashes=False)
        )
        for place in dict.fromkeys(line[:2] for line in placed):  # a line of TOML may hold several
            together = [slot for line, slot in placed.items() if line[:2] == place]
            self._replace_line(together, unhashed)
        for slot in slots:
            if isinstance(slot.old, CondaDependency):
                yaml_lines.replace(self._main, slot.old, _conda(slot), _why([slot]))
            elif slot.old and slot.old.line is None and not self._replace_elsewhere(slot.old, _pip(slot), _why([slot])):
                self._override(slot)

    def _replace_line(self, slots: Sequence[Slot], spec: Spec) -> None:
        pairs = tuple((slot.old, _pip(slot)) for slot in slots if isinstance(slot.old, Requirement))
        for edit in edits_for(Change(pairs), spec):
            text, new = self._files.text(edit.file), edit.new
            assert edit.line
            if new and edit.old:
                # A comment may hold bytes that reading has replaced.
                same = len([*takewhile(bool, map(str.__eq__, edit.old[::-1], new[::-1]))])
                if text.line(edit.line)[: len(edit.old) - same] == edit.old[: len(edit.old) - same]:
                    new = new[: len(new) - same] + text.line(edit.line)[len(edit.old) - same :]
                new = _followed_by_hashes(new, pairs[0][1])
            is_first = pairs[0][0].line and edit.line == pairs[0][0].line.number
            text.replace(edit.line, new, _why(slots) if is_first else "")

    def _replace_elsewhere(self, old: Requirement, new: Requirement | None, why: str) -> bool:
        file, _, number = old.origin.rpartition(":")
        if not number.isdecimal() or os.path.realpath(file) not in self._files.contents:
            return False
        text = self._files.text(file)
        return text.format is Format.PYPROJECT and toml_lines.replace_entry(text, int(number), old, new, why)

    def add(self, slot: Slot) -> None:
        main, why, new = self._main, _why([slot]), slot.new
        if isinstance(new, CondaDependency):
            yaml_lines.add_conda(main, new, why)
            return
        assert new
        written = [line.line for line in self._spec.requirements if line.line]
        listed = [line.file for line in written if line.form == "line"]
        if self._format is Format.REQUIREMENTS:
            main.append(_followed_by_hashes(str(new), new), why)
        elif self._add_in_place(new, why, is_listed_elsewhere=bool(listed)):
            return
        elif listed:
            self._files.text(listed[0]).append(_followed_by_hashes(str(new), new), why)
        elif len(self._needs(new)) > 1:
            self._override(slot)
        else:
            self.flags.with_packages.append(str(new))

    def _add_in_place(self, new: Requirement, why: str, *, is_listed_elsewhere: bool) -> bool:
        if self._format is Format.ENVIRONMENT:
            return yaml_lines.add_pip(self._main, str(new), why)
        return self._format in _IN_TOML and toml_lines.add_dependency(
            self._main, new, why, in_place=not is_listed_elsewhere
        )

    def _override(self, slot: Slot) -> None:
        """An override takes the place of every requirement on its package, so it repeats the limits of the others."""
        old, new, text = slot.old, _pip(slot), self._side_file(OVERRIDES, self.flags.overrides)
        if old and (new is None or new.name != old.name or not new.applies_to(self._target)):
            text.append(f'{old.name}; python_version < "0"', _why([slot]))
            self.flags.with_packages.extend([str(new)] if new and new.name != old.name else [])
        elif new:
            needs = self._needs(new)
            limits = {str(clause) for need in needs for clause in need.specifier}
            whole = new if new.pinned_version else with_versions(new, ",".join(sorted(limits)))
            extras = new.extras.union(*(need.extras for need in needs))
            text.append(str(dataclasses.replace(whole, extras=extras)), _why([slot]))

    def _needs(self, line: Requirement) -> Sequence[Requirement]:
        return self._pins[line.name].required_by if line.name in self._pins else [line]

    def limit_builds(self, line: str, why: str) -> None:
        if not (
            self._format in _IN_TOML
            and toml_lines.add_uv_setting(self._main, "build-constraint-dependencies", line, why)
        ):
            self._side_file(BUILD_CONSTRAINTS, self.flags.build_constraints).append(line, why)

    def unisolate(self, name: str, why: str) -> None:
        if not (
            self._format in _IN_TOML and toml_lines.add_uv_setting(self._main, "no-build-isolation-package", name, why)
        ):
            self.flags.no_build_isolation_package.append(name)

    def _side_file(self, name: str, values: list[str]) -> Text:
        path = os.path.join(self._folder, name)
        values[:] = [path]
        return self._files.text(path)


def _pip(slot: Slot) -> Requirement | None:
    return slot.new if isinstance(slot.new, Requirement) else None


def _conda(slot: Slot) -> CondaDependency | None:
    return slot.new if isinstance(slot.new, CondaDependency) else None


def _why(slots: Iterable[Slot]) -> str:
    return "; ".join(dict.fromkeys(why for slot in slots for why in slot.reasons))


def _followed_by_hashes(line: str, new: Requirement | None) -> str:
    if new is None or not new.hashes:
        return line
    requirement, mark, comment = re.sub(r"\s+--hash[= ]\S+", "", line).partition(" #")
    hashes = "".join(f" \\\n    --hash={digest}" for digest in sorted(new.hashes))
    return f"{requirement.rstrip()}{hashes}{' ' * bool(mark)}{mark}{comment}"


def _with_hashes(at: Resolved) -> Iterator[Slot]:
    """In a file with hashes, every package has a line with one version and the hashes of all its files."""

    def hashed(line: Requirement) -> Requirement:
        pin = at.solution.pins.get(line.name)
        if pin is None or pin.release is None or not line.applies_to(at.part.target):
            return line
        hashes = frozenset(f"sha256:{file.sha256}" for file in at.part.builder.hashed(pin.release.files))
        return dataclasses.replace(with_versions(line, f"=={pin.version}"), hashes=hashes)

    for slot in at.draft.changed:
        yield slot._replace(new=hashed(slot.new)) if isinstance(slot.new, Requirement) else slot
    listed = {line.name for line in (*at.draft.spec.requirements, *at.draft.spec.constraints)}
    for name, pin in sorted(at.solution.pins.items()):
        if name not in listed and pin.release:
            yield Slot(None, hashed(Requirement(name)), (f"{pin.required_by[0].origin} requires it",))
