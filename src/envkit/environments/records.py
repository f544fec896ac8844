"""Holding installed files against the RECORD of the wheels that they came from."""

import binascii
import csv
import glob
import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._store.inventory import FOLDER, Inventory
from envkit._uv.layout import LOCK_FILE


class Claim(NamedTuple):
    """One line of a RECORD. `path` starts at the site folder; `sha256` is in hex, where the line has one."""

    path: str
    sha256: str | None
    size: int | None


class Audit(NamedTuple):
    """`faults` says what is wrong with each path, and `owners` who claims it. `rivals` ship one path differently."""

    faults: Mapping[str, str]
    owners: Mapping[str, Collection[str]]
    rivals: Collection[str]


def read_claims(record: str) -> Iterator[Claim]:
    for row in csv.reader(record.splitlines()):
        path, recorded, size, *_ = *row, "", "", ""
        if path and "__pycache__" not in path:
            yield Claim(path, _hex(recorded), int(size) if size.isdecimal() else None)


def _hex(recorded: str) -> str | None:
    algorithm, _, encoded = recorded.partition("=")
    if algorithm != "sha256":
        return None
    try:
        return (
            encoded
            if len(encoded) == 64
            else binascii.a2b_base64(encoded.replace("-", "+").replace("_", "/") + "==").hex()
        )
    except ValueError:
        return encoded


def audit(
    root: str, sites: Sequence[str], inventory: Inventory, scaffold: Collection[str], installed: Collection[str]
) -> Audit:
    """Find what is changed, missing or extra. `scaffold` are the paths that were there before the install."""
    claims: dict[str, dict[str, str | None]] = defaultdict(dict)
    for site in sites:
        prefix = os.path.relpath(site, root).replace(os.sep, "/")
        for record in caller.checking(glob.glob("*.dist-info/RECORD", root_dir=site)):
            owner = canonicalize_name(record.partition(".dist-info")[0].rpartition("-")[0])
            if owner not in installed and f"{prefix}/{record.replace(os.sep, '/')}" in scaffold:
                continue  # conda's packages and a seeded pip have RECORDs that do not tell what they install
            with open(os.path.join(site, record), encoding="utf-8", errors="replace") as file:
                for claim in read_claims(file.read()):
                    path = f"{prefix}/{claim.path}"
                    claims[posixpath.normpath(path) if "./" in path else path][owner] = claim.sha256
    hashes, faults, rivals = inventory.file_hashes(), {}, set[str]()
    for path, promised in claims.items():
        if path not in inventory.contents:
            if not path.endswith("/"):
                faults[path] = "is missing"
        elif path in hashes and hashes[path] not in promised.values() and None not in promised.values():
            faults[path] = "differs from its wheel's RECORD"
        if len(promised) > 1 and len(set(promised.values())) > 1:
            rivals.update(promised)
    for path, content in inventory.contents.items():
        if path not in claims and path not in scaffold and content != FOLDER and path != LOCK_FILE:
            faults[path] = "is in no wheel's RECORD"
    return Audit(faults, claims, rivals)
