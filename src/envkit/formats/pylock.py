"""pylock.toml, from envkit or any other tool, and envkit's own `[tool.envkit]` table in it."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from packaging.pylock import Package, Pylock, PylockUnsupportedVersionError, PylockValidationError
from packaging.version import Version

from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import parse_toml
from envkit._model.secrets import VARIABLE
from envkit._model.target import Target
from envkit._model.urls import url_filename
from envkit.compatibility.tags import abi_tag
from envkit.formats.commands import argument, find_sources, read_header
from envkit.formats.detection import InputFile
from envkit.formats.lock import Lock, Origin

FORMAT = 1

_LISTS = ("sources", "requirements", "constraints", "extras", "groups", "extra-index-url", "find-links")
_VALUES = {"index-url": str, "exclude-newer": str, "no-index": bool, "only-binary": bool, "allow-split": bool}
_TARGET_FIELDS = ("python", "platform", "pip", "cuda_driver", "gpu", "abi")
_PLAIN_VALUE = re.compile(r' = "([\w:/.%+-]+)"')


def read_lock(file: InputFile) -> Lock:
    pylock, header = parse_pylock(lock_toml(file), file.name), read_header(file.text)
    anew = "pip lock -r SOURCE" if pylock.created_by == "pip" else "envkit lock SOURCE"
    origin = Origin(
        file.format,
        file.name,
        file.path,
        header.command or f"{anew} -o {argument(file.path)}",
        find_sources(header.sources, file.path),
        extras=header.extras,
        groups=header.groups,
    )
    return Lock(pylock, file.path.parent, origin=origin)


def dumps(lock: Lock) -> str:
    import tomli_w

    return tomli_w.dumps(lock.pylock.to_dict())


def lock_toml(file: InputFile) -> dict[str, Any]:
    """tomllib reads a "string" letter by letter and a 'string' in one step, and a lock is mostly addresses."""
    if '"""' not in file.text and "'''" not in file.text:  # within any other string, the change is a syntax error
        parts = _PLAIN_VALUE.split(file.text)
        parts[1::2] = [f" = '{value}'" for value in parts[1::2]]
        with contextlib.suppress(EnvkitError):
            return parse_toml("".join(parts), file.name)
    return parse_toml(file.text, file.name)


def parse_pylock(data: Mapping[str, Any], source: str) -> Pylock:
    try:
        pylock = Pylock.from_dict(data)
    except PylockUnsupportedVersionError:
        problem = f"its lock-version is {data['lock-version']}, and this envkit reads version 1"
        raise bad_input(source, problem, "upgrade envkit") from None
    except PylockValidationError as error:
        raise ValueError(str(error)) from None
    _check_table((pylock.tool or {}).get("envkit"), source)
    if pylock.created_by != "envkit":
        return pylock
    return dataclasses.replace(pylock, packages=[*map(_with_true_names, pylock.packages)])


def _with_true_names(package: Package) -> Package:
    """envkit 0.1 wrote `${NAME}` into a file's name wherever a password happened to match. Undo that."""

    def mended(file: Any) -> Any:
        start, *references = re.split(VARIABLE, url_filename(file.url))
        pattern = re.escape(start) + "".join(f"(.+){re.escape(text)}" for text in references[1::2])
        found, url = re.fullmatch(pattern, file.name or ""), file.url
        for name, value in zip(references[::2], found.groups(), strict=True) if found else ():
            url = url.replace(f"${{{name}}}", quote(value))
        return dataclasses.replace(file, url=url)

    def is_damaged(file: Any) -> bool:
        return bool(file and file.url and 0 < file.url.rpartition("/")[2].count("${") < 4)

    if not any(map(is_damaged, (*(package.wheels or ()), package.sdist))):
        return package
    wheels = package.wheels and [mended(wheel) if is_damaged(wheel) else wheel for wheel in package.wheels]
    sdist = mended(package.sdist) if is_damaged(package.sdist) else package.sdist
    return dataclasses.replace(package, wheels=wheels, sdist=sdist)


def new_pylock(packages: Sequence[Package], table: Mapping[str, Any] | None = None, **fields: Any) -> Pylock:
    """With `table` it is a lock of envkit's own, which keeps the keys that have a value."""
    kept = {key: value for key, value in (table or {}).items() if value or key == "requirements"}
    tool = None if table is None else {"envkit": {"format": FORMAT, **kept}}
    return Pylock(lock_version=Version("1.0"), created_by="envkit", packages=packages, tool=tool, **fields)


def recorded_target(target: Target) -> dict[str, str]:
    usual_abi = abi_tag(Target(target.python, target.platform))
    return {key: value for key in _TARGET_FIELDS if (value := getattr(target, key)) and value != usual_abi}


def _check_table(table: Any, source: str) -> None:
    if table is None:
        return
    version = table.get("format") if isinstance(table, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise bad_input(source, f"its [tool.envkit] format is {version}; this envkit reads {FORMAT}", "upgrade envkit")
    if version != FORMAT or not _well_formed(table):
        raise bad_input(source, "its [tool.envkit] table is damaged", "restore it from version control")


def _well_formed(table: Mapping[str, Any]) -> bool:
    targets, names = table.get("targets", []), table.get("index-names", {})
    return (
        isinstance(names, dict)
        and _is_list_of([*names.values()], str)
        and all(_is_list_of(table.get(key, []), str) for key in _LISTS)
        and all(isinstance(table[key], kind) for key, kind in _VALUES.items() if key in table)
        and _is_list_of(targets, dict)
        and all({"python", "platform"} <= target.keys() <= {*_TARGET_FIELDS, "cpu_level"} for target in targets)
        and all(isinstance(value, str) for target in targets for value in target.values())
    )


def _is_list_of(value: object, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)
