"""The shape of a fingerprint. Files and workers' answers are held to it, so that later code can rely on it."""

from typing import Any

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
_ADDED = {"libraries": (type(None), {str: _LIBRARY}), "gpus": {"unknown": _OPTIONAL}}


def misfit(document: Any) -> str | None:
    """Return the first place where `document` is not a fingerprint's identity and context, or None."""
    if place := _misfit(document, {"identity": _IDENTITY, "context": _CONTEXT}):
        return place
    context = document["context"]
    added = {"libraries": context.get("libraries"), "gpus": {"unknown": context["gpus"].get("unknown")}}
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
