"""What `conda list` prints for another machine to install: with `--explicit` addresses, with `--export` builds."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.pylock import Package
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model import caller
from envkit._model.conda import (
    ARCHIVE_NAME,
    DEFAULT_CHANNEL,
    PLATFORMS,
    CondaPackage,
    CondaSection,
    storable_address,
    subdir_of,
)
from envkit._model.errors import bad_input
from envkit._model.files import read_text
from envkit._model.secrets import with_braces
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._model.urls import url_filename
from envkit.formats import yaml_text
from envkit.formats.addresses import absolute_url
from envkit.formats.commands import argument
from envkit.formats.detection import LARGEST_TEXT, InputFile
from envkit.formats.lock import EVERY, Lock, Origin
from envkit.formats.packages import note
from envkit.formats.pylock import new_pylock
from envkit.formats.requirements_txt import Problems, Reader

_EXPLICIT = "@EXPLICIT"
_PLATFORM = re.compile(r"(?m)^[ \t]*# *platform: *(\S+)")
_BUILD = re.compile(r"(?:(\S+)::)?(\w[\w.+-]*) ?= ?([\w.+!-]+) ?= ?([\w.+<>]+)", re.ASCII)
_HASH = re.compile(r"([0-9a-f]{32})|(?:sha256:)?([0-9a-f]{64})|")
_PIP_BUILDS, _DEVELOP_BUILDS = ("pypi_0", "<pip>"), ("dev_0", "<develop>")
_CONFIG_FILES = ("~/.mambarc", "~/.condarc", "~/.conda/.condarc", "~/.config/conda/.condarc", "/etc/conda/.condarc")
_LONGEST_LINE = 5000


def read_lock(file: InputFile) -> Lock:
    lines = [(number, re.split(r"(?:^|\s)#", line)[0].strip()) for number, line in enumerate(_lines(file.text), 1)]
    explicit, problems = any(line.upper() == _EXPLICIT for _, line in lines), Problems()
    found: list[CondaPackage | Package] = []
    for number, line in lines:
        try:
            if len(line) > _LONGEST_LINE:
                raise ValueError(f"longer than the limit of {_LONGEST_LINE:,} characters")
            if line and line.upper() != _EXPLICIT:
                found.append(_archive(line, file.path.parent) if explicit else _build(line))
        except ValueError as error:
            problems.add(f"{file.name}:{number}", line, error)
    problems.raise_any()
    conda, pip = [one for one in found if isinstance(one, CondaPackage)], [p for p in found if isinstance(p, Package)]
    subdir = _platform(file, conda)
    if "python" not in {package.name for package in conda}:
        raise bad_input(file.name, "it lists no python, and envkit builds only environments that have one")
    first: dict[str, CondaPackage] = {}
    for package in conda:
        if first.setdefault(package.name, package) != package:
            raise bad_input(file.name, f"it lists both {first[package.name]} and {package}", "keep one of them")
    channels = dict.fromkeys(package.url.rsplit("/", 2)[0] for package in conda) if explicit else _channels()
    section = CondaSection([one._replace(platform=subdir) for one in first.values()], [*channels], {subdir: ""})
    command = f"conda list {'--explicit --md5' if explicit else '--export'} > {argument(file.path)}"
    origin = Origin(file.format, file.name, file.path, command)
    return Lock(new_pylock(pip), file.path.parent, conda=section, origin=origin)


def read_settings(lock: Lock, reader: Reader) -> list[Path]:
    if lock.conda is None or all(package.has_address for package in lock.conda.packages):
        return []
    for name in ("CONDA_CHANNELS", "CONDARC"):
        reader.variables.get(name)  # which notes it
    return _config_files()


def _lines(text: str) -> Iterator[str]:
    return (line.replace("\xa0", " ").strip("\ufeff\u200b") for line in text.split("\n"))


def _archive(line: str, folder: Path) -> CondaPackage:
    location, _, fragment = line.partition("#")
    url = absolute_url(with_braces(location), [folder])
    archive, digest = ARCHIVE_NAME.fullmatch(url_filename(url)), _HASH.fullmatch(fragment.lower())
    if not archive:
        raise ValueError(f"after {_EXPLICIT}, a line is the address of a .conda or .tar.bz2 file")
    if not digest:
        raise ValueError("what follows the # is neither a whole MD5 nor a whole SHA-256")
    return CondaPackage(archive[1].lower(), archive[2], url, digest[2] or "", digest[1] or "", {})


def _build(line: str) -> CondaPackage | Package:
    match = _BUILD.fullmatch(line)
    if not match:
        raise ValueError("in conda's export, a line is name=version=build; anything looser goes in an environment.yml")
    channel, name, version, build = match.groups()
    if build in _DEVELOP_BUILDS:
        raise ValueError("it was installed from a folder that the list does not name; remove the line")
    if build in _PIP_BUILDS:
        return Package(name=canonicalize_name(name), version=Version(version), tool=note(indexes=[EVERY]))
    return CondaPackage(name.lower(), version, f"{name}-{version}-{build}.conda", "", "", {}, channel=channel or "")


def _platform(file: InputFile, packages: Sequence[CondaPackage]) -> str:
    """The header's, or else that of the addresses, or else this machine's."""
    in_addresses = {package.url.split("/")[-2] for package in packages if package.has_address} & PLATFORMS.keys()
    named = sorted({*_PLATFORM.findall(file.text), *in_addresses}) or [subdir_of(Target())]
    if len(named) > 1:
        raise bad_input(file.name, f"it mixes the platforms {join_words(named)}")
    if named[0] not in PLATFORMS:
        raise bad_input(file.name, f"{named[0]} is none of the platforms {join_words(PLATFORMS)}")
    return named[0]


def _config_files() -> list[Path]:
    return [
        Path(caller.abspath(caller.expanduser(name)))
        for name in (caller.environ().get("CONDARC"), *_CONFIG_FILES)
        if name
    ]


def _channels() -> list[str]:
    """An export names no channel, so conda's settings on this machine do."""
    channels = [name.strip() for name in caller.environ().get("CONDA_CHANNELS", "").split(",")]
    for path in filter(os.path.isfile, _config_files()):
        settings = yaml_text.load(read_text(path, limit=LARGEST_TEXT), str(path))
        table = settings if isinstance(settings, dict) else {}
        alias, mirrors = str(table.get("channel_alias") or "").rstrip("/"), table.get("default_channels")
        for name in map(str, table.get("channels") or ()):
            named = mirrors if name == "defaults" and mirrors else [name]
            channels += [f"{alias}/{one}" if alias and "://" not in one and one != "defaults" else one for one in named]
    listed = (storable_address(name) for name in channels if name and not name.endswith("nodefaults"))
    return [*dict.fromkeys(listed)] or [DEFAULT_CHANNEL]
