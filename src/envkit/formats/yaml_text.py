"""YAML with every value kept as text, since YAML would read the version 3.10 as 3.1."""

import yaml

from envkit._model.errors import bad_input
from envkit._model.files import MEGABYTE, syntax_fixes
from envkit.formats.detection import LARGEST_TEXT

_DEEPEST = 20
_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


def compose(text: str, name: str) -> yaml.Node | None:
    """The document's nodes, which know their lines."""
    try:
        _check_limits(text, name)
        root: yaml.Node | None = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        place = f"{name}:{error.problem_mark.line + 1}" if error.problem_mark else name
        fixes = ["indent with spaces, not tabs"] * ("\t" in text) + syntax_fixes(text)
        raise bad_input(place, f"not valid YAML: {error.problem}", *fixes) from None
    except yaml.YAMLError as error:
        raise bad_input(name, f"not valid YAML: {str(error).splitlines()[0]}", *syntax_fixes(text)) from None
    return root


def load(text: str, name: str) -> object:
    """The document as dicts, lists and strings."""
    root = compose(text, name)
    try:
        return root and yaml.constructor.BaseConstructor().construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise bad_input(name, f"not valid YAML: {error.problem}") from None


def _check_limits(text: str, name: str) -> None:
    """Composing is recursive, and in C. Aliases of aliases can make a few lines stand for terabytes."""
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    size = 0
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
            if len(opened) > _DEEPEST:
                raise bad_input(name, f"nested deeper than the limit of {_DEEPEST}")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.AliasEvent) and (size := size + sizes.get(event.anchor, 0)) > LARGEST_TEXT:
            raise bad_input(name, f"with its aliases, larger than the limit of {LARGEST_TEXT // MEGABYTE} MB")
