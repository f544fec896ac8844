"""Each limit of docs/formats.md, and input made to be slow just within one, under a cap on CPU time and memory."""

import json
import resource
import threading
import zipfile
from pathlib import Path

import pytest

from tests.resolving.conftest import serve  # noqa: F401
from tests.support.machine import REPOSITORY, envkit
from tests.support.readers import EXPORT, PIXI_LOCK, POETRY, PROJECTS, write_project

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("uv_settings")]

CPU_SECONDS, MEMORY = 15, 700_000_000
ENDLESS = 20_000_000_000


def capped(*arguments):
    """The exit status and the messages of a command that the kernel ends if it passes a cap."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    result = envkit(*arguments, "--json", preexec_fn=cap, timeout=300)
    assert result.stdout, f"ended with status {result.returncode}: {result.stderr}"
    return result.returncode, " ".join(finding["message"] for finding in json.loads(result.stdout)["findings"])


def refusal(*arguments):
    status, messages = capped(*arguments)
    assert status == 2, messages
    return messages


def endless(path):
    """A sparse file, which takes no room on the disk."""
    with open(path, "ab") as file:
        file.truncate(ENDLESS)
    return path


@pytest.mark.parametrize("reader", [*PROJECTS, "environment.yml", "pylock.toml", "conda-lock.yml"])
def test_the_size_of_a_spec_or_a_lock(reader):
    path = endless(write_project(".", reader) if reader in PROJECTS else reader)
    flags = {"overrides": ["--overrides", path], "build-constraints": ["--build-constraints", path]}.get(reader, [])
    assert f"limit of {1 if reader == 'python-version' else 10} MB" in refusal("ensure", ".", *flags)


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(18))
PAST_A_LIMIT = {
    "size with includes": ({"r.txt": "-r a\n-r b\n", "a": "#" * 6_000_000, "b": "#" * 6_000_000}, "limit of 10 MB"),
    "depth of includes": ({f"{n}.txt": f"-r {n + 1}.txt\n" * 2 for n in range(40)}, "limit of 32"),
    "cycle": ({"r.txt": "-r r.txt\n" * 50}, "cycle"),
    "line": ({"r.txt": "a \\\n" * 500_000}, "limit of 200,000 characters"),
    "variables": ({"r.txt": "a" + "${HOME}" * 20_000}, "50"),
    "brackets": ({"r.txt": "a; " + "(" * 90_000}, "50"),
    "dotted key": ({"Pipfile": "[packages]\n" + "a." * 4_000_000 + "a = 1"}, "limit of 100 parts"),
    "nested TOML": ({"pixi.toml": "a = " + "[" * 9_000_000}, "not valid TOML"),
    "nested JSON": ({"Pipfile.lock": '{"_meta": ' + "[" * 9_000_000}, "not a valid lock"),
    "nested YAML": ({"pixi.lock": PIXI_LOCK + "a: " + "[" * 9_000_000}, "nest"),
    "nested YAML, just": ({"pixi.lock": PIXI_LOCK + "a: " + "[" * 20 + "]" * 20}, "limit of 20"),
    "YAML aliases": ({"pixi.lock": ALIASES + PIXI_LOCK.replace("url:", "url: *a18 #")}, "aliases, larger than"),
    "conda's line": ({"list.txt": EXPORT + "a" * 9_000_000}, "limit of 5,000 characters"),
    "Poetry's alternatives": ({"pyproject.toml": POETRY.replace("^1.0", "1 || " * 100_000 + "2")}, "50"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_the_shape_of_a_spec(case):
    files, reason = PAST_A_LIMIT[case]
    for name, text in files.items():
        Path(name).write_text(text)
    assert reason in refusal("ensure", next(iter(files)))


@pytest.mark.parametrize(
    ("reader", "padding"),
    [
        ("setup.py", "python_requires = '"),
        ("setup.cfg", " "),
        ("setup.cfg", "a "),
        ("export", " "),
        ("Pipfile", '"'),
        ("uv.toml", "a. "),
        ("python-version", "3."),
    ],
)
def test_one_long_line_within_the_limit_gets_an_answer(reader, padding):
    path = write_project(".", reader)
    with path.open("a") as file:
        file.write("x" + padding * (900_000 // len(padding)) + "x\n")
    assert capped("explain", "-r", ".", "--offline")[1]


def test_the_size_of_a_log():
    assert "limit of 50 MB" in refusal("explain", "--log", endless("job.log"))


@pytest.mark.parametrize("padding", ['File "', "a.", "Error: ", "│ /a │\n", "ImportError: cannot import name 'a'\n"])
def test_a_long_traceback_within_the_limit_gets_an_answer(padding):
    text = f"Traceback (most recent call last):\n{padding * (5_000_000 // len(padding))}\nImportError: no\n"
    Path("job.log").write_text(text, encoding="utf-8")
    assert capped("explain", "--log", "job.log", "--offline")[0] in (1, 3)


def test_the_size_of_a_fingerprint():
    sound = REPOSITORY / "tests/samples/fingerprint-1.json"
    assert "limit of 64 MB" in refusal("compare", sound, endless("worker.json"))
    status, messages = capped("compare", sound, "--via", "sh -c 'cat /dev/zero'")
    assert (status, "limit of 64 MB" in messages) == (3, True)


def test_the_members_of_a_bundle():
    Path("job.envkit").write_bytes((REPOSITORY / "tests/samples/bundle-1.envkit").read_bytes())
    with zipfile.ZipFile("job.envkit", "a") as bundle:
        for number in range(20_000):
            bundle.writestr(f"wheels/{number}", "")
    assert "limit of 10,000 members" in refusal("ensure", "job.envkit")


def test_the_unpacked_size_of_a_bundle():
    size = 100_000_000
    with (
        zipfile.ZipFile(REPOSITORY / "tests/samples/bundle-1.envkit") as sound,
        zipfile.ZipFile("job.envkit", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle,
    ):
        manifest = json.loads(sound.read("bundle.json"))
        manifest["members"]["wheels/big-1.0-py3-none-any.whl"] = {"size": size, "sha256": "0" * 64}
        for name in sound.namelist():
            bundle.writestr(name, json.dumps(manifest) if name == "bundle.json" else sound.read(name))
        bundle.writestr("wheels/big-1.0-py3-none-any.whl", bytes(size))
    assert "unpack" in refusal("ensure", "job.envkit")


def test_the_size_of_a_listing(serve):  # noqa: F811
    index = serve(lambda _: (200, {}, iter(lambda: b" " * 100_000, None)))
    status, messages = capped("explain", "lib", "--index-url", index)
    assert (status, "limit of 100 MB" in messages) == (3, True)


def test_an_index_that_stalls_is_asked_twice(serve, monkeypatch):  # noqa: F811
    asked, over = [], threading.Event()
    index = serve(lambda path: (asked.append(path), over.wait(), (200, {}, []))[-1])
    monkeypatch.setenv("PIP_TIMEOUT", "0.3")
    status, _ = capped("explain", "lib", "--index-url", index)
    over.set()
    assert (status, asked) == (3, ["/simple/lib/"] * 2)
