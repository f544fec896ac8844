"""The options on a line of a requirements file, by pip's own definitions."""

import optparse
import shlex
from functools import cache
from typing import Any, NoReturn

import pip_requirements_parser as grammar

_REFUSALS = {
    "install_options": "--install-option is not supported",
    "global_options": "--global-option is not supported",
    "editables": "-e must start its line",
}


class _Parser(optparse.OptionParser):
    def error(self, msg: str) -> NoReturn:
        raise ValueError(msg)


@cache
def _parser() -> _Parser:
    options = [make() for make in (*grammar.SUPPORTED_OPTIONS, *grammar.SUPPORTED_OPTIONS_REQ)]
    return _Parser(option_list=options, add_help_option=False)


def parse_options(text: str) -> dict[str, Any]:
    """The options that are given, by pip's names for them; or a ValueError."""
    # A backslash here is a Windows path's, not an escape.
    words = shlex.split(text.replace("\\", "/")) if '"' in text or "'" in text else text.split()
    # Fresh values keep the shared parser's default lists empty.
    values, rest = _parser().parse_args(words, optparse.Values())
    if rest:
        raise ValueError("text is left over after the options: put quotes round a path with spaces")
    for name in vars(values).keys() & _REFUSALS.keys():
        raise ValueError(_REFUSALS[name])
    return vars(values)
