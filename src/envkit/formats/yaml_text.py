"""YAML with every value kept as text, since YAML would read the version 3.10 as 3.1."""

import yaml

from envkit._model.errors import bad_input

_DEEPEST = 20
_FIXES = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "retype the no-break spaces that came with pasted text",
    "```": "remove the ``` lines that came with pasted text",
}
_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


def compose(text: str, name: str) -> yaml.Node | None:
    """The document's nodes, which know their lines."""
    try:
        depth = 0
        for event in yaml.parse(text, _LOADER):  # composing is recursive, and in C
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:
                raise bad_input(name, f"nested deeper than the limit of {_DEEPEST}")
        root: yaml.Node | None = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        place = f"{name}:{error.problem_mark.line + 1}" if error.problem_mark else name
        fixes = [fix for sign, fix in _FIXES.items() if sign in text]
        raise bad_input(place, f"not valid YAML: {error.problem}", *fixes) from None
    except yaml.YAMLError as error:
        raise bad_input(name, f"not valid YAML: {str(error).splitlines()[0]}") from None
    return root


def load(text: str, name: str) -> object:
    """The document as dicts, lists and strings."""
    root = compose(text, name)
    try:
        return root and yaml.constructor.BaseConstructor().construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise bad_input(name, f"not valid YAML: {error.problem}") from None
