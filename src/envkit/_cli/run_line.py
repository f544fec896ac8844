"""The words after `envkit run`: which of them is the spec, which a script, and which the command."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from envkit.environments.scripts import SCRIPT_SUFFIXES, script_spec


class RunLine(NamedTuple):
    """`words` are a command or, with a `script`, that script's arguments. `unsure` says that they could be either."""

    spec: str
    words: Sequence[str]
    script: str | None = None
    unsure: bool = False

    @classmethod
    def of(cls, before: Sequence[str], after: Sequence[str] | None) -> "RunLine":
        """From the words before `--`, and those after it if it is there. Raises `ValueError` for no command."""
        words = [*before, *(after or ())]
        if not words:
            raise ValueError("give a command, as in `envkit run -- pytest`, or a script")
        first, *rest = words
        if first.lower().endswith(SCRIPT_SUFFIXES) and (before or os.path.isfile(first)):
            if not rest or rest[0].startswith("-") or not before:
                return cls(script_spec(first), rest, first)
            return (
                cls(first, rest)
                if after is not None and len(before) == 1
                else cls(script_spec(first), rest, first, True)
            )
        if not before and (not rest or not os.path.isfile(first) or os.access(first, os.X_OK)):
            return cls(os.curdir, words)
        if not rest:
            form = f"{first} -- pytest" if os.path.exists(first) else f"-- {first}"
            raise ValueError(f"give a command after --, as in `envkit run {form}`")
        return cls(first, rest)

    def command(self, python: str, environ: Mapping[str, str]) -> Sequence[str]:
        """`envkit run script.py python script.py` names a command, though it has no `--`."""
        if self.unsure and self.spec != os.curdir and _is_command(self.words[0], environ):
            return self.words
        return [python, self.script, *self.words] if self.script else self.words


def _is_command(word: str, environ: Mapping[str, str]) -> bool:
    import shutil  # which a reuse does without

    return shutil.which(word, path=environ.get("PATH")) is not None
