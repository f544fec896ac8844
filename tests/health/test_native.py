"""Real extensions, against the real loader."""

import platform
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from envkit import doctor, explain_log
from tests.fingerprints.environments import call
from tests.fingerprints.test_libraries import library
from tests.health.helpers import actions, environment, found, wheel
from tests.support.machine import require

MODULE = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native"};
int work(void);
PyMODINIT_FUNC PyInit__native(void) { work(); return PyModule_Create(&module); }
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    require(shutil.which("cc"), "there is no C compiler")
    root, both = tmp_path_factory.mktemp("native"), "int draw() { return 1; } int shade() { return 2; }"
    call("cc", "-c", "-fPIC", f"-I{sysconfig.get_path('include')}", "-o", root / "module.o", "-xc", "-", input=MODULE)
    library(root / "new/libpaint.so.1", both, versions="PAINT_1 { draw; }; PAINT_2 { shade; } PAINT_1;")
    library(root / "old/libpaint.so.1", both, versions="PAINT_1 { draw; shade; };")
    library(root / "new/libGLU.so.77", "int glu;")
    return root


def with_extension(built, *flags, work="int shade(); int work() { return shade(); }", files=None):
    binary = library("_native.so", work, built / "module.o", *flags).read_bytes()
    return environment(wheel("alpha", "from . import _native", files={"alpha/_native.so": binary, **(files or {})}))


def from_the_log(env):
    return explain_log(subprocess.run([env.python, "-c", "import alpha"], capture_output=True, text=True).stderr)


def test_every_missing_library_is_named_with_its_package(built):
    env = with_extension(built, "-Wl,--no-as-needed", built / "new/libpaint.so.1", built / "new/libGLU.so.77")
    (finding,) = doctor(env).findings
    assert (finding.code, finding.subject) == ("library-missing", "libpaint.so.1")
    assert "alpha 1.0 needs libpaint.so.1" in finding.message
    assert "Also not found: libGLU.so.77." in finding.message
    assert finding.fixes == ("run `apt-get install libpaint1 libglu1-mesa` (the name is a guess; not tried)",)
    assert found(from_the_log(env)) == [("library-missing", "libpaint.so.1")]


@pytest.mark.integration
def test_a_library_that_is_installed_where_the_loader_does_not_look(built, monkeypatch):
    paint = built / "new/libpaint.so.1"
    env = with_extension(built, paint, files={"alpha/lib/libpaint.so.1": paint.read_bytes()})
    assert actions(doctor(env).findings[0]) == [f"add {env.site}/alpha/lib to LD_LIBRARY_PATH"]
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{env.site}/alpha/lib")
    assert doctor(env).ok


@pytest.mark.integration
def test_a_library_that_is_too_old_and_which_copy_it_is(built):
    env = with_extension(built, built / "new/libpaint.so.1", f"-Wl,-rpath,{built}/old")
    shutil.copy(built / "new/libpaint.so.1", env.path / "lib")
    (finding,) = doctor(env).findings
    assert (finding.code, finding.subject) == ("library-too-old", "libpaint.so.1")
    told = f"That copy is {built}/old/libpaint.so.1.\nIt goes up to PAINT_1.\n{env}/lib/libpaint.so.1 has PAINT_2."
    assert told in finding.message
    assert found(from_the_log(env)) == [("library-too-old", "libpaint.so.1")]


def test_a_library_shadowed_through_ld_library_path(built, monkeypatch):
    env = with_extension(built, built / "new/libpaint.so.1", f"-Wl,--enable-new-dtags,-rpath,{built}/new")
    assert doctor(env).ok
    monkeypatch.setenv("LD_LIBRARY_PATH", str(built / "old"))
    (finding,) = doctor(env).findings
    assert (finding.code, finding.subject) == ("library-shadowed", "libpaint.so.1")
    assert f"LD_LIBRARY_PATH makes alpha 1.0 load {built}/old/libpaint.so.1" in finding.message
    assert finding.fixes == ("unset LD_LIBRARY_PATH (then it imports)",)


@pytest.mark.parametrize(("symbol", "culprit"), [("_ZN3c106detail4failEv", "torch"), ("PyGone_Away", "alpha")])
@pytest.mark.integration
def test_an_abi_break(built, symbol, culprit):
    env = with_extension(built, work=f"int {symbol}(); int work() {{ return {symbol}(); }}")
    assert found(doctor(env)) == found(from_the_log(env)) == [("abi-mismatch", culprit)]


def test_an_illegal_instruction(built):
    undefined = "ud2" if platform.machine() == "x86_64" else "udf #0"
    (finding,) = doctor(with_extension(built, work=f'int work() {{ __asm__("{undefined}"); }}')).findings
    assert (finding.code, finding.subject) == ("cpu-unsupported", "alpha")
    assert str(Path("alpha", "__init__.py")) in finding.message
