"""One requirement, from text. Every refusal is a ValueError whose message is the cause."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from envkit._model.releases import SOURCE_ARCHIVES
from envkit._model.spec import Line, Requirement
from envkit.formats.addresses import absolute_url, is_url

_ARCHIVES = (".whl", *SOURCE_ARCHIVES)
_LOCATION = re.compile(r"[.~]|[\w.+~ -]*[/\\]|[A-Za-z][\w+.-]*:")
_SCP_ADDRESS = re.compile(r"(git\+)?[\w.-]+@[\w-]+\.[\w.-]+:")
_STRONG_HASHES = {"sha256": 64, "sha384": 96, "sha512": 128}  # by the digits in a digest
_LINK_HASHES = {**_STRONG_HASHES, "sha224": 56, "sha1": 40, "md5": 32}  # pip takes the weak ones in a link alone
_HEXADECIMAL = re.compile("[0-9a-f]+")
_MOST_BRACKETS = 50


def parse_requirement(
    text: str,
    origin: str,
    folders: Sequence[Path] = (),
    *,
    editable: bool = False,
    hashes: Sequence[str] = (),
    line: Line | None = None,
) -> Requirement:
    """Read a name with versions, a path or a URL. A relative path is looked for in each of `folders`."""
    if text.count("(") + text.count("[") > _MOST_BRACKETS:
        raise ValueError(f"more than {_MOST_BRACKETS} pairs of brackets")
    if _SCP_ADDRESS.match(text):
        raise ValueError("write an ssh address as git+ssh://git@host/path")
    named = _as_pep508(text)
    if named is None or (not named.url and (editable or named.name.lower().endswith(_ARCHIVES))):
        name, extras, marker, location = _as_location(text)
    else:
        name, extras, marker, location = named.name, named.extras, named.marker, named.url or ""
        location = unquote(location) if location and not is_url(location) else location
    url, url_hashes = _split_address(location, folders) if location else (None, [])
    if url and urlsplit(url).path.endswith(".whl"):
        name = _wheel_name(url, name)
    elif editable and url and not url.startswith(("file:", "git+")):
        raise ValueError("only a project's folder or repository can be editable")
    _check_marker(marker)
    if hashes:  # a weak hash in the link must not stand in for these
        url_hashes = [one for one in url_hashes if one.partition(":")[0] in _STRONG_HASHES]
    return Requirement(
        canonicalize_name(name),
        named.specifier if named else SpecifierSet(),
        frozenset(map(canonicalize_name, extras)),
        marker,
        url,
        # A repository is installed at its commit: a verified environment holds no checkout to edit.
        editable=editable and url is not None and url.startswith("file:") and not url.endswith(_ARCHIVES),
        hashes=frozenset(_checked_hashes(hashes, _STRONG_HASHES) + _checked_hashes(url_hashes, _LINK_HASHES)),
        origin=origin,
        line=line,
    )


def _as_pep508(text: str) -> Pep508 | None:
    """None for what can only be a path or a URL."""
    try:
        return Pep508(text)
    except InvalidRequirement as error:
        if _LOCATION.match(text) or re.split(r"[\[;]", text)[0].strip().lower().endswith(_ARCHIVES):
            return None
        raise ValueError(_first_line(error)) from None


def _as_location(text: str) -> tuple[str, set[str], Marker | None, str]:
    from pip_requirements_parser import PipError, parse_reqparts_from_string

    address, semicolon, marker = text.partition(";")
    # The grammar knows no backslash in a path, and drops the fragment of a file: URL that holds "../".
    address = address.replace("../", "%2E%2E/") if address.startswith("file:") else address.replace("\\", "/")
    text = address + semicolon + marker
    try:
        parts = parse_reqparts_from_string(text if is_url(text) or _LOCATION.match(text) else f"./{text}")
    except (PipError, ValueError) as error:
        raise ValueError(_first_line(error)) from None
    if parts.link is None:
        raise ValueError("neither a package name, a path nor a URL")
    egg = parts.requirement
    return egg.name if egg else "", {*parts.extras, *(egg.extras if egg else ())}, parts.marker, parts.link.url


def _split_address(location: str, folders: Sequence[Path]) -> tuple[str, list[str]]:
    """The absolute URL with only its `#subdirectory=`, and the hash that its fragment gave."""
    address, _, fragment = location.partition("#")
    fields = dict(field.partition("=")[::2] for field in re.split("[&#]", fragment))
    if not is_url(location) and not fields.keys() & {"egg", "subdirectory", *_LINK_HASHES}:
        address = location  # a folder's name may hold a #
    url = absolute_url(address, folders, vcs=True)
    if fields.get("subdirectory"):
        url += f"#subdirectory={fields['subdirectory']}"
    return url, [f"{name}:{fields[name]}" for name in _LINK_HASHES if name in fields][:1]


def _wheel_name(url: str, declared: str) -> str:
    name = parse_wheel_filename(unquote(urlsplit(url).path.rpartition("/")[2]))[0]
    if declared and canonicalize_name(declared) != name:
        raise ValueError(f"the wheel is one of {name}, not of {declared}")
    return name


def parse_marker(text: str) -> Marker:
    """Read a marker that stands by itself, as in a table."""
    if text.count("(") > _MOST_BRACKETS:
        raise ValueError(f"more than {_MOST_BRACKETS} pairs of brackets")
    _check_marker(marker := Marker(text))
    return marker


def _check_marker(marker: Marker | None) -> None:
    """Some markers parse and then fail on every machine, such as `os_name ~= "posix"`."""
    try:
        if marker is not None:
            marker.evaluate({"extra": "", "platform_release": "0"})
    except (ValueError, KeyError) as error:
        raise ValueError(f"its marker cannot be evaluated: {_first_line(error)}") from None


def _checked_hashes(texts: Sequence[str], digits: Mapping[str, int]) -> list[str]:
    for text in (hashes := [*map(str.lower, texts)]):
        algorithm, _, digest = text.partition(":")
        if len(digest) != digits.get(algorithm) or not _HEXADECIMAL.fullmatch(digest):
            raise ValueError("a hash is sha256:, sha384: or sha512: and then the whole digest in hexadecimal")
    return hashes


def _first_line(error: Exception) -> str:
    """packaging's further lines repeat the input, with its variables filled in."""
    return str(error).partition("\n")[0]
