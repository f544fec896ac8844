"""The system libraries that an environment's binaries need, with libraries compiled here and the real loader."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from envkit import Fingerprint, InputError, _probe, compare, fingerprint
from tests.fingerprints.environments import Venv, altered, call, found
from tests.support.machine import envkit, python, require
from tests.support.packages import make_wheel


def library(path, code, *flags, versions=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if versions:
        Path(f"{path}.map").write_text(versions)
        flags = [*flags, f"-Wl,--version-script={path}.map"]
    options = ["-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{Path(path).name}", "-o", path]
    call("cc", *options, "-xc", "-", "-xnone", *flags, input=code)
    return Path(path)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Folders that stand for a machine's libraries, and binaries that need them."""
    require(shutil.which("cc"), "there is no C compiler")
    root, both = tmp_path_factory.mktemp("libraries"), "int draw() { return 1; } int shade() { return 2; }"
    versions = "PAINT_1 { draw; }; PAINT_2 { shade; } PAINT_1;"
    paint = library(root / "new/libpaint.so.1", both, versions=versions)
    library(root / "old/libpaint.so.1", both, versions="PAINT_1 { draw; shade; };")
    brush = library(root / "brush/libbrush.so.1", "int brush;")
    library(root / "needy/libpaint.so.1", both, "-Wl,--no-as-needed", brush, versions=versions)
    (root / "emptied").mkdir()
    (root / "emptied/libpaint.so.1").touch()
    uses_paint = "int draw(), shade(); int run() { return draw() + shade(); }"
    library(root / "_native.so", uses_paint, paint)
    library(root / "_pinned.so", uses_paint, paint, f"-Wl,-rpath,{root}/opt")
    library(root / "_vendored.so", uses_paint, paint, "-Wl,-rpath,$ORIGIN/../beta")
    library(
        root / "_gpu.so", "int cuda(); int run() { return cuda(); }", library(root / "gpu/libcuda.so.1", "int cuda;")
    )
    return root


def with_binary(built, name="_native.so", *more, **options):
    return Venv(
        "env", make_wheel("wheels", "alpha", files={f"alpha/{name}": (built / name).read_bytes()}), *more, **options
    )


@pytest.fixture
def on(built, monkeypatch):
    def take(venv, *folders):
        monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(str(built / folder) for folder in folders))
        return fingerprint(venv)

    return take


def loads(venv, name="_native.so"):
    code = f"import ctypes; ctypes.CDLL({str(venv.site / 'alpha' / name)!r})"
    return subprocess.run([venv.python, "-c", code], capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize(
    ("folders", "code", "words"),
    [
        (["new"], None, "the environments match"),
        (["needy", "brush"], None, "the environments match"),
        (["nothing"], "library-missing", "missing on the worker\n  needed by alpha (_native.so)"),
        (["emptied"], "library-missing", "missing on the worker"),
        (["needy"], "library-missing", "it needs libbrush.so.1"),
        (["old", "new"], "library-too-old", "it lacks PAINT_2"),
    ],
)
@pytest.mark.integration
def test_the_verdict_is_the_loaders(built, on, folders, code, words):
    venv = with_binary(built)
    head, worker = on(venv, "new"), on(venv, *folders)
    report = compare(head, worker, ignore=["env-var"])
    assert report.ok == loads(venv)
    assert found(report) == ([(code, "libpaint.so.1")] if code else [])
    assert words in str(report)
    assert head.digest == worker.digest
    assert compare(worker, head, ignore=["env-var"]).findings == compare(worker, worker).findings == ()


def test_a_worker_that_lacks_one_is_counted_and_refused(built, on):
    venv = with_binary(built)
    head, bare = on(venv, "new"), on(venv)
    report = compare(head, {"a": head, "b": bare, "c": bare})
    assert report.summary == "1 matches; 2 differ, all like this"
    assert [(group["matches"], group["workers"]) for group in report.details["groups"]] == [
        (True, ["a"]),
        (False, ["b", "c"]),
    ]
    head.write("head.json")
    result = envkit("guard", "head.json", "--quick", "--python", venv, "--", "true")
    assert (result.returncode, "error[library-missing]" in result.stderr) == (78, True)
    assert compare(head, bare, ignore=["library-missing"]).summary.endswith("differ only in what is ignored")


def test_a_runpath_that_leads_outside(built, on):
    venv = with_binary(built, "_pinned.so")
    shutil.copytree(built / "new", built / "opt")
    head = on(venv)
    assert head.context["libraries"]["libpaint.so.1"]["path"] == str(built / "opt/libpaint.so.1")
    shutil.rmtree(built / "opt")
    assert found(compare(head, on(venv))) == [("library-missing", "libpaint.so.1")]


def test_a_library_that_another_package_brings(built, on):
    beta = make_wheel("wheels", "beta", files={"beta/libpaint.so.1": (built / "new/libpaint.so.1").read_bytes()})
    assert on(with_binary(built, "_vendored.so", beta)).context["libraries"] == {}
    shutil.rmtree("env")
    venv = with_binary(built, "_native.so", beta)
    report = compare(on(venv, "new"), on(venv), ignore=["env-var"])
    assert (report.ok, found(report)) == (True, [("library-missing", "libpaint.so.1")])


def test_the_gpu_drivers_libraries_are_only_a_warning(built, on):
    venv = with_binary(built, "_gpu.so")
    report = compare(on(venv, "gpu"), on(venv), ignore=["env-var"])
    assert (report.ok, found(report)) == (True, [("gpu", "gpu")])


def test_a_fingerprint_that_records_none_compares_both_ways(built, on):
    taken = on(with_binary(built), "new")
    released = altered(taken, lambda _, context: context.pop("libraries"))
    assert compare(taken, released).findings == compare(released, taken).findings == ()
    unknown = altered(taken, lambda _, context: context.update(libraries=None))
    assert found(compare(taken, unknown)) == [("undetermined", "libraries")]
    damaged = altered(taken, lambda _, context: context["libraries"]["libpaint.so.1"].pop("path"))
    Path("damaged.json").write_text(damaged.dumps())
    with pytest.raises(InputError, match="damaged at context/libraries"):
        Fingerprint.read("damaged.json")


def test_the_oldest_python_reads_them_too(built, monkeypatch):
    venv = Venv("old", python=python("3.6"), with_uv=False)
    venv.write("alpha-1.0.dist-info/RECORD", "_native.so,,\n")
    shutil.copy(built / "_native.so", venv.site)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(built / "old"))
    entry = fingerprint(venv).context["libraries"]["libpaint.so.1"]
    assert (entry["versions"], entry["missing_versions"]) == (["PAINT_1", "PAINT_2"], ["PAINT_2"])


def test_a_damaged_binary_is_passed_over(built):
    sound = (built / "new/libpaint.so.1").read_bytes()
    for data in (sound, (built / "_native.so").read_bytes()):
        Path("damaged.so").write_bytes(data)
        with open("damaged.so", "r+b", buffering=0) as file:
            for place in (place for place, byte in enumerate(data) if byte or place < 1200):
                os.pwrite(file.fileno(), b"\xff", place)
                _probe._elf("damaged.so", definitions=True)
                os.pwrite(file.fileno(), data[place : place + 1], place)
            file.truncate(100)
        assert _probe._elf("damaged.so") is None
