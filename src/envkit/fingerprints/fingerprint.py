"""A fingerprint, its file, and the shape that files and workers' answers are checked against."""

import hashlib
import json
import os
import re
import weakref
from collections.abc import Mapping
from typing import Any

import envkit
from envkit._model.errors import InputError, bad_input
from envkit._model.files import MEGABYTE, StrPath, decode, not_replaceable, read_text, write_result
from envkit._model.text import counted
from envkit._model.urls import is_address

FORMAT = 1
KIND = "envkit-fingerprint"
SIZE_LIMIT = 64 * MEGABYTE

_TAKE_AGAIN = "take it again with `envkit fingerprint -o FILE`"


class _Identity(dict[str, Any]):
    """A dict that can be referred to weakly."""


# A thousand workers that match hold one list of files between them.
_identities: "weakref.WeakValueDictionary[str, _Identity]" = weakref.WeakValueDictionary()


class Fingerprint:
    """An environment as it was found. `envkit.fingerprint` takes one, and `Fingerprint.read` loads one.

    Args:
        identity: What decides the code that runs: the Python, the platform, and each package's files.
        context: What is compared but not hashed, such as paths, system libraries and GPUs.

    Attributes:
        digest: The SHA-256 of `identity`. Two environments with one digest import the same code.
        identity: The plain data of the file, not to be changed; so is `context`.

    Example:
        >>> envkit.fingerprint(".venv").write("head.json")
        >>> Fingerprint.read("head.json").identity["packages"]["numpy"]["version"]
        '2.2.6'
    """

    def __init__(self, identity: Mapping[str, Any], context: Mapping[str, Any]) -> None:
        canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"))
        self.digest = hashlib.sha256(canonical.encode()).hexdigest()
        self.identity: Mapping[str, Any] = _identities.setdefault(self.digest, _Identity(identity))
        self.context = context

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and (self.digest, self.context) == (other.digest, other.context)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<Fingerprint {self.digest[:12]} of {self.context['machine']['executable']!r}>"

    def __str__(self) -> str:
        machine, count = self.context["machine"], len(self.identity["packages"].keys() | self.identity["conda"].keys())
        return f"{self.digest}  Python {machine['python']} on {machine['platform']}, {counted(count, 'package')}"

    @property
    def target(self) -> "envkit.Target":
        """The machine, for `explain` and `resolve`. Of several GPUs, the oldest stands for all."""
        machine, gpus = self.context["machine"], self.context["gpus"]
        capabilities = filter(None, (device["compute_capability"] for device in gpus["devices"]))
        pip = re.match(r"\d+(\.\d+){0,2}", machine["pip"] or "")
        return envkit.Target(
            machine["python"],
            machine["platform"],
            pip=pip[0] if pip else None,
            cuda_driver=gpus["driver"],
            gpu=min(capabilities, key=lambda text: text.zfill(4), default=None),
            gpu_unknown=gpus.get("unknown"),
            abi=machine["abi"],
            markers=machine["markers"],
            cpu_level=self.context["cpu_level"],
        )

    def to_dict(self) -> dict[str, Any]:
        """The file's content as plain data."""
        parts = {"identity": dict(self.identity), "context": self.context}
        return {"kind": KIND, "format": FORMAT, "digest": self.digest, **parts}

    def dumps(self) -> str:
        """The file's text: keys in order and one value a line, so that `diff` and `grep` work on it."""
        parts = (
            f'"{key}": ' + json.dumps(value, sort_keys=True, separators=(",\n", ": "))  # `indent` is 5 times slower
            for key, value in self.to_dict().items()
        )
        return "{\n" + ",\n".join(parts) + "\n}\n"

    def write(self, path: StrPath) -> None:
        """Write the fingerprint to `path`, a file or an address, whole or not at all.

        Raises:
            InputError: The file cannot be written, or it exists and is plainly something other than a fingerprint.
        """
        if is_address(path):
            from envkit._remote import output_file  # slow to import

            with output_file(path, "a fingerprint", _may_replace) as file:
                return self.write(file)
        if os.path.isfile(path) and not _may_replace(os.fspath(path)):
            raise not_replaceable(path, "a fingerprint")
        return write_result(path, self.dumps().encode())

    @classmethod
    def read(cls, path: StrPath) -> "Fingerprint":
        """Load the fingerprint that `write` put at `path`.

        Raises:
            InputError: The file is unreadable, no fingerprint, damaged, edited, or of a newer format.
        """
        if is_address(path):
            from envkit._remote import read_address

            return parse_fingerprint(decode(read_address(str(path), SIZE_LIMIT)), str(path))
        return parse_fingerprint(read_text(path, limit=SIZE_LIMIT), os.fspath(path))


def parse_fingerprint(text: str, name: str) -> Fingerprint:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if KIND in text or text.strip() in ("", "{"):
            raise bad_input(name, f"the fingerprint is cut off or damaged ({error})", _TAKE_AGAIN) from None
        document = None
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise bad_input(name, "not an envkit fingerprint", "take one with `envkit fingerprint -o FILE`")
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        problem = f"a newer envkit wrote it in format {version}; this one reads up to format {FORMAT}"
        raise bad_input(name, problem, "upgrade envkit")
    if place := (misfit(document) if version == FORMAT else "/format/"):
        raise bad_input(name, f"the fingerprint is damaged at {place.strip('/')}", _TAKE_AGAIN)
    fingerprint = Fingerprint(document["identity"], document["context"])
    if fingerprint.digest != document.get("digest"):
        raise bad_input(name, "the fingerprint was edited or damaged: its digest is not its content's", _TAKE_AGAIN)
    return fingerprint


def _may_replace(path: str) -> bool:
    """Whether a file is empty or a fingerprint, even one that was cut off or formatted anew."""
    try:
        with open(path, "rb") as file:
            start = decode(file.read(256)).lstrip()
        if not start or re.match(rf'\{{\s*"kind":\s*"{KIND}"', start):
            return True
        document = json.loads(read_text(path, limit=SIZE_LIMIT))
    except (OSError, InputError):
        return False
    except (ValueError, RecursionError):
        return f'{{"kind":"{KIND}"'.startswith("".join(start.split()))
    return isinstance(document, dict) and document.get("kind") == KIND


# A shape is a type, a tuple of alternatives, [item], {str: value} for any keys, or a dict of the keys required.
_OPTIONAL = (str, type(None))
_TEXTS = {str: str}

_IDENTITY = {
    "python": {"version": str, "abi": str},
    "platform": {"os": str, "arch": str},
    "packages": {str: {"version": str, "files": _TEXTS, "commit": _OPTIONAL}},
    "conda": {str: {"version": str, "build": str, "files": _TEXTS}},
    "strays": _TEXTS,
    "shadows": _TEXTS,
    "duplicates": {str: [str]},
    "overlaps": {str: [str]},
}
_PACKAGE = {
    "version": str,
    "location": str,
    "installer": str,
    "tags": [str],
    "direct_url": (dict, type(None)),
    "requires": {str: [str]},
    "conda": _OPTIONAL,
    "editable": (
        type(None),
        {"path": str, "commit": _OPTIONAL, "remote": _OPTIONAL, "subdirectory": str, "dirty": bool},
    ),
    "altered": [str],
}
_CONDA_PACKAGE = {
    **dict.fromkeys(("version", "build", "channel", "subdir", "url", "sha256", "md5"), str),
    "build_number": int,
    "depends": [str],
    "altered": [str],
}
_CONTEXT = {
    "machine": {
        **dict.fromkeys(("executable", "prefix", "python", "abi", "platform"), str),
        "markers": _TEXTS,
        "pip": _OPTIONAL,
    },
    "host": str,
    "user": str,
    "quick": bool,
    "packages": {str: _PACKAGE},
    "conda": {str: _CONDA_PACKAGE},
    "strays": _TEXTS,
    "shadows": _TEXTS,
    "commands": {str: (bool, str)},
    "ca_bundles": {str: {"path": str, "hash": str, "certificates": int}},
    "variables": _TEXTS,
    "locale": {"name": str, "encoding": str, "file_names": str},
    "libc": _OPTIONAL,
    "cpu_level": _OPTIONAL,
    "gpus": {"driver": _OPTIONAL, "devices": [{"name": str, "compute_capability": _OPTIONAL}]},
}
# Keys that the first release did not write.
_LIBRARY = {
    "path": _OPTIONAL,
    "needed_by": _TEXTS,
    "bundled": bool,
    **{key: [str] for key in ("versions", "missing_versions", "missing_libraries")},
}
_ADDED = {"libraries": (type(None), {str: _LIBRARY}), "gpus": {"unknown": _OPTIONAL}, "scheduled": [str]}


def misfit(document: Any) -> str | None:
    """Return the first place where `document` is not a fingerprint's identity and context, or None."""
    if place := _misfit(document, {"identity": _IDENTITY, "context": _CONTEXT}):
        return place
    context = document["context"]
    added = {"libraries": context.get("libraries"), "gpus": {"unknown": context["gpus"].get("unknown")}}
    added["scheduled"] = context.get("scheduled", [])
    if place := _misfit(added, _ADDED):
        return f"/context{place}"
    for part in ("packages", "conda"):
        if document["identity"][part].keys() - document["context"][part].keys():
            return f"/context/{part}/"
    return None


def _misfit(value: Any, shape: Any) -> str | None:
    if isinstance(shape, type):
        return None if type(value) is shape else "/"
    if isinstance(shape, tuple):
        return "/" if all(_misfit(value, choice) for choice in shape) else None
    if type(value) is not type(shape):
        return "/"
    if shape is _TEXTS:  # most of a fingerprint, so checked without a call for each entry
        return None if set(map(type, value.values())) <= {str} else "/"
    if isinstance(shape, list):
        parts = [(index, item, shape[0]) for index, item in enumerate(value)]
    elif str in shape:
        parts = [(key, item, shape[str]) for key, item in value.items()]
    else:
        parts = [(key, value.get(key, ...), part) for key, part in shape.items()]
    return next((f"/{key}{place}" for key, item, part in parts if (place := _misfit(item, part))), None)
