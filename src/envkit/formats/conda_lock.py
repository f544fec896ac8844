"""conda-lock.yml. Its pip entries become a pylock's, and its categories that lock's dependency groups."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.pylock import Package
from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._model.conda import ARCHIVE_NAME, PLATFORMS, CondaPackage, CondaSection, platform_marker, storable_address
from envkit._model.errors import bad_input
from envkit._model.secrets import with_braces
from envkit._model.urls import Reference, local_path, url_filename
from envkit.formats import yaml_text
from envkit.formats.commands import argument
from envkit.formats.detection import Format, InputFile
from envkit.formats.lock import Lock, Origin
from envkit.formats.pylock import FORMAT, parse_pylock

Row = Mapping[str, Any]

_HEADER = "# Written by envkit in conda-lock's format. Install it with `envkit ensure` or `conda-lock install`.\n"


def read_lock(file: InputFile) -> Lock:
    document: Any = yaml_text.load(file.text, file.name)
    if not isinstance(document, dict):
        raise bad_input(file.name, "not a conda-lock.yml", "to make one, run `envkit lock` on an environment.yml")
    if _text(document.get("version", "1")) != "1":
        raise bad_input(file.name, f"its version is {document['version']}, and this envkit reads 1", "upgrade envkit")
    metadata = document["metadata"]
    table = json.loads((metadata.get("custom_metadata") or {}).get("envkit", "{}"))
    for key in table.keys() & {"variables", "python"}:
        table[key] = {name: _text(value) for name, value in table[key].items()}
    table["sources"] = [*map(_text, metadata.get("sources", ()))]
    rows = [*map(_checked_row, document["package"])]
    section = CondaSection(
        [_conda_package(row) for row in rows if row["manager"] == "conda"],
        [_text(one if isinstance(one, str) else one["url"]) for one in metadata["channels"]],
        {_text(one): _text(metadata["content_hash"].get(one, "")) for one in metadata["platforms"]},
        [row for row in rows if row["manager"] == "pip"],
    )
    _require_whole(section)
    command = f"envkit lock {'' if table['sources'] else 'SOURCE -o '}{argument(file.path)}"
    return _lock(section, table, file.path.parent, Origin(file.format, file.name, file.path, command))


def conda_lock(
    conda: Mapping[str, Iterable[CondaPackage]],
    pip: Mapping[str, Iterable[Package]],
    channels: Iterable[str],
    table: Mapping[str, Any],
    content_hashes: Mapping[str, str] | None = None,
) -> Lock:
    """A lock of these packages, each under its platform."""
    channels = [*channels]
    with_variables = [channel for channel in channels if "$" in channel]
    packages = [
        package._replace(platform=subdir, category="main", url=storable_address(package.url, with_variables))
        for subdir, listed in conda.items()
        for package in listed
    ]
    rows = [_pip_row(package, subdir) for subdir, listed in pip.items() for package in listed]
    projects = [row for row in rows if "path" in row]
    section = CondaSection(
        sorted(packages, key=lambda package: (package.name, package.platform)),
        [*map(storable_address, channels)],
        content_hashes or dict.fromkeys(conda, ""),
        sorted((row for row in rows if "path" not in row), key=lambda row: (row["name"], row["platform"])),
    )
    table = {**table, **({"projects": projects} if projects else {})}
    return _lock(section, table, Path(caller.cwd()), Origin(Format.CONDA_LOCK))


def dumps(lock: Lock) -> str:
    import yaml

    assert lock.conda
    table = {key: value for key, value in lock.table.items() if key != "sources"}
    metadata = {
        "channels": [{"url": url, "used_env_vars": re.findall(r"\$\{(\w+)\}", url)} for url in lock.conda.channels],
        "platforms": [*lock.conda.content_hashes],
        "sources": lock.table.get("sources", []),
        "custom_metadata": {"envkit": json.dumps(table, sort_keys=True)},
        "content_hash": dict(lock.conda.content_hashes),  # a required key comes last, so that a cut-off file shows
    }
    rows = [*map(_conda_row, lock.conda.packages), *lock.conda.pip_rows]
    # Through JSON, so that no two entries share an object, which YAML would write as an alias.
    document = json.loads(json.dumps({"version": 1, "package": rows, "metadata": metadata}))
    return _HEADER + yaml.safe_dump(document, sort_keys=False, width=120)


def _lock(section: CondaSection, table: Mapping[str, Any], base: Path, origin: Origin) -> Lock:
    """The table's `projects` are pip entries too: local folders, for which the format has no place."""
    rows: dict[tuple[str, str], list[Row]] = {}
    for row in (*section.pip_rows, *table.get("projects", ())):
        if row["platform"] in PLATFORMS:
            rows.setdefault((canonicalize_name(row["name"]), row["platform"]), []).append(row)
    categories = {*(package.category for package in section.packages), *(row["category"] for row in section.pip_rows)}
    data = {
        "lock-version": "1.0",
        "created-by": "envkit",
        "dependency-groups": sorted(set(map(canonicalize_name, categories))),
        "packages": [*map(_pylock_entry, rows.values())],
        "tool": {"envkit": {"format": FORMAT, **table}},
    }
    return Lock(parse_pylock(data, origin.name), base, conda=section, origin=origin)


def _require_whole(section: CondaSection) -> None:
    """YAML that is cut off between two entries is still YAML."""
    if not section.content_hashes:
        raise ValueError("it names no platform")
    for subdir in section.content_hashes:
        packages = section.on(subdir)
        if "python" not in packages:
            raise ValueError(f"it has no python for {subdir}, and envkit builds only environments that have one")
        for name in sorted(packages["python"].depends.keys() - packages.keys() - {"pip"}):
            if not name.startswith("__"):
                raise ValueError(f"it lacks {name}, which its python needs on {subdir}")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a list or a table stands where text belongs")
    return value


def _checked_row(read: Mapping[str, Any]) -> Row:
    """An entry as it is written, from one that was read with every value as text. Raises ValueError and its kin."""
    words = {key: read[key] for key in ("name", "version", "manager", "platform", "url")}
    words["category"] = read.get("category", "main")
    depends = dict(read.get("dependencies") or {})
    hashes = {kind: value for kind, value in read["hash"].items() if value not in ("", "null")}
    if not all(isinstance(value, str) for value in (*words.values(), *depends.values(), *hashes.values())):
        raise ValueError("a list or a table stands where text belongs")
    if words["manager"] not in ("conda", "pip"):
        raise ValueError(f"the manager of {words['name']} is neither conda nor pip")
    if words["manager"] == "conda":
        archive = ARCHIVE_NAME.fullmatch(url_filename(words["url"]))
        if not archive or archive.group(1, 2) != (words["name"], words["version"]):
            raise ValueError(f"the address of {words['name']} does not name the archive of version {words['version']}")
        hashes = {kind: hashes.get(kind, "").lower() for kind in ("md5", "sha256") if kind in hashes}
        if not hashes or not all(re.fullmatch("[0-9a-f]{32}|[0-9a-f]{64}", value) for value in hashes.values()):
            raise ValueError(f"{words['name']} has no whole hash")
        words["url"] = with_braces(words["url"])
    return _row(**words, depends=depends, hashes=hashes, direct=isinstance(read.get("source"), dict))


def _row(
    name: str,
    version: str,
    manager: str,
    platform: str,
    url: str,
    depends: Mapping[str, str],
    hashes: Mapping[str, str],
    category: str = "main",
    direct: bool = False,
) -> Row:
    entry = {"name": name, "version": version, "manager": manager, "platform": platform, "dependencies": dict(depends)}
    source = {"source": {"type": "url", "url": url}} if direct else {}
    return {**entry, "url": url, "hash": dict(hashes), **source, "category": category, "optional": category != "main"}


def _conda_package(row: Row) -> CondaPackage:
    sha256, md5 = (row["hash"].get(kind, "") for kind in ("sha256", "md5"))
    return CondaPackage(
        row["name"], row["version"], row["url"], sha256, md5, row["dependencies"], row["platform"], row["category"]
    )


def _conda_row(package: CondaPackage) -> Row:
    hashes = {"md5": package.md5, **({"sha256": package.sha256} if package.sha256 else {})}
    name, version, url = package[:3]
    return _row(name, version, "conda", package.platform, url, package.depends, hashes, package.category)


def _pip_row(package: Package, subdir: str) -> Row:
    """A package that `Lock.select` gave. A local project's row has a `path`."""
    if project := package.directory:
        path = str(Path(project.path, project.subdirectory or ""))
        return {"name": package.name, "platform": subdir, "path": path, "editable": bool(project.editable)}
    source = package.vcs or package.archive or package.sdist or (package.wheels or ())[0]
    url = Path(source.path).as_uri() if source.path else source.url or ""
    if package.vcs:
        url, hashes = f"{package.vcs.type}+{url}@{package.vcs.commit_id}", {"sha256": package.vcs.commit_id}
    else:
        hashes = {kind: digest for kind, digest in getattr(source, "hashes", {}).items() if kind in ("md5", "sha256")}
    if subdirectory := getattr(source, "subdirectory", None):
        url += f"#subdirectory={subdirectory}"
    return _row(package.name, str(package.version), "pip", subdir, url, {}, hashes, direct=package.is_direct)


def _pylock_entry(rows: Sequence[Row]) -> dict[str, Any]:
    """One package on one platform, which has a row for each of its categories."""
    row, categories = rows[-1], sorted({canonicalize_name(row.get("category", "main")) for row in rows})
    groups = " or ".join(f"{category!r} in dependency_groups" for category in categories)
    marker = platform_marker(row["platform"]) + ("" if "main" in categories else f" and ({groups})")
    named = {"name": canonicalize_name(row["name"]), "marker": marker}
    if "path" in row:
        return {**named, "directory": {"path": row["path"], "editable": row["editable"]}}
    reference, named = Reference.parse(row["url"]), {**named, "version": row["version"]}
    inside = {"subdirectory": reference.subdirectory} if reference.subdirectory else {}
    if reference.vcs:
        # Only the commit is recorded, which a check cannot hold against a branch or a tag.
        commit = row["hash"].get("sha256") or reference.revision
        repository = {"type": reference.vcs, "url": reference.url, "requested-revision": commit}
        return {**named, "vcs": {**repository, "commit-id": commit, **inside}}
    path = local_path(reference.url)
    file = {**({"path": str(path)} if path else {"url": reference.url}), "hashes": row["hash"]}
    if "source" in row:
        return {**named, "archive": {**file, **inside}}
    file["name"] = url_filename(reference.url)
    return {**named, **({"wheels": [file]} if file["name"].endswith(".whl") else {"sdist": file})}
