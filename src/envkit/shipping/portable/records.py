"""Keeping the installers' records true to the files that travel, and free of secrets."""

import base64
import json
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

from envkit._conda.activation import activation_variables
from envkit._model.conda import storable_address
from envkit._model.errors import bad_input
from envkit._model.secrets import is_secret_variable, redact
from envkit._model.text import join_words
from envkit.shipping.portable.tree import Member, Tree

logger = logging.getLogger(__name__)

_MACHINES_OWN = ("link", "extracted_package_dir", "package_tarball_full_path", "auth")
_SETTING = re.compile(rb"""(?m)^[ \t]*(?:export[ \t]+)?(\w+)=["']?([^$\n"']+)["']?[ \t]*$""")
_LARGEST_GENERATED = 1 << 20
_USUAL_ROOM = 255
_SYSCONFIG = """
def _moved(old, new=__import__("os").path.abspath(__file__).rsplit("/", 3)[0]):
    build_time_vars.update({{k: v.replace(old, new) for k, v in build_time_vars.items() if isinstance(v, str)}})
_moved({prefix!a})
"""


def amend_wheel_records(tree: Tree) -> None:
    """Take logins out of where packages came from, and give each rewritten file its new hash in RECORD."""
    for path in [path for path in tree if path.endswith(".dist-info/direct_url.json") and tree[path].is_file]:
        tree.rewrite(path, os.fsencode(redact(os.fsdecode(tree[path].read()))))
    swaps = {
        _as_recorded(old): b"%b,%d" % (_as_recorded(tree[p].content), tree[p].size) for p, old in tree.replaced.items()
    }
    suspects = re.compile(rb"(?m)^((?:\.\./.*|[^/\n]*|.*/direct_url\.json),sha256=)([\w-]{43}),\d*")
    for path in [path for path in tree if path.endswith(".dist-info/RECORD") and tree[path].is_file]:
        text = tree[path].read()
        if any(old in text for old in swaps):
            tree.rewrite(path, suspects.sub(lambda row: row[1] + swaps[row[2]] if row[2] in swaps else row[0], text))


def _as_recorded(sha256: str) -> bytes:
    return base64.urlsafe_b64encode(bytes.fromhex(sha256)).rstrip(b"=")


class CondaRecords:
    """What conda's records say of a prefix, once `amend` has been through them.

    `bound` has each file that still names the prefix: for a binary the longest path that it has room for, and 0 for a
    text. `owners` are the packages whose programs do, `depends` all that any package requires, and `variables` those
    that are set when it is active.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree, self._site, self.prefix = tree, tree.site, tree.roots[0]
        self._folder = next(filter(os.path.isdir, tree.roots))
        self.bound: dict[str, int] = {}
        self.owners: set[str] = set()
        self.depends: set[str] = set()
        self.variables: dict[str, str] = {}

    def amend(self) -> None:
        tree, owned = self._tree, set[str]()
        self._move_sysconfig()
        self._move_activation()
        for path in tree.children("conda-meta"):
            if path.endswith(".json") and tree[path].is_file:
                try:
                    record = json.loads(tree[path].read())
                    owned.update(record.get("files") or ())
                    self.depends.update(record.get("depends") or ())
                    self._amend(record)
                except (ValueError, AttributeError, KeyError, TypeError):
                    raise bad_input(
                        f"{self._folder}/{path}", "the record is damaged", "install that package again"
                    ) from None
                tree.rewrite(path, json.dumps(record, sort_keys=True).encode())
            else:  # the history has command lines, and the state has variables
                del tree[path]
        self._keep_public_settings(owned)
        for path, member in tree.items():  # such as a cache that a package's script wrote when it was installed
            unowned = member.is_file and path not in owned and not path.startswith((self._site, "conda-meta/"))
            if unowned and member.size < _LARGEST_GENERATED and path.startswith(("lib/", "etc/", "share/")):
                text = member.read()
                if os.fsencode(self.prefix) in text and b"\0" not in text and not self._in_wheel(path):
                    self.bound[path] = 0

    def _in_wheel(self, path: str) -> bool:
        records = (one for name, one in self._tree.items() if name.endswith(".dist-info/RECORD") and one.is_file)
        return any(os.fsencode(f"../{path},") in record.read() for record in records)

    def _move_sysconfig(self) -> None:
        for path in self._tree.children(self._site.rpartition("/")[0]):
            if re.search(r"/_sysconfigdata\w*[-\w]*\.py$", path) and self._tree[path].is_file:
                self._tree.rewrite(path, self._tree[path].read() + _SYSCONFIG.format(prefix=self.prefix).encode())

    def _move_activation(self) -> None:
        tree, prefix = self._tree, os.fsencode(self.prefix)
        for path in [path for path in tree.children("etc/conda/activate.d") if tree[path].is_file]:
            lines = tree[path].read().splitlines(keepends=True) if path.endswith(".sh") else ()
            if any(prefix in line for line in lines):
                moved = (line if b"'" in line else line.replace(prefix, b"${CONDA_PREFIX}") for line in lines)
                tree.rewrite(path, b"".join(moved))

    def _amend(self, record: dict[str, Any]) -> None:
        for key in _MACHINES_OWN:
            record.pop(key, None)
        record.update({key: storable_address(record[key]) for key in ("url", "channel") if record.get(key)})
        record.update({key: [] for key in ("requested_specs",) if key in record} | {"requested_spec": ""})
        for path, entry, member in self._files(record):
            if self._tree.replaced.get(path, "") == (entry.get("sha256_in_prefix") or entry.get("sha256")):
                entry["sha256_in_prefix"] = member.content
            # micromamba does not say which files it wrote the prefix into, but their hashes are not the archive's.
            is_suspect = entry.get("prefix_placeholder") or member.content != entry.get("sha256")
            if is_suspect and not re.search(r"/_sysconfigdata|\.pyc$", path) and self._names_prefix(member):
                mode = entry.get("file_mode") or ("binary" if b"\0" in member.read(_LARGEST_GENERATED) else "text")
                room = len(entry.get("prefix_placeholder") or "") or _USUAL_ROOM
                self.bound[path] = room if mode == "binary" else 0
                if mode == "binary" or member.kind == "program":
                    self.owners.add(record.get("name", ""))

    def _names_prefix(self, member: Member) -> bool:
        prefix, seen = os.fsencode(self.prefix), b""
        if isinstance(member.source, bytes):
            return prefix in member.source
        with open(member.source, "rb") as file:
            while prefix not in seen and (chunk := file.read(1 << 20)):
                seen = seen[-len(prefix) :] + chunk
        return prefix in seen

    def _files(self, record: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], Member]]:
        for entry in (record.get("paths_data") or {}).get("paths", ()):
            # conda itself describes the files of a noarch package by their place in the archive.
            path = re.sub("^python-scripts/", "bin/", re.sub("^site-packages(?=/)", self._site, entry["_path"]))
            if (member := self._tree.get(path)) and member.is_file:
                yield path, entry, member

    def _keep_public_settings(self, owned: set[str]) -> None:
        tree, left_out = self._tree, set()

        def is_secret(name: str, value: str) -> bool:
            if secret := (is_secret_variable(name, value) and not os.path.isabs(value)) or redact(value) != value:
                left_out.add(name)
            return secret

        def public_line(setting: re.Match[bytes]) -> bytes:
            return b":" if is_secret(*map(os.fsdecode, setting.groups())) else setting[0]

        self.variables = {k: v for k, v in activation_variables(self._folder).items() if not is_secret(k, v)}
        if self.variables:
            tree["conda-meta/state"] = Member.of(json.dumps({"env_vars": self.variables}))
        for path in [path for path in tree if path.startswith("etc/conda/") and path not in owned]:
            if path.endswith(".sh") and tree[path].is_file:
                tree.rewrite(path, _SETTING.sub(public_line, tree[path].read()))
            elif tree[path].is_file:
                del tree[path]
        if left_out:
            logger.warning("%s may be secret, and will not be set on workers", join_words(sorted(left_out)))
