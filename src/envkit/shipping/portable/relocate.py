"""Write a conda environment's new folder into the files that name the old one.

This file travels in the layer, as .envkit/relocate.py, and the layer's own Python runs it there: 3.7 or later, with
the standard library alone. The argument is the folder that the layer is about to be renamed to.
"""

import glob
import hashlib
import json
import mmap
import os
import shutil
import sys


def _sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    return digest.hexdigest()


def _replace_text(path: str, old: bytes, new: bytes) -> None:
    with open(path, "rb") as file:
        text = file.read()
    with open(path, "wb") as output:
        output.write(text.replace(old, new))


def _replace_strings(path: str, old: bytes, new: bytes, room: int) -> None:
    """conda left NULs after each string, enough for a folder of `room` bytes."""
    if len(new) > room:
        sys.exit(f"conda's programs cannot hold a path of more than {room} bytes; choose a shorter ENVKIT_STORE")
    copy = shutil.copy(path, path + ".new")  # the file itself may be this very program
    with open(copy, "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        start = data.find(old, 0)
        while start >= 0:
            end = data.find(b"\0", start)
            if end < 0:
                break
            string = data[start:end].replace(old, new).ljust(end - start, b"\0")
            if not data[end : start + len(string) + 1].strip(b"\0"):
                data[start : start + len(string)] = string
            start = data.find(old, max(end, start + len(string)))
    os.replace(copy, path)


def relocate(folder: str) -> None:
    with open(".envkit/prefix.json", encoding="ascii") as file:
        told = json.load(file)
    old, new, hashes = os.fsencode(told["prefix"]), os.fsencode(folder), {}
    for path, room in told["files"].items():
        before = _sha256(path)
        if room:
            _replace_strings(path, old, new, room)
        else:
            _replace_text(path, old, new)
        hashes[before] = _sha256(path)
    for path in glob.glob("conda-meta/*.json"):
        with open(path, encoding="utf-8") as file:
            record = json.load(file)
        entries = [
            one for one in record.get("paths_data", {}).get("paths", ()) if one.get("sha256_in_prefix") in hashes
        ]
        for entry in entries:
            entry["sha256_in_prefix"] = hashes[entry["sha256_in_prefix"]]
        if entries:
            with open(path, "w", encoding="utf-8") as output:
                output.write(json.dumps(record))


if __name__ == "__main__":
    relocate(sys.argv[1])
