import json
import pickle
from pathlib import Path

import pytest

from envkit import Fingerprint, InputError, compare, fingerprint
from tests.fingerprints.environments import altered
from tests.support.machine import REPOSITORY, envkit

SAMPLE = REPOSITORY / "tests" / "samples" / "fingerprint-1.json"


def test_round_trip_is_exact_and_deterministic(head, venv):
    head.write("head.json")
    assert Fingerprint.read("head.json") == head == pickle.loads(pickle.dumps(head))
    printed = envkit("fingerprint", "--python", venv, "--quick").stdout
    assert printed == Path("head.json").read_text()
    assert json.loads(printed)["digest"] == head.digest
    assert envkit("fingerprint", "--python", venv.python, "-o", "full.json").stdout.startswith(head.digest)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens_as_it_is_saved(encoding):
    text = SAMPLE.read_text()
    Path("saved.json").write_text(json.dumps(json.loads(text), indent=4), encoding=encoding, newline="\r\n")
    saved = Fingerprint.read("saved.json")
    assert saved.dumps() == text
    assert str(saved.target) == "Python 3.11.7 on manylinux_2_36_x86_64"
    assert compare(saved, saved, strict=True).ok


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[: len(text) // 2], "cut off"),
        (lambda text: "", "cut off"),
        (lambda text: '{"digest": "a"}', "not an envkit fingerprint"),
        (lambda text: "numpy==1.0", "not an envkit fingerprint"),
        (lambda text: "[" * 100_000, "not an envkit fingerprint"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "newer envkit"),
        (lambda text: text.replace('"version": "1.0"', '"version": "1.1"'), "digest is not its content's"),
        (lambda text: text.replace('"version": "1.0"', '"version": 1'), "damaged at identity/packages/alpha/version"),
        (lambda text: text.replace('"locale"', '"other"'), "damaged at context/locale"),
        (lambda text: text + " " * 64_000_000, "limit of 64 MB"),
    ],
)
def test_bad_files(change, words):
    Path("bad.json").write_text(change(SAMPLE.read_text()))
    with pytest.raises(InputError, match=words):
        Fingerprint.read("bad.json")


def test_no_secret_gets_in(venv, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "SECRET-in-a-variable")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:SECRET@proxy.example.org")
    monkeypatch.setenv("PYTHONWARNINGS", "SECRET")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/SECRET-in-a-variable/lib")
    monkeypatch.setenv("PYTHONPATH", "https://me:SECRET@example.org")
    url = "https://me:SEC@RET@example.org/SECRET-in-a-variable/alpha.whl?sig=SECRET#SECRET"
    venv.write("alpha-1.0.dist-info/direct_url.json", json.dumps({"url": url, "archive_info": {}}))
    venv.write(
        "x-1.dist-info/METADATA", "Name: x\nRequires-Dist: y @ https://SECRET@example.org/y;SECRET ; os_name=='a'"
    )
    taken = fingerprint(venv)
    assert "SECRET" not in taken.dumps()
    assert taken.context["packages"]["alpha"]["direct_url"]["url"] == "https://example.org/${HF_TOKEN}/alpha.whl"


def test_a_workers_text_stays_text():
    def change(identity, context):
        identity["strays"]["[red]\x1b]0;x\x07\nerror[fake].py"] = "a"

    altered(Fingerprint.read(SAMPLE), change).write("worker.json")
    result = envkit("compare", SAMPLE, "worker.json")
    assert result.returncode == 1
    assert r"[red]\x1b]0;x\x07\nerror[fake].py" in result.stdout


@pytest.mark.parametrize("arguments", [["none.json"], [SAMPLE, "pylock.toml"], ["a/b"]])
def test_unreadable_input_is_status_2(arguments):
    result = envkit("compare", *arguments, "--json")
    assert (result.returncode, json.loads(result.stdout)["findings"][0]["code"]) == (2, "bad-input")


@pytest.mark.parametrize(
    ("name", "text"),
    [("train.py", "import torch\n"), ("package.json", '{"name": "app"}'), ("data.json", "[1]"), ("notes", "{ a")],
)
def test_a_file_of_another_kind_is_not_overwritten(head, name, text):
    Path(name).write_text(text)
    with pytest.raises(InputError, match="it exists, and is not a fingerprint"):
        head.write(name)
    assert Path(name).read_text() == text


def test_an_older_fingerprint_is_overwritten_in_whatever_state(head):
    for text in ("", "\n", head.dumps()[:9], head.dumps()[:300], json.dumps(head.to_dict(), sort_keys=True)):
        Path("head.out").write_text(text, encoding="utf-16")
        head.write("head.out")
        assert Fingerprint.read("head.out") == head
