"""Locks as Poetry, pipenv and pixi write them, of what a loopback index holds."""

import hashlib
import json
from pathlib import Path

import tomli_w
import yaml


def files(index, name, version="1.0"):
    return [file for file in index.projects[name].values() if f"-{version}" in file["filename"]]


def poetry_entry(index, name, version="1.0", *, source=None, **more):
    """`source` is the name of the index, unless that stands for the public one."""
    listed = [{"file": f["filename"], "hash": f"sha256:{f['hashes']['sha256']}"} for f in files(index, name, version)]
    tied = {"source": {"type": "legacy", "url": index.url.rstrip("/"), "reference": source}} if source else {}
    return {"name": name, "version": version, "optional": False, "groups": ["main"], "files": listed, **tied, **more}


def write_poetry_lock(*entries, version="2.1", python=">=3.9", **more):
    metadata = {"lock-version": version, "python-versions": python, "content-hash": "0"}
    entries = [{key: one[key] for key in one if key != "groups" or version == "2.1"} for one in entries]
    if version.startswith("1"):
        metadata["files"] = {}
        for entry in entries:
            metadata["files"].setdefault(entry["name"], []).extend(entry.pop("files"))
    Path("poetry.lock").write_text(tomli_w.dumps({"package": entries, **more, "metadata": metadata}))
    return "poetry.lock"


def pipenv_entry(source, name, version="1.0", **more):
    hashes = [f"sha256:{file['hashes']['sha256']}" for file in files(source, name, version)]
    return {name: {"hashes": hashes, "version": f"=={version}", **more}}


def write_pipenv_lock(default, *, sources=(), requires=None, **categories):
    listed = [{"name": name, "url": url, "verify_ssl": True} for name, url in dict(sources).items()]
    meta = {"hash": {"sha256": "0"}, "pipfile-spec": 6, "requires": requires or {}, "sources": listed}
    Path("Pipfile.lock").write_text(json.dumps({"_meta": meta, "default": default, **categories}, indent=4))
    return "Pipfile.lock"


def archive(name, version, *depends, build="h0_0", platform="linux-64"):
    url = f"https://conda.example.org/conda-forge/{platform}/{name}-{version}-{build}.conda"
    return {"conda": url, "sha256": hashlib.sha256(url.encode()).hexdigest(), "depends": [*depends]}


def wheel(name, version="1.0", tag="py3-none-any", **more):
    url = f"https://example.org/{name}-{version}-{tag}.whl"
    return {"pypi": url, "name": name, "version": version, "sha256": "1" * 64, **more}


def write_pixi_lock(version=6, **environments):
    """Each environment maps its platforms to their packages."""

    def reference(record):
        return dict([next(iter(record.items()))])

    def stored(record):
        ((kind, location),) = reference(record).items()
        rest = {key: value for key, value in record.items() if key != kind}
        return record if version > 5 else {"kind": kind, "url" if "://" in location else "path": location, **rest}

    records = {str(reference(one)): one for listed in environments.values() for some in listed.values() for one in some}
    tables = {
        name: {
            "channels": [{"url": "https://conda.example.org/conda-forge/"}],
            "packages": {platform: [*map(reference, packages)] for platform, packages in listed.items()},
        }
        for name, listed in environments.items()
    }
    document = {"version": version, "environments": tables, "packages": [*map(stored, records.values())]}
    Path("pixi.lock").write_text(yaml.safe_dump(document, sort_keys=False))
    return "pixi.lock"
