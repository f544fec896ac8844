"""conda's environment.yml."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.markers import Marker
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from envkit._model.conda import DEFAULT_CHANNEL, PLATFORMS, CondaDependency
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.secrets import with_braces
from envkit._model.spec import Requirement
from envkit._model.text import join_words
from envkit.formats.conda_specs import parse_dependency
from envkit.formats.detection import InputFile
from envkit.formats.document import conditional
from envkit.formats.requirements_txt import Reader, Source, refuse_parts
from envkit.formats.spec import Spec
from envkit.formats.yaml_text import compose

_SYSTEMS = {"linux": "sys_platform == 'linux'", "osx": "sys_platform == 'darwin'", "win": "sys_platform == 'win32'"}
_SELECTORS = {
    **_SYSTEMS,
    **{f"not {name}": marker.replace("==", "!=") for name, marker in _SYSTEMS.items()},
    **{name: f"platform_machine == '{name}'" for name in ("aarch64", "arm64", "ppc64le")},
    **{f"{name}64": f"{_SYSTEMS[name]} and platform_machine == 'x86_64'" for name in ("linux", "osx")},
    "win64": _SYSTEMS["win"],
    "unix": "sys_platform != 'win32'",
}
_SELECTOR = re.compile(r"\s#\s*\[([^\[\]]+)\]\s*$")


def read_spec(file: InputFile, reader: Reader, extras: Sequence[str], groups: Sequence[str]) -> Spec:
    refuse_parts(file, extras, groups)
    return _EnvironmentFile(file, reader).read()


class _EnvironmentFile:
    """Reads one file. Its pip section goes to `reader`."""

    def __init__(self, file: InputFile, reader: Reader) -> None:
        self._text, self._source, self._reader, self._problems = file.text, Source.of(file), reader, reader.problems
        self._lines = file.text.split("\n")

    def read(self) -> Spec:
        root = compose(self._text, self._source.name)
        if root is None:
            raise bad_input(self._source.name, "it is empty")
        sections = self._mapping(root, "an environment.yml")
        for key in sorted(key for key in sections.keys() & {"pip", "channel", "dependency"}):
            fix = "pip's packages go under `dependencies:`, as `- pip:`" if key == "pip" else "check its spelling"
            raise bad_input(self._source.name, f"conda would ignore the section `{key}:`", fix)
        if "dependencies" not in sections:
            raise bad_input(self._source.name, "it has no `dependencies:`, so it is no environment.yml")
        for node in self._items(sections.get("pip-repositories"), "pip-repositories"):  # conda-lock's addition
            self._pip_line(f"--extra-index-url {self._scalar(node)}", node, frozenset())
        dependencies = tuple(self._dependencies(sections["dependencies"]))
        channels = [*map(self._channel, self._items(sections.get("channels"), "channels"))]
        variables = self._mapping(sections["variables"], "variables") if "variables" in sections else {}
        if not all(re.fullmatch(r"[^=\0]+", name) for name in variables):
            raise self._refusal(sections["variables"], "a variable's name cannot be empty or hold a =")
        return Spec(
            dependencies=dependencies,
            channels=tuple(dict.fromkeys(one for one in channels if one != "nodefaults")) or (DEFAULT_CHANNEL,),
            platforms=tuple(map(self._platform, self._items(sections.get("platforms"), "platforms"))),
            env_vars={name: self._scalar(value) for name, value in variables.items()},
        )

    def _dependencies(self, section: Node) -> Iterator[CondaDependency]:
        for item in self._items(section, "dependencies"):
            for key, node in self._mapping(item, "").items() if isinstance(item, MappingNode) else [("", item)]:
                conditions = self._conditions(item)
                if key == "pip":
                    yield self._conda_line("pip", item, conditions)  # as conda itself adds it
                    for line in self._items(node, "pip"):
                        self._pip_line(self._scalar(line), line, conditions | self._conditions(line))
                    continue
                if key:  # micromamba's form of a selector
                    if not re.fullmatch(r"sel\(\w+\)", key):
                        raise self._refusal(item, f"`{key}:` is neither a package nor `pip:`; write {key}=VERSION")
                    conditions |= {self._marker(key[4:-1], item)}
                try:
                    yield self._conda_line(self._scalar(node), node, conditions)
                except ValueError as error:
                    self._problems.include(self._refusal(node, f"cannot read `{node.value[:200]}`: {error}"))

    def _conda_line(self, line: str, node: Node, conditions: frozenset[str]) -> CondaDependency:
        marker = Marker(" and ".join(f"({one})" for one in sorted(conditions))) if conditions else None
        return parse_dependency(line)._replace(marker=marker, origin=self._origin(node))

    def _pip_line(self, line: str, node: Node, conditions: frozenset[str]) -> None:
        requirements, known = self._reader.requirements, len(self._reader.requirements)
        self._reader.read("\n" * node.start_mark.line + line, self._source)
        requirements[known:] = [self._as_item(conditional(one, conditions)) for one in requirements[known:]]

    def _as_item(self, requirement: Requirement) -> Requirement:
        """The reader saw only the item's text, and an edit needs the whole line."""
        line = requirement.line
        if line is None or line.file != self._source.name:
            return requirement
        text = self._lines[line.number - 1].removesuffix("\r")
        alone = text.lstrip().startswith("- ") and line.written in text and not line.options
        return dataclasses.replace(requirement, line=line._replace(text=text, form="item") if alone else None)

    def _conditions(self, node: Node) -> frozenset[str]:
        line = self._lines[node.start_mark.line] if node.start_mark.line < len(self._lines) else ""
        selector = _SELECTOR.search(line[-200:])
        return frozenset([self._marker(selector[1].strip(), node)] if selector else [])

    def _marker(self, selector: str, node: Node) -> str:
        if selector not in _SELECTORS:
            raise self._refusal(node, f"[{selector}] is none of the selectors {join_words(_SELECTORS)}")
        return _SELECTORS[selector]

    def _channel(self, node: Node) -> str:
        """A folder starts at the file's own, and becomes an address."""
        name = self._scalar(node)
        if name.startswith(("./", "../", "/")):
            return Path(os.path.normpath(self._source.folders[-1] / name)).as_uri()
        if not re.fullmatch(r"\w\S*", name):
            raise self._refusal(node, "a channel is a name, an address or a folder that starts with ./")
        return with_braces(name)

    def _platform(self, node: Node) -> str:
        if (name := self._scalar(node)) not in PLATFORMS:
            raise self._refusal(node, f"{name} is none of the platforms {join_words(PLATFORMS)}")
        return name

    def _mapping(self, node: Node, what: str) -> dict[str, Node]:
        if not isinstance(node, MappingNode) and node.value:
            raise self._refusal(node, f"{what} is made of `name: value` lines")
        found: dict[str, Node] = {}
        for key, value in node.value:
            if found.setdefault(self._scalar(key), value) is not value:
                raise self._refusal(key, f"`{key.value}:` is given twice, and conda would read only one")
        return found

    def _items(self, node: Node | None, what: str) -> list[Node]:
        if node is not None and node.value and not isinstance(node, SequenceNode):
            raise self._refusal(node, f"`{what}:` is a list, each line of which starts with a dash and a space")
        return [item for item in node.value if item.value] if node else []

    def _scalar(self, node: Node) -> str:
        if not isinstance(node, ScalarNode) or "\0" in node.value:
            raise self._refusal(node, "expected plain text here: check the indentation, or put quotes round it")
        return str(node.value).strip()

    def _origin(self, node: Node) -> str:
        return f"{self._source.name}:{node.start_mark.line + 1}"

    def _refusal(self, node: Node, problem: str) -> EnvkitError:
        return bad_input(self._origin(node), problem)
