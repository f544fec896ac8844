"""Remembering where the files of a lock without addresses were found, so that a reuse asks no index."""

import contextlib
import json
from typing import NamedTuple

from envkit._locating import Unlocated, look_up, with_files
from envkit._model.secrets import MASK, redact
from envkit._model.target import Target
from envkit._store.inventory import digest_of
from envkit.environments.request import Request
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec


class Located(NamedTuple):
    """A lock with every address that one target needs. `name` is what they are kept by, among the store's pins."""

    lock: Lock
    name: str | None = None
    was_remembered: bool = False


def located(request: Request, spec: Spec, lock: Lock, target: Target) -> Located:
    unlocated, store = Unlocated.of(lock, spec, target), request.store
    if unlocated is None:
        return Located(lock)
    name = digest_of("addresses", *unlocated.meaning(spec.indexes))
    for data in () if request.refresh else store.pins(name):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            return Located(with_files(lock, unlocated, json.loads(data)), name, True)
    request.require_building()
    request.deadline.begin("finding the lock's files")
    found = look_up(unlocated, spec.indexes)
    if f"={MASK}" not in (text := redact(json.dumps(found))):  # a signed address is a secret, and expires
        store.remember("pins", name, text.encode())
    return Located(with_files(lock, unlocated, found), name)
