import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import envkit as library
from envkit import InputError, UndeterminedError, ensure_env
from tests.support.machine import REPOSITORY, envkit, require
from tests.support.nodes import Daemons, clean_variables, free_port, listens, require_installed

pytestmark = pytest.mark.integration

LOGIN = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "hunter2hunter2"}


@pytest.fixture(scope="module")
def minio(loopback_only, tmp_path_factory):
    program = shutil.which("minio") or shutil.which(REPOSITORY / "build" / "minio" / "bin" / "minio")
    require(program, "no MinIO: micromamba create -p build/minio -c conda-forge minio-server")
    require_installed("s3fs")
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    (folder / "data" / "jobs").mkdir(parents=True)
    settings = dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), LOGIN.values(), strict=True))
    with Daemons(folder) as daemons:
        variables = clean_variables(folder, MINIO_UPDATE="off", MINIO_BROWSER="off", **settings)
        daemons.start("minio", program, "server", "--address", f"127.0.0.1:{port}", "data", env=variables)
        daemons.wait_for(lambda: listens(port) and "API:" in daemons.log("minio"))
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def bucket(minio, monkeypatch, isolated_settings):
    import s3fs

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {**LOGIN, "AWS_ENDPOINT_URL": minio, "AWS_EC2_METADATA_DISABLED": "true"}.items():
        monkeypatch.setenv(name, value)
    return s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)


def test_specs_locks_and_fingerprints(bucket, index):
    index.add("left")
    bucket.pipe({"jobs/a job/requirements.txt": b"-r ../common.txt\n", "jobs/common.txt": b"left\n"})
    env = ensure_env("s3://jobs/a job/requirements.txt")
    assert list(env.fingerprint().identity["packages"]) == ["left"]
    assert envkit("lock", "s3://jobs/a job/requirements.txt").returncode == 0
    bucket.put_file("pylock.toml", "jobs/pylock.toml")
    assert ensure_env("s3://jobs/pylock.toml").path == env.path
    for _ in range(2):
        env.fingerprint().write("s3://jobs/head.json")
    assert library.compare("s3://jobs/pylock.toml", "s3://jobs/head.json").ok
    assert not library.compare("s3://jobs/head.json", ensure_env([])).ok


def test_a_bundle_goes_up_and_comes_down_once(bucket, index):
    index.add("left", files={"left/weights.bin": os.urandom(70 << 20)})  # so that it goes in several parts
    Path("requirements.txt").write_text("left\n")
    result = envkit("bundle", "requirements.txt", "-o", "s3://jobs/job.envkit", "--json")
    assert json.loads(result.stdout)["path"] == "s3://jobs/job.envkit"
    assert ensure_env("s3://jobs/job.envkit").origin == "built"
    (copy,) = Path(os.environ["ENVKIT_STORE"]).glob("v1/downloads/*/job.envkit")
    before = copy.stat()
    assert (ensure_env("s3://jobs/job.envkit").origin, copy.stat().st_ino) == ("reused", before.st_ino)
    library.bundle([], "s3://jobs/job.envkit")
    assert not ensure_env("s3://jobs/job.envkit").fingerprint().identity["packages"]


def test_a_pack_goes_up_and_runs_from_a_copy(bucket, index):
    index.add("left")
    for _ in range(2):  # the second replaces the first
        library.pack(["left"], "s3://jobs/job.sh")
    bucket.get_file("jobs/job.sh", "job.sh")
    assert (
        subprocess.check_output(["sh", "job.sh", "--", "python", "-c", "import left; print(left.__version__)"])
        == b"1.0\n"
    )


def test_an_object_of_another_kind_is_not_replaced(bucket):
    bucket.pipe("jobs/results.csv", b"loss,0.1\n")
    with pytest.raises(InputError, match="it exists, and is not a bundle"):
        library.bundle([], "s3://jobs/results.csv")
    assert bucket.cat("jobs/results.csv") == b"loss,0.1\n"
    with pytest.raises(InputError, match="no such bucket"):
        library.bundle([], "s3://absent/job.envkit")


@pytest.mark.parametrize(
    ("variables", "error", "words"),
    [
        ({}, InputError, "no such file"),
        ({"AWS_SECRET_ACCESS_KEY": "hunter2wrong"}, UndeterminedError, "index-forbidden"),
        (dict.fromkeys(LOGIN, ""), UndeterminedError, "FSSPEC_S3_ANON"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "PIP_RETRIES": "0"}, UndeterminedError, "index-unreachable"),
    ],
)
def test_no_file_differs_from_no_answer(bucket, monkeypatch, variables, error, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(error, match=words) as refusal:
        ensure_env("s3://jobs/absent.txt")
    assert "hunter2" not in str(refusal.value)
