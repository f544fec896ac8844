"""Reading a spec of any format, with the settings that apply to it."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from envkit._model import caller
from envkit._model.builds import BuildSettings, combined
from envkit._model.conda import storable_address
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import StrPath
from envkit._model.indexes import IndexSettings
from envkit._model.lazy import Unpack
from envkit._model.options import PROJECT_OPTIONS, SpecOptions, reject_unknown
from envkit._model.overrides import replaced
from envkit._model.secrets import is_masked, usable_url
from envkit._model.urls import is_address
from envkit.formats.build_settings import build_table, caller_builds, constraint_line, locked_indexes, recorded_builds
from envkit.formats.detection import LARGEST_TEXT, Format, InputFile, open_input, require_spec
from envkit.formats.folder import CONDA, PIP, SETUP_FILES, TOOLS, UV, Choice, Folder, choose, locks_beside, unused_locks
from envkit.formats.lock import EVERY, Lock
from envkit.formats.locked import locked_spec
from envkit.formats.parts import Parts
from envkit.formats.requirements_txt import Problems, Reader, Source
from envkit.formats.settings import Layer, as_strings, caller_layer, merge
from envkit.formats.spec import Spec
from envkit.formats.variables import Variables
from envkit.formats.workspace import PYPROJECT

if TYPE_CHECKING:
    from envkit.formats.site import Site
    from envkit.formats.uv_settings import UvSite

Fetch = Callable[[str, IndexSettings], bytes]
SpecLike = StrPath | Sequence[str] | Lock | Spec


def read_spec(spec: SpecLike, **options: Unpack[SpecOptions]) -> Spec:
    """Read what a user asked for, with pip's settings on this machine. Only what is named by a URL is downloaded.

    Args:
        spec: A project's folder; the path of a requirements file, pyproject.toml, setup.py, script, environment.yml or
            lock, or its `https://` or `s3://` address; a list of requirement lines; or a `Lock`. A `Spec` is returned
            as it is, so every call that takes a spec takes one of these too.
        **options: The parts of a project, the overrides and the indexes.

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


def read_download(file: InputFile, **options: Unpack[SpecOptions]) -> Spec:
    """`read_spec`, for a file that has been downloaded."""
    return load_spec(file, fetch=_download, **options)


def load_spec(
    spec: StrPath | Sequence[str] | Lock | InputFile,
    *,
    fetch: Fetch | None = None,
    locked: bool = True,
    **options: Unpack[SpecOptions],
) -> Spec:
    """`read_spec`, where `fetch` gets an include that is a URL. Without it, such an include is refused.

    Unless `locked`, a folder is read as if it had no lock.
    """
    from envkit.formats.site import read_site  # a check reads no settings, and counts its imports
    from envkit.formats.uv_settings import read_uv_site

    reject_unknown(options)
    variables, problems = Variables(), Problems()
    caller, site = caller_layer(options), read_site(variables, with_cert=not options.get("cert"))

    def download_include(url: str) -> bytes:
        assert fetch
        return fetch(url, merge([caller, own.layer, imposed.layer, site.from_variables, site.from_files]))

    download = fetch and download_include
    if is_address(spec):
        spec = open_input(str(spec), merge([caller, site.from_variables, site.from_files]))
    own, imposed = Reader(variables, problems, download), Reader(variables, problems, download)
    written = _read(spec, own, Parts.of(options), variables, locked=locked)
    written = _overridden(written, own, variables, options, locked=locked)
    uv = read_uv_site(variables, own.layer.uv_file or written.path, own.layer.uv_table)
    for reference, origin in (*site.constraints, *uv.constraints):
        try:
            imposed.include(reference, Source(), constraint=True)
        except ValueError as error:
            problems.add(origin, reference, error)
    problems.raise_any()
    imposed.layer.values.pop("require_hashes", None)
    urls = [
        item.url
        for item in (*written.requirements, *written.constraints, *written.overrides, *imposed.constraints)
        if item.url
    ]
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
        site_files=(*written.site_files, *site.files, *uv.files, *imposed.files, *limits.files),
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


def _by_precedence(pip: "Site", uv: "UvSite") -> list[Layer]:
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
    reader = Reader.offline()
    for source in lock.sources:
        with contextlib.suppress(EnvkitError):
            _read(source, reader, Parts(lock.extras, lock.groups), Variables(), locked=False)
    return [one.url for one in (*reader.requirements, *reader.constraints) if one.url]


def site_spec(**options: Unpack[SpecOptions]) -> Spec:
    """The site's and the caller's settings, with no requirements."""
    kept = {name: value for name, value in options.items() if name not in PROJECT_OPTIONS}
    return read_spec([], **cast(SpecOptions, kept))


def source_spec(spec: StrPath | Sequence[str] | Lock, **options: Unpack[SpecOptions]) -> Spec:
    """`read_spec` for what a lock is to be made from: a folder is read as if it had none."""
    return load_spec(spec, fetch=_download, locked=False, **options)


def written_spec(
    spec: StrPath | InputFile,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    options: SpecOptions | None = None,
) -> tuple[Spec, dict[str, bool]]:
    """What a file itself asks for, read with no site setting, secret or network; and `Reader.unfetched`."""
    reader = Reader.offline()
    options = {**(options or {}), "extras": extras, "groups": groups}
    written = _read(spec, reader, Parts.of(options), Variables(), locked=False)
    written = _overridden(written, reader, Variables(), options, locked=False)
    reader.problems.raise_any()
    if reader.layer.values.get("ties"):  # uv's settings may say what the name of an index means
        from envkit.formats.uv_settings import read_uv_site

        uv = read_uv_site(Variables(), reader.layer.uv_file or written.path, reader.layer.uv_table)
        written = dataclasses.replace(written, indexes=merge([reader.layer, *uv.layers]))
    return written, reader.unfetched


def _read(
    spec: StrPath | Sequence[str] | Lock | InputFile,
    reader: Reader,
    parts: Parts,
    variables: Variables,
    *,
    locked: bool,
) -> Spec:
    """Index options are left in `reader`, and bad lines in its `problems`."""
    if isinstance(spec, Lock):
        own = _named_lock(spec, parts if locked else Parts())
    elif isinstance(spec, str | os.PathLike) and (found := _project_at(Path(caller.abspath(spec)), reader, locked)):
        from envkit.formats.project import read_project

        own = read_project(*found, parts, reader, variables)
    else:
        file = spec if isinstance(spec, InputFile) else _open(spec)
        own = _read_file(file, reader, parts, locked)
        own = dataclasses.replace(own, path=None) if file.address else own
    if own.lock:
        own = _with_tools_settings(own, own.lock, reader)
    return dataclasses.replace(
        own,
        requirements=tuple(reader.requirements),
        constraints=tuple(reader.constraints),
        files=tuple(dict.fromkeys([*filter(None, [own.path]), *reader.files])),
    )


def _with_tools_settings(spec: Spec, lock: Lock, reader: Reader) -> Spec:
    """The spec with what its lock's own tool would go by: one environment, its Python and that tool's settings."""
    lock = lock.environment([*spec.extras, *spec.groups])
    read_settings = getattr(lock.origin.format.module, "read_settings", None)
    known = len(reader.layer.values.get("ignored", ()))
    site_files = (*spec.site_files, *(read_settings(lock, reader) if read_settings else ()))
    # Other settings matter only to resolving, and these to the install.
    findings = (*spec.findings, *reader.layer.values.get("ignored", ())[known:])
    python = lock.origin.python or spec.python
    return dataclasses.replace(spec, lock=lock, python=python, site_files=site_files, findings=findings)


def _project_at(path: Path, reader: Reader, locked: bool) -> tuple[Folder, Choice] | None:
    """A folder, or a file that stands for its folder: a setup.py, or a tool's lock beside its project."""
    if os.path.isdir(path):
        folder = Folder.around(path, reader.problems)
        return folder, choose(folder, locked=locked)
    if not os.path.isfile(path):
        return None
    if path.name in SETUP_FILES:
        return Folder.at(path.parent, reader.problems), Choice(PIP, path)
    tool = next((tool for tool in TOOLS if tool.lock == path.name and tool not in (PIP, CONDA)), None)
    if tool is None or (tool.installs_project and not os.path.isfile(path.with_name(PYPROJECT))):
        return None
    folder = Folder.at(path.parent, reader.problems)
    return (folder, Choice(tool, path)) if folder.lock_of(tool) == path else None


def _read_file(file: InputFile, reader: Reader, parts: Parts, locked: bool) -> Spec:
    require_spec(file)
    if file.format is Format.UV_LOCK:
        exported: Spec = file.format.module.read_project_lock(file, None, parts)
        return dataclasses.replace(exported, path=file.path)
    if file.format.is_lock:
        return dataclasses.replace(_named_lock(Lock.parse(file), parts if locked else Parts()), path=file.path)
    if parts.package or parts.all_packages:
        fix = "name the workspace's folder"
        raise bad_input(file.name or "the list of requirements", "only a workspace has members to choose from", fix)
    groups = tuple(name for name in parts.groups if name not in parts.no_groups)
    if EVERY in groups and parts.no_groups and file.format is Format.PYPROJECT:
        groups = parts.chosen_groups((), file.format.module.groups_in(file))
    own: Spec = file.format.module.read_spec(file, reader, parts.extras, groups)
    own = dataclasses.replace(own, extras=parts.extras, groups=groups)
    if not file.name:
        return own
    locks = locks_beside(file.path, script=file.format is Format.SCRIPT) if locked and file.path.is_file() else []
    locks += [one.with_name(UV.lock) for one in [reader.layer.uv_file] if one and one != file.path and locks]
    findings = (*own.findings, *unused_locks(file.path, locks))
    return dataclasses.replace(own, path=file.path, findings=findings, site_files=(*own.site_files, *locks))


def _named_lock(lock: Lock, parts: Parts) -> Spec:
    """Here the groups that are named take the place of the lock's default ones."""
    return locked_spec(lock, parts, lock.base, keep_defaults=not parts.groups)


def _overridden(spec: Spec, own: Reader, variables: Variables, options: SpecOptions, *, locked: bool) -> Spec:
    """Add the caller's overrides, and put every override in place of the spec's own lines for that package."""
    files, reader = as_strings(options.get("overrides")), Reader(variables, own.problems, None, offline=True)
    if files and spec.lock and locked:
        raise bad_input("--overrides", f"{spec.lock.name} is installed as it is", "name what it was made from")
    for name in files:
        file = open_input(name)
        reader.read(file.text, Source.of(file))
    for one in (one for one in reader.requirements if not one.name):
        own.problems.add(one.origin, str(one), "an override names a package")
    given = [one for one in reader.requirements if one.name]
    overrides = (*given, *(one for one in spec.overrides if not any(one.name == other.name for other in given)))
    requirements = replaced(spec.requirements, overrides, spec.excluded)
    return dataclasses.replace(
        spec,
        requirements=tuple(requirements),
        overrides=overrides,
        no_deps=bool(options.get("no_deps")),
        files=(*spec.files, *reader.files),
    )


def _open(spec: StrPath | Sequence[str]) -> InputFile:
    if not isinstance(spec, str | os.PathLike):
        lines = list(spec)
        if not all(isinstance(line, str) for line in lines):
            raise TypeError("a spec is a path, or a list of strings")
        return InputFile(Format.REQUIREMENTS, "", Path(), "\n".join(line.rstrip("\r\n") for line in lines))
    name = os.fspath(spec)
    if not os.path.lexists(name) and not is_address(name) and re.search(r"[=<>]=|[<>\n]|^[\w-]+$", name):
        fix = "a spec is a file or a folder; from Python, requirements can also be given as a list of lines"
        raise bad_input(name[:200], "no such file", fix)
    return open_input(name)


def _download(url: str, settings: IndexSettings) -> bytes:
    from envkit._remote import read_address  # few specs need it, and it is slow to import

    return read_address(url, LARGEST_TEXT, settings)
