"""From a log alone. Each text has the shape of real output."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envkit import explain_log
from envkit._faults import reporting
from envkit._faults.builds import judge_build
from envkit._faults.evidence import Evidence, Package
from envkit._faults.runs import judge_log
from tests.health.helpers import actions, found, publish_a_break

SITE = "/env/lib/python3.12/site-packages"
GONE = "ImportError: cannot import name 'old' from 'kit'"


def traceback(error, *files, source="work()"):
    frames = "".join(f'  File "{SITE}/{file}", line 1, in <module>\n    {source}\n' for file in files or ["app/a.py"])
    return (
        f'Traceback (most recent call last):\n  File "job.py", line 1, in <module>\n    import app\n{frames}{error}\n'
    )


RUNS = [
    ("ValueError: numpy.dtype size changed. Expected 96 from C header, got 88", "numpy", "require numpy<2"),
    ("ValueError: numpy.ndarray size changed. Expected 88 from C header, got 80", "numpy", "use a newer numpy"),
    ("TypeError: Descriptors cannot be created directly.", "protobuf", "require protobuf<3.21"),
    ("ModuleNotFoundError: No module named 'pkg_resources'", "setuptools", "require setuptools<82"),
    ("ModuleNotFoundError: No module named 'distutils'", "distutils", "require setuptools"),
    ("ModuleNotFoundError: No module named 'imghdr'", "imghdr", "require standard-imghdr"),
    ("ModuleNotFoundError: No module named '_lzma'", "_lzma", "build Python again with liblzma-dev"),
    ("ModuleNotFoundError: No module named 'cv2'", "opencv-python", "require opencv-python"),
    ("ModuleNotFoundError: No module named 'mine'", "mine", "install the project that provides mine"),
    ("ModuleNotFoundError: No module named 'jax.interpreters.xla'", "jax", "use an older jax"),
    ("AttributeError: module 'collections' has no attribute 'Mapping'", "collections.Mapping", "use a newer app"),
    ("TypeError: 'type' object is not subscriptable", "app", "use an older app"),
    ("ImportError: Numba needs NumPy 1.26 or less", "numpy", "require numpy<1.27"),
    ("ImportError: App requires version '3.1.0' or newer of 'openpyxl'", "openpyxl", "require openpyxl>=3.1.0"),
    ("ImportError: Installed 'glue' version '0.32' is not in '>=0.29,<0.32'.", "glue", "require glue<0.32,>=0.29"),
    ("RuntimeError: operator torchvision::nms does not exist", "torch", "install a build of torchvision"),
    ("ImportError: libGL.so.1: cannot open shared object file", "libGL.so.1", "run `apt-get install libgl1` or `conda"),
    ("ImportError: libssl.so.1.1: cannot open shared object file", "libssl.so.1.1", "run `apt-get install libssl1.1`"),
    ("OSError: libcublas.so.12: cannot open shared object file", "libcublas.so.12", "install nvidia-cublas-cu12"),
    ("OSError: sndfile library not found", "sndfile", "run `apt-get install libsndfile1`"),
    ("ImportError: /lib/libm.so.6: version `GLIBC_2.38' not found", "libm.so.6", "use an older app"),
    ("ImportError: /c/libstdc++.so.6: version `GLIBCXX_3.4.30' not found", "libstdc++.so.6", "run `conda install"),
]
BUILDS = [
    ("error: command 'x86_64-linux-gnu-gcc' failed: No such file or directory", "a C compiler", "build-essential"),
    ("a.c:1:10: fatal error: Python.h: No such file or directory", "Python.h", "python3-dev"),
    ("a.c:9:10: fatal error: portaudio.h: No such file or directory", "portaudio.h", "portaudio19-dev"),
    ("a.c:9:10: fatal error: 'frob/frob.h' file not found", "frob/frob.h", "libfrob-dev` (the name is a guess"),
    ("Error: pg_config executable not found.", "pg_config", "libpq-dev"),
    ("error: can't find Rust compiler", "Rust", "conda-forge rust"),
    ("RuntimeError: CMake must be installed to build the extensions", "cmake", "apt-get install cmake"),
    ("ModuleNotFoundError: No module named 'torch'", "torch", "--no-build-isolation-package app"),
    ("ModuleNotFoundError: No module named 'pkg_resources'", "setuptools", "setuptools<82"),
    ("ModuleNotFoundError: No module named 'imp'", "imp", "use Python <3.12"),
    ("AttributeError: 'build_ext' object has no attribute 'cython_sources'", "cython", "cython<3"),
    ("a.c:3:5: error: 'PyLongObject' has no member named 'ob_digit'", "python", "use a newer app"),
]


@pytest.mark.parametrize(("error", "culprit", "cure"), RUNS)
def test_the_culprit_of_a_traceback(error, culprit, cure):
    (cause,) = judge_log(Evidence(traceback(error)))
    assert cause.culprit == culprit
    assert reporting.fixes(cause)[0].startswith(cure)


@pytest.mark.parametrize(("error", "culprit", "cure"), BUILDS)
def test_what_a_build_lacked(error, culprit, cure):
    cause = judge_build(f"running build_ext\nwarning: ninja not found\n   {error}\nerror: it failed", Package("app"))
    assert cause.culprit == culprit
    assert cure in " ".join(reporting.fixes(cause))


@pytest.mark.parametrize(
    "log",
    [
        traceback(GONE).replace("\n", "\n2026-01-02 10:00:01,002 [worker-3] "),
        traceback(GONE).replace("/", "\\").replace("\n", "\r\n"),
        traceback(GONE) + "\nThe above exception was the direct cause of the following exception:\n\n"
        + traceback("RuntimeError: cannot load the models", "outer/a.py", source="raise RuntimeError(why)"),
        "W dso_loader.cc:64] dlerror: libcudart.so.11.0: cannot open shared object file\n" + traceback(GONE),
        f"Cell In[1], line 1\n----> 1 import app\n\nFile {SITE}/app/a.py:3\n      2 x = 1\n----> 3 work()\n\n{GONE}",
        f"{SITE}/app/a.py:17: in <module>\n    from kit import old\nE   {GONE}",
        f"│ {SITE}/ap │\n│ p/a.py:3 in   │\n│ <module>      │\n╰───────╯\n{GONE}",
    ],
    ids=["prefixed", "windows", "wrapped", "after a harmless warning", "notebook", "pytest", "rich"],
)  # fmt: skip
def test_tracebacks_as_people_paste_them(log):
    (finding,) = explain_log(log).findings
    assert finding.message.startswith("app needs kit.old, which this kit does not have")


def test_the_index_tells_the_bound_and_the_package_that_is_in_no_frame(index):
    publish_a_break(index)
    assert actions(explain_log(traceback(GONE)).findings[0])[0] == "require kit<2"
    log = traceback("TypeError: Client.__init__() got an unexpected keyword argument 'proxies'", "app/calls.py")
    assert found(explain_log(log)) == [("import-failed", "kit")]
    with_versions = explain_log(f"Successfully installed app-1.0 bystander-9.0 kit-3.0\n{log}")
    assert actions(with_versions.findings[0])[0] == "require kit<1.2"


@pytest.mark.parametrize(
    "log",
    [
        traceback("KeyError: 'batch'"),
        traceback("ValueError: size must be >= 1"),
        "Requirement already satisfied: a>=1",
        'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: no',
        "ok",
    ],
)
def test_a_programs_own_error_blames_no_dependency(log):
    assert explain_log(log).exit_status == 3


def test_a_package_that_changed_under_the_users_own_script():
    log = traceback("AttributeError: 'Table' object has no attribute 'append'", "tables/core.py")
    assert found(explain_log(log.replace('core.py", line 1, in <module>', 'core.py", line 1, in __getattr__'))) == [
        ("import-failed", "tables")
    ]


def test_an_extension_for_another_cuda_than_torchs():
    log = traceback("OSError: libcudart.so.12: cannot open shared object file", "torchaudio/a.py", "torch/_ops.py")
    (finding,) = explain_log(log.replace('_ops.py", line 1, in <module>', '_ops.py", line 1, in load_library')).findings
    assert finding.message.startswith("torchaudio was compiled for another build of torch")


def test_a_failed_build_that_was_made_good_is_not_the_cause():
    log = f"ERROR: Failed building wheel for app\nSuccessfully installed app-1.0\n{traceback(GONE)}"
    assert found(explain_log(log)) == [("import-failed", "kit")]


def test_pips_log_of_a_build_backend_that_does_not_import(index):
    index.add("old", "1.0", tag="cp311-cp311-manylinux2014_x86_64")
    index.add("old", "1.0", sdist=True)
    log = (
        "Collecting old==1.0\n  Downloading old-1.0.tar.gz (10.9 MB)\n  error: backend-unavailable\n"
        "  ╰─> ModuleNotFoundError: No module named 'distutils'\nERROR: Failed to build 'old' when calling a hook\n"
    )
    assert found(explain_log(log)) == [
        ("build-failed", "distutils"),
        ("python-too-new", "old"),
        ("source-build", "old"),
    ]


def test_a_project_with_wheels_only_for_windows_is_meant_to_be_built(index):
    index.add("driver", tag="cp311-cp311-win_amd64")
    index.add("driver", sdist=True)
    log = "Using Python 3.11.7\n× Failed to build `driver==1.0`\n  Error: pg_config executable not found.\n"
    report = explain_log(log, platform="manylinux_2_28_x86_64")
    assert found(report) == [("build-failed", "pg_config"), ("source-build", "driver")]


MAMBA = "error    libmamba Could not solve for environment specs\n    The following packages are incompatible\n"
OTHER_INSTALLERS = [
    ("Because mine depends on lib (99.0) which doesn't match any versions, version solving failed.", "no-such-version"),
    (
        "Because mine depends on app (1.0) which depends on lib (>=2), lib is required.\n"
        "So, because mine depends on lib (1.0), version solving failed.",
        "conflict",
    ),
    (
        "The current project's supported Python range (>=3.8,<4.0) is not compatible\n"
        "Because mine depends on lib (2.0) which requires Python >=3.9, version solving failed.",
        "python-too-old",
    ),
    ('AttributeError: cython_sources\nrunning pip wheel --no-cache-dir --use-pep517 "lib (==1.0)".', "build-failed"),
    (MAMBA + "    └─ frob =* * does not exist (perhaps a typo or a missing channel).", "no-such-project"),
    (MAMBA + "    └─ torch does not exist (perhaps a typo or a missing channel).", "wrong-name"),
    (MAMBA + "    └─ numpy =1.26.4 py311h08b1b3b_0 does not exist (perhaps a typo).", "no-such-version"),
    (MAMBA + "       └─ __glibc >=2.17,<3.0.a0 *, which is missing on the system.", "glibc-too-old"),
    (
        MAMBA + "    ├─ numpy =1.21 * is installable with the potential options\n"
        "    │  └─ python_abi =3.10 *_cp310, which can be installed;\n    └─ python =3.12 * is not installable",
        "python-too-new",
    ),
    (MAMBA + "    ├─ a =1 * is requested and can be installed;\n    └─ b =2 * is not installable because", "conflict"),
    (
        "PackagesNotFoundError: not available from current channels:\n\n  - lib==9\n\nCurrent channels:",
        "no-such-version",
    ),
]


@pytest.mark.parametrize(("log", "code"), OTHER_INSTALLERS)
def test_the_logs_of_poetry_and_mamba(index, log, code):
    index.add("app", requires=["lib>=2"])
    index.add("lib", "1.0")
    index.add("lib", "2.0")
    assert explain_log(log).findings[0].code == code


PIECES = [piece for error, _, _ in RUNS + BUILDS for piece in (error, traceback(error), error[: len(error) // 2])]
PIECES += ["Fatal Python error: Aborted", "Current thread 0x1", "During handling of the above exception", GONE]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=20), max_size=6))
def test_any_text_can_be_judged_and_worded(pieces):
    text = "\n".join(pieces)
    for cause in filter(None, [*judge_log(Evidence(text)), judge_build(text, Package(""))]):
        assert "{" not in reporting.describe(cause).partition("\n")[0]
