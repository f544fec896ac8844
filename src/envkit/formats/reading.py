"""Reading a spec of any format, with the settings that apply to it."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from packaging.utils import canonicalize_name

from envkit._model.builds import BuildSettings, combined
from envkit._model.conda import storable_address
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import StrPath
from envkit._model.indexes import IndexSettings
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions, reject_unknown
from envkit._model.secrets import is_masked, usable_url
from envkit.formats.build_settings import build_table, caller_builds, constraint_line, locked_indexes, recorded_builds
from envkit.formats.detection import Format, InputFile, open_input
from envkit.formats.lock import Lock
from envkit.formats.requirements_txt import Problems, Reader, Source
from envkit.formats.settings import Layer, as_strings, caller_layer, merge
from envkit.formats.site import Site, read_site
from envkit.formats.spec import Spec
from envkit.formats.uv_settings import UvSite, read_uv_site
from envkit.formats.variables import Variables

Fetch = Callable[[str, IndexSettings], bytes]
SpecLike = StrPath | Sequence[str] | Lock | Spec

_OTHER_TOOLS = {
    "Pipfile": "export it: pipenv requirements > requirements.txt",
    "Pipfile.lock": "export it: pipenv requirements > requirements.txt",
    "setup.py": "to install the project, write `.` in a requirements file",
    "setup.cfg": "to install the project, write `.` in a requirements file",
}
_NO_SPECS = {
    Format.BUNDLE: ("a bundle, which only ensure and run take", "name the spec or the lock that it was made from"),
    Format.FINGERPRINT: ("JSON, which is no spec", "to lock what a fingerprint lists, use `envkit capture --python`"),
    Format.PROGRAM: ("a program, not a spec", "to lock what an interpreter has, use `envkit capture --python`"),
}


def read_spec(spec: SpecLike, **options: Unpack[SpecOptions]) -> Spec:
    """Read what a user asked for, with pip's settings on this machine. Only an include that is a URL is downloaded.

    Args:
        spec: The path of a requirements file, pyproject.toml, script, environment.yml or lock; a list of requirement
            lines; or a `Lock`. A `Spec` is returned as it is, so every call that takes a spec takes one of these too.
        **options: The extras, groups and indexes.

    Raises:
        InputError: The spec is unreadable. The report lists every bad line.

    Example:
        >>> [str(requirement) for requirement in read_spec(["NumPy >= 1.26"]).requirements]
        ['numpy>=1.26']
    """
    if isinstance(spec, Spec):
        reject_unknown(options)
        if given := sorted(name for name, value in options.items() if value and value != spec.options.get(name)):
            raise bad_input(given[0], "a Spec has its options already", "give this one to read_spec")
        return spec
    return load_spec(spec, fetch=_download, **options)


def load_spec(
    spec: StrPath | Sequence[str] | Lock, *, fetch: Fetch | None = None, **options: Unpack[SpecOptions]
) -> Spec:
    """`read_spec`, where `fetch` gets an include that is a URL. Without it, such an include is refused."""
    reject_unknown(options)
    variables, problems = Variables(), Problems()
    caller, site = caller_layer(options), read_site(variables, with_cert=not options.get("cert"))

    def download_include(url: str) -> bytes:
        assert fetch
        return fetch(url, merge([caller, own.layer, imposed.layer, site.from_variables, site.from_files]))

    download = fetch and download_include
    own, imposed = Reader(variables, problems, download), Reader(variables, problems, download)
    written = _read(spec, own, as_strings(options.get("extras")), as_strings(options.get("groups")))
    uv = read_uv_site(variables, written.path, own.layer.uv_table)
    for reference, origin in (*site.constraints, *uv.constraints):
        try:
            imposed.include(reference, Source(), constraint=True)
        except ValueError as error:
            problems.add(origin, reference, error)
    problems.raise_any()
    imposed.layer.values.pop("require_hashes", None)
    urls = [item.url for item in (*written.requirements, *written.constraints, *imposed.constraints) if item.url]
    urls += [usable_url(channel) for channel in written.channels if channel.startswith("http")]  # for their logins
    urls += _omitted_addresses(written.lock)
    layers = [caller, own.layer, imposed.layer, *_by_precedence(site, uv), _locks_indexes(written.lock)]
    indexes = dataclasses.replace(merge(layers), direct_urls=tuple(urls))
    for url in (*indexes.addresses(), *map(storable_address, written.channels)):
        variables.note_secrets(url)
    for tie in (tie for tie in indexes.ties if not any(index.name == tie.index for index in indexes.declared)):
        raise bad_input(tie.origin, f"{tie.package} is tied to the index {tie.index}, and no index has that name")
    indexes = _with_builds(indexes, written.lock, options, limits := Reader(variables, problems, download))
    portable = merge([layer for layer in layers if layer.source in ("caller", "spec") and layer is not imposed.layer])
    return dataclasses.replace(
        written,
        site_constraints=tuple(imposed.constraints),
        indexes=indexes,
        build_table=build_table(portable, indexes.builds.constraints, options),
        site_files=(*site.files, *uv.files, *imposed.files, *limits.files),
        variables=variables.used,
        options=cast(SpecOptions, {name: value for name, value in options.items() if value}),
    )


def _with_builds(indexes: IndexSettings, lock: Lock | None, options: SpecOptions, reader: Reader) -> IndexSettings:
    """The settings with their files of build constraints read, and with what a lock records, which only flags beat."""
    for reference, origin in indexes.builds.constraint_files:
        try:
            reader.include(reference, Source(), constraint=True)
        except ValueError as error:
            reader.problems.add(origin, reference, error)
    reader.problems.raise_any()
    parts = [indexes.builds, BuildSettings(constraints=tuple(map(constraint_line, reader.constraints)))]
    if lock is None:
        return dataclasses.replace(indexes, builds=combined(parts))
    builds = combined([caller_builds(options), recorded_builds(lock), *parts])
    return dataclasses.replace(indexes, builds=builds, for_builds=locked_indexes(lock, indexes, options))


def _by_precedence(pip: Site, uv: UvSite) -> list[Layer]:
    """A project with settings for uv is uv's. Elsewhere, variables come before files, and pip before uv."""
    if uv.is_project:
        return [*uv.layers, pip.from_variables, pip.from_files]
    variables = [layer for layer in uv.layers if layer.source == "uv variables"]
    return [pip.from_variables, *variables, pip.from_files, *(one for one in uv.layers if one.source != "uv variables")]


def _locks_indexes(lock: Lock | None) -> Layer:
    """The indexes that a lock's files lie on, for the logins that go by their names. They are asked for nothing new."""
    layer = Layer()
    for index in lock.indexes if lock else ():
        with contextlib.suppress(ValueError):
            layer.declare(dataclasses.replace(index, explicit=True))
    return layer


def _omitted_addresses(lock: Lock | None) -> list[str]:
    """The addresses in a lock's source, if it is still there and the lock has one of them without its secret."""
    if lock is None or not any(one.address and is_masked(one.address.url) for one in lock.packages):
        return []
    reader = Reader(Variables(), Problems(), None, offline=True)
    for source in lock.sources:
        with contextlib.suppress(EnvkitError):
            _read(source, reader, lock.extras, lock.groups)
    return [one.url for one in (*reader.requirements, *reader.constraints) if one.url]


def site_spec(**options: Unpack[SpecOptions]) -> Spec:
    """The site's and the caller's settings, with no requirements."""
    options.pop("extras", None)
    options.pop("groups", None)
    return read_spec([], **options)


def written_spec(
    spec: StrPath | InputFile, extras: Sequence[str] = (), groups: Sequence[str] = ()
) -> tuple[Spec, dict[str, bool]]:
    """What a file itself asks for, read with no site setting, secret or network; and `Reader.unfetched`."""
    reader = Reader(Variables(), Problems(), None, offline=True)
    written = _read(spec, reader, extras, groups)
    reader.problems.raise_any()
    if reader.layer.values.get("ties"):  # uv's settings may say what the name of an index means
        uv = read_uv_site(Variables(), written.path, reader.layer.uv_table)
        written = dataclasses.replace(written, indexes=merge([reader.layer, *uv.layers]))
    return written, reader.unfetched


def _read(
    spec: StrPath | Sequence[str] | Lock | InputFile, reader: Reader, extras: Sequence[str], groups: Sequence[str]
) -> Spec:
    """Index options are left in `reader`, and bad lines in its `problems`."""
    path = None
    if isinstance(spec, Lock):
        own = _locked(spec)
    else:
        file = spec if isinstance(spec, InputFile) else _open(spec)
        path = file.path if file.name else None
        if file.format in _NO_SPECS:
            raise bad_input(file.name, *_NO_SPECS[file.format])
        is_lock = file.format.is_lock
        own = _locked(Lock.parse(file)) if is_lock else file.format.module.read_spec(file, reader, extras, groups)
    return dataclasses.replace(
        own,
        requirements=tuple(reader.requirements),
        constraints=tuple(reader.constraints),
        extras=tuple(sorted(set(map(canonicalize_name, extras)))),
        groups=tuple(sorted(set(map(canonicalize_name, groups)))),
        path=path,
        files=tuple(dict.fromkeys([*filter(None, [path]), *reader.files])),
    )


def _locked(lock: Lock) -> Spec:
    return Spec(lock=lock, requires_python=lock.pylock.requires_python)


def _open(spec: StrPath | Sequence[str]) -> InputFile:
    if not isinstance(spec, str | os.PathLike):
        lines = list(spec)
        if not all(isinstance(line, str) for line in lines):
            raise TypeError("a spec is a path, or a list of strings")
        return InputFile(Format.REQUIREMENTS, "", Path(), "\n".join(line.rstrip("\r\n") for line in lines))
    name = os.fspath(spec)
    if fix := _OTHER_TOOLS.get(os.path.basename(name)):
        raise bad_input(name, "not a format that envkit installs from", fix)
    if os.path.isdir(os.path.abspath(name)):
        raise bad_input(name, "a folder, not a file", "name its requirements.txt, pyproject.toml or pylock.toml")
    if not os.path.lexists(name) and re.search(r"[=<>]=|[<>\n]|^[\w-]+$", name):
        fix = "a spec is a file; from Python, requirements can also be given as a list of lines"
        raise bad_input(name[:200], "no such file", fix)
    return open_input(name)


def _download(url: str, settings: IndexSettings) -> bytes:
    from envkit._index.fetch import fetch_include  # few specs need it, and it is slow to import

    return fetch_include(url, settings)
