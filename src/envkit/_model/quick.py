"""JSON and SHA-256 for a reuse, straight from CPython's own code. Importing `json` and `hashlib` would add a tenth."""

import contextlib
import sys
from types import SimpleNamespace
from typing import Any

_SMALL_BYTES = 500_000  # beyond these, OpenSSL's speed repays its loading
_PLAIN_JSON = SimpleNamespace(
    strict=True, object_hook=None, object_pairs_hook=None, parse_float=float, parse_int=int, parse_constant=float
)


def load_json(data: bytes) -> Any:
    """`json.loads`."""
    if "json" not in sys.modules:
        with contextlib.suppress(Exception):  # the library itself then says what is wrong
            text = data.decode().rstrip("\n")
            value, end = __import__("_json").make_scanner(_PLAIN_JSON)(text, 0)
            if end == len(text):
                return value
    import json

    return json.loads(data)


def dump_json(value: object) -> bytes:
    import json

    return json.dumps(value).encode()


def data_sha256(data: bytes) -> str:
    if len(data) < _SMALL_BYTES and "hashlib" not in sys.modules:
        with contextlib.suppress(ImportError):
            return str(__import__("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256(data).hexdigest())
    import hashlib

    return hashlib.sha256(data).hexdigest()
