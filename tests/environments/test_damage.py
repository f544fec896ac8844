import os
import shutil
import ssl
import zipfile
from pathlib import Path

import pytest
import trustme

from envkit import ensure_env, list_envs, prune, resolve
from tests.environments.helpers import ensured, output, refusal, site, version
from tests.support.machine import python
from tests.support.packages import make_wheel

pytestmark = pytest.mark.integration


def cached(name):
    return next(Path.home().glob(f".cache/uv/archive-*/*/{name}"))


def test_a_damaged_environment_is_rebuilt_and_the_file_named(index, caplog):
    index.add("alpha")
    env = ensured(["alpha"])
    index.add("alpha", "2.0")
    (site(env) / "alpha/__init__.py").write_text("__version__ = '6.6'\n")
    assert ensured(["alpha"], verify="none").origin == "reused"
    mended = ensured(["alpha"])
    assert (mended.origin, mended.path, version(mended)) == ("built", env.path, "1.0")
    assert "alpha/__init__.py was changed" in caplog.text
    assert ensured(["alpha"], verify="hash").origin == "reused"  # after the import above, which left bytecode


def test_a_damaged_environment_stays_for_the_job_that_holds_it(index):
    index.add("alpha")
    with ensure_env(["alpha"]) as held:
        (site(held) / "added.py").write_text("value = 7")
        sound = ensured(["alpha"])
        assert sound.path != held.path
        assert ensured(["alpha"], verify="none").path == sound.path
        assert prune() == []
        assert output(held, "import added, alpha; print(added.value)") == "7"
    assert [entry.path for entry in prune()] == [held.path]


@pytest.mark.parametrize(
    "damage",
    [
        lambda: cached("alpha/__init__.py").write_text("__version__ = '6.6'\n"),
        lambda: cached("alpha/__init__.py").unlink(),
        lambda: (cached("alpha") / "intruder.py").touch(),
        lambda: cached("alpha-1.0.dist-info/RECORD").unlink(),
    ],
    ids=["edited", "deleted", "added", "no record"],
)
def test_a_damaged_uv_cache_is_bypassed(index, damage):
    index.add("alpha", files={"alpha/other.py": ""})
    ensured(["alpha"])
    prune(all=True)
    damage()
    env = ensured(["alpha"])
    assert sorted(os.listdir(site(env) / "alpha")) == ["__init__.py", "other.py"]
    assert version(env) == "1.0"


def test_an_edit_that_spread_through_hard_links_is_mended(index):
    index.add("alpha")
    (site(ensured(["alpha"], hard_links=True)) / "alpha/__init__.py").write_text("__version__ = '6.6'\n")
    assert version(ensured(["alpha"], hard_links=True)) == "1.0"


@pytest.mark.parametrize("ranges", [True, False])
def test_a_wheel_whose_own_record_is_wrong_is_installed(make_index, tmp_path, monkeypatch, caplog, ranges):
    index = make_index(ranges=ranges)
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    honest = make_wheel(tmp_path, "alpha", files={"alpha/data": bytes(3_000_000)})
    with zipfile.ZipFile(honest) as source, zipfile.ZipFile(index.folder / honest.name, "w") as wheel:
        for name in source.namelist():
            wheel.writestr(name, "__version__ = 'patched'" if name.endswith(".py") else source.read(name))
    index.publish("alpha", index.folder / honest.name)
    assert version(ensured(["alpha"])) == "patched"
    assert ("installing again" in caplog.text) != ranges, "looking the file up spares the second download"
    assert ensured(["alpha"], verify="hash").origin == "reused"


def test_of_two_wheels_with_one_file_the_same_always_wins(index):
    index.add("alpha", files={"common.py": "owner = 'alpha'\n" + "#" * 100_000})
    index.add("beta", files={"common.py": "owner = 'beta'"})
    assert output(ensured(["beta", "alpha"]), "import alpha, beta, common; print(common.owner)") == "beta"


def test_a_base_interpreter_replaced_in_place(index, tmp_path):
    real = python("3.11").resolve()
    base = tmp_path / "python" / "bin" / "python3.11"
    base.parent.mkdir(parents=True)
    shutil.copy(real, base)
    (base.parent.parent / "lib").symlink_to(real.parent.parent / "lib")
    index.add("alpha")
    first = ensured(["alpha"], python=base)
    index.add("alpha", "2.0")
    with base.open("ab") as file:
        file.write(b"another build")
    second = ensured(["alpha"], python=base)
    assert (second.origin, version(second)) == ("built", "1.0")
    assert second.path != first.path


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (500, "index-error"),
        (403, "index-forbidden"),
        ("stall", "index-timeout"),
        ("cut", "download-incomplete"),
        ("corrupt", "hash-mismatch"),
    ],
)
def test_each_failed_download_has_its_own_code(make_index, monkeypatch, fault, code):
    index = make_index(pep658=True)
    index.add("alpha")
    resolve(["alpha"], index_url=index.url).write("pylock.toml")
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.setenv("PIP_TIMEOUT", "0.5")
    index.faults[".whl"] = fault
    index.requests.clear()
    assert refusal("pylock.toml").code == code
    assert len(index.requests) <= 4
    assert list_envs() == []


def test_an_unknown_certificate_at_download_time(make_index, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    index = make_index(tls=context)
    index.add("alpha")
    lock = resolve(["alpha"], index_url=index.url, cert="ca.pem")
    assert refusal(lock).code == "tls-failure"
    assert refusal(lock, offline=True).code == "offline"
    assert version(ensured(lock, cert="ca.pem")) == "1.0"


def test_a_gpu_that_cannot_run_the_build_is_named_before_the_download(index, monkeypatch, caplog):
    index.add("torch", "1.12.0+cu102")
    lock = resolve(["torch"])
    monkeypatch.setattr(
        "envkit._probe.gpus", lambda: {"driver": "535.183.01", "devices": [{"compute_capability": "8.6"}]}
    )
    shutil.rmtree(index.folder)
    refusal(lock)
    assert "gpu-unsupported" in caplog.text


def test_a_failed_source_build_shows_its_output(index):
    index.add("alpha", sdist=True, static_metadata=True, on_build="raise SystemExit('frob.h: No such file')")
    finding = refusal(["alpha"])
    assert (finding.code, finding.subject) == ("build-failed", "alpha==1.0")
    assert "frob.h: No such file" in finding.message
