import hashlib
import json
import os
import struct
import zipfile
from pathlib import Path

import pytest

from envkit import InputError, bundle, ensure_env, list_envs

WHEEL = "wheels/left-1.0-py3-none-any.whl"


@pytest.fixture
def job(index):
    index.add("left")
    return bundle(["left"], "job.envkit")


def repack(path, changed, *, declare=False, manifest=None):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changed
    described = json.loads(members["bundle.json"]) | (manifest or {})
    for name, data in changed.items() if declare else ():
        described["members"][name] = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (members | {"bundle.json": json.dumps(described)}).items():
            if data is not None:
                archive.writestr(name, data)


def refusal(path):
    with pytest.raises(InputError) as error:
        ensure_env(path)
    assert list_envs() == []
    assert os.listdir() == [str(path)]
    return str(error.value.report)


def test_a_bundle_that_was_only_zipped_again_still_builds(job):
    repack(job, {})
    assert ensure_env(job).origin == "built"


def test_a_bundle_cut_off_anywhere_is_refused(job):
    whole = job.read_bytes()
    for length in [*range(0, len(whole), 61), len(whole) - 1]:
        job.write_bytes(whole[:length])
        assert "not a sound bundle" in refusal(job)


def test_a_changed_byte_is_refused_or_changes_nothing(job):
    from envkit.formats.bundle import BundleFile

    whole, sound = job.read_bytes(), vars(BundleFile(str(job)))
    for position in range(len(whole)):
        job.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            assert vars(BundleFile(str(job))) == sound  # a date or an attribute of the zip's own
        except InputError:
            continue


def test_an_altered_wheel_is_refused_even_where_its_environment_exists(job):
    ensure_env(job)
    with zipfile.ZipFile(job) as archive:
        repack(job, {WHEEL: archive.read(WHEEL)[::-1]})
    with pytest.raises(InputError, match="was altered"):
        ensure_env(job)


@pytest.mark.parametrize(
    ("changed", "options", "words"),
    [
        ({WHEEL: b"other"}, {"declare": True}, "does not hold the wheels/left"),
        ({WHEEL: None}, {}, "disagree on wheels/left"),
        ({"wheels/extra.whl": b""}, {}, "disagree on wheels/extra.whl"),
        ({"../escaped": b""}, {"declare": True}, "points outside"),
        ({"wheels/../../escaped": b""}, {"declare": True}, "points outside"),
        ({"wheels/..\\escaped": b""}, {}, "points outside"),
        ({str(Path("/escaped")): b""}, {}, "points outside"),
        ({WHEEL: bytes(30_000_000)}, {}, "unpacks to 30000000 bytes"),
        ({WHEEL: bytes(30_000_000)}, {"declare": True}, "far past its own size"),
        ({}, {"manifest": {"format": 2}}, "upgrade envkit"),
        ({}, {"manifest": {"members": []}}, "bundle.json is damaged"),
    ],
)
def test_a_bundle_that_lies_is_refused(job, changed, options, words):
    repack(job, changed, **options)
    assert words in refusal(job)


def test_a_member_that_unpacks_past_its_own_header_is_refused(job):
    with zipfile.ZipFile(job) as archive:
        declared = archive.getinfo(WHEEL).file_size
    repack(job, {WHEEL: bytes(30_000_000)})
    job.write_bytes(job.read_bytes().replace(struct.pack("<I", 30_000_000), struct.pack("<I", declared)))
    assert "cut off or damaged" in refusal(job)
