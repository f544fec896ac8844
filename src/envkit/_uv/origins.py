"""Writing `direct_url.json` as uv would have, for a package that it was given as a scratch or cached wheel."""

import base64
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote

from packaging.pylock import Package
from packaging.utils import canonicalize_name

from envkit._model.files import write_atomically
from envkit._model.secrets import storable_url


def record_origin(sites: Iterable[str], package: Package) -> None:
    """Note in the installed `package` which folder, repository or archive it came from, without secrets."""
    data = json.dumps(_origin(package), separators=(",", ":")).encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
    for info in _dist_infos(sites, package):
        start = f"{info.name}/direct_url.json,".encode()
        rows = [row for row in (info / "RECORD").read_bytes().splitlines() if not row.startswith(start)]
        rows.append(b"%bsha256=%b,%d" % (start, digest, len(data)))
        write_atomically(info / "direct_url.json", data)
        write_atomically(info / "RECORD", b"\n".join([*rows, b""]))


def lost_label(sites: Iterable[str], package: Package) -> bool:
    """Whether the installed wheel has a build label in its file name alone. Only its origin then tells the build."""
    if not (package.wheels and package.version and package.version.local):
        return False
    from importlib.metadata import PathDistribution  # slow to import

    return any("+" not in PathDistribution(info).version for info in _dist_infos(sites, package))


def _dist_infos(sites: Iterable[str], package: Package) -> list[Path]:
    infos = (info for site in sites for info in Path(site).glob("*.dist-info"))
    return [info for info in infos if canonicalize_name(info.stem.rpartition("-")[0]) == package.name]


def _origin(package: Package) -> dict[str, object]:
    if folder := package.directory:
        url = _file_url(Path(folder.path, folder.subdirectory or ""))
        return {"url": url, "dir_info": {"editable": True} if folder.editable else {}}
    where = package.vcs or package.archive or (package.wheels or ())[0]
    origin: dict[str, object] = {"url": _file_url(Path(where.path)) if where.path else storable_url(where.url or "")}
    if vcs := package.vcs:
        revision = vcs.requested_revision or vcs.commit_id
        origin["vcs_info"] = {"vcs": vcs.type, "commit_id": vcs.commit_id, "requested_revision": revision}
    else:
        origin["archive_info"] = {}
    subdirectory = getattr(where, "subdirectory", None)
    return origin | ({"subdirectory": subdirectory} if subdirectory else {})


def _file_url(path: Path) -> str:
    """uv escapes fewer characters than pathlib does."""
    return quote(unquote(path.as_uri(), errors="surrogateescape"), safe="/:@!$&'()*+,;=[]^|", errors="surrogateescape")
