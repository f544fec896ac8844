"""A layer as it travels: its own files, and relative links to all else in the layer below."""

import functools
import hashlib
import io
import os
import posixpath
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import BinaryIO

from envkit._store.inventory import FOLDER
from envkit.shipping.portable.archives import write_parts
from envkit.shipping.portable.code import parents
from envkit.shipping.portable.tree import Member

FORMAT = 1
ABOUT = ".envkit/about"
_LONGEST_COMMAND = 100_000  # bytes of arguments that every Linux allows


class Layer:
    """`id` follows from `members`, `python` and the layers `below`, so a worker that has the id has the files.

    `facts` are more lines for `.envkit/about`, and `listed` the folders in which a new file counts as damage.
    """

    def __init__(
        self,
        members: Mapping[str, Member],
        below: "Sequence[Layer]",
        python: str,
        facts: Sequence[tuple[str, str]],
        listed: Sequence[str] = (),
    ) -> None:
        self._members, self._listed = members, listed
        self._facts = [("python", python), *(("needs", layer.id) for layer in below), *facts]
        digest = hashlib.sha256(ascii([FORMAT, python, [layer.id for layer in below]]).encode())
        for path in sorted(members):
            digest.update(os.fsencode(f"\0{path}\0{members[path].kind}\0{members[path].content}"))
        self.id: str = digest.hexdigest()[:24]

    @functools.cached_property
    def size(self) -> int:
        return sum(member.size for member in self._members.values())

    def write(self, file: BinaryIO) -> None:
        """Write the layer's stream. `file` must be able to seek."""
        full = {path.rpartition("/")[0] for path in self._members}  # tar makes these itself
        paths, script = sorted(self._members), io.BytesIO()
        script.writelines(map(os.fsencode, self._stat_script(paths)))
        own = {ABOUT: about([("size", str(self.size)), *self._facts]), ".envkit/stat": Member.of(script.getvalue())}
        write_parts(chain(own.items(), ((path, self._members[path]) for path in paths if path not in full)), file)

    def _stat_script(self, paths: Iterable[str]) -> Iterator[str]:
        """Commands whose output changes if a file does. A worker has no `find` or `xargs` to make them."""
        files = (path for path in paths if self._members[path].kind != FOLDER and "__pycache__/" not in path)
        for words in _batches(map(shlex.quote, files)):
            yield f"stat -c '%s %Y %a' -- {' '.join(words)}\n"
        for folder in map(shlex.quote, self._listed):
            yield f"""for p in {folder}/*; do [ "${{p##*/}}" = __pycache__ ] || printf '%s\\n' "$p"; done\n"""


def about(facts: Iterable[tuple[str, str]]) -> Member:
    lines = [("envkit-pack", str(FORMAT)), *facts]
    return Member.of("".join(f"{key} {''.join(filter(str.isprintable, value))}\n" for key, value in lines))


def _batches(words: Iterable[str]) -> Iterator[list[str]]:
    batch, length = list[str](), 0
    for word in words:
        batch.append(word)
        length += len(word) + 9
        if length > _LONGEST_COMMAND:
            yield batch
            batch, length = [], 0
    if batch:
        yield batch


def with_links(own: Mapping[str, Member], shown: Mapping[str, Member], below: str) -> dict[str, Member]:
    """`own`, and a link for all else that the layer `below` shows. Only folders that both have are entered."""
    entered = {"", *(folder for path in own for folder in parents(path))}
    entered |= {path for path, member in own.items() if member.kind == FOLDER}
    # uv takes no link for a distribution.
    entered |= {path for path in shown if path.endswith(".dist-info") and path.rpartition("/")[0] in entered}
    members = dict(own)
    for path, member in shown.items():
        parent, _, name = path.rpartition("/")
        if parent in entered and path not in entered and path not in own and name not in ("__pycache__", ".envkit"):
            is_within = member.kind == "link" and not member.content.startswith(("/", "../../"))
            target = posixpath.relpath(f"/{below}/{path}", f"/top/{parent}")
            members[path] = member if is_within else Member("link", target)
    return members


def add_folders(members: dict[str, Member]) -> None:
    for folder in {path.rpartition("/")[0] for path in members}.difference(members, [""]):
        members.update((path, Member(FOLDER)) for path in (folder, *parents(folder)) if path not in members)
