import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envkit import InputError, Target
from envkit._model.releases import File
from envkit.compatibility import why_unfit
from envkit.compatibility.mismatch import CAUSES, wheel_file
from envkit.compatibility.tags import fits

LINUX = "manylinux_2_31_x86_64"


def wheels(*tags):
    return [f"demo-1.0-{tag}.whl" for tag in tags]


@pytest.mark.parametrize(
    ("tags", "target", "code", "words"),
    [
        (["cp38-cp38-manylinux_2_27_x86_64"], Target("3.8", LINUX, "20.1.1"), "pip-too-old", "from 20.3 on"),
        (["cp38-abi3-win_amd64"], Target("3.8", "win_amd64", "19.3"), "pip-too-old", "cp38-abi3-win_amd64"),
        (
            ["py3-none-manylinux_2_34_x86_64"],
            Target("3.9", LINUX),
            "glibc-too-old",
            "needs glibc 2.34; the target has glibc 2.31",
        ),
        (["py3-none-macosx_14_0_arm64"], Target("3.9", "macosx_12_0_arm64"), "macos-too-old", "macOS 14.0"),
        (["py3-none-macosx_13_0_universal2"], Target("3.9", "macosx_12_0_arm64"), "macos-too-old", "macOS 13.0"),
        ([f"cp3{n}-cp3{n}-win32" for n in (8, 9, 10)], Target("3.12", "win32"), "python-too-new", "Python 3.8 to 3.10"),
        (["cp310-abi3-win32"], Target("3.9", "win32"), "python-too-old", "Python 3.10 and later"),
        (["cp27-cp27mu-manylinux1_x86_64"], Target("3.9", LINUX), "python-too-new", "Python 2.7"),
        (["py2-none-any"], Target("3.9", LINUX), "python-too-new", "Python 2;"),
        (["cp313-cp313-win32"], Target("3.13t", "win32"), "wrong-interpreter", "free-threaded"),
        (["cp310-cp310-win32"], Target("pypy3.10", "win32"), "wrong-interpreter", "PyPy 3.10"),
        (["pp38-pypy38_pp73-win32"], Target("3.8", "win32"), "wrong-interpreter", "PyPy 3.8; the target has CPython"),
        (["cp39-cp39-win32"], Target("3.9", "win32", abi="cp39x"), "wrong-interpreter", "(cp39x)"),
        (["py3-none-manylinux2014_x86_64"], Target("3.9", "musllinux_1_2_x86_64"), "wrong-libc", "musl 1.2"),
        (["py3-none-win_amd64"], Target("3.9", "win32"), "wrong-arch", "64-bit"),
        (["py3-none-macosx_10_9_intel"], Target("3.9", "macosx_14_0_arm64"), "wrong-arch", "x86_64"),
        (["py3-none-win32", "py3-none-macosx_11_0_arm64"], Target("3.9", LINUX), "wrong-os", "Windows and macOS"),
        (["py3-none-android_24_x86_64"], Target("3.9", LINUX), "wrong-os", "android_24_x86_64"),
        (["cp311-cp311-win_amd64", "cp39-cp39-manylinux1_x86_64"], Target("3.11", LINUX), "python-too-new", "3.9"),
    ],
)
def test_the_cause_is_the_smallest_change_in_words(tags, target, code, words):
    mismatch = why_unfit(wheels(*tags), target)
    assert mismatch.code == code
    assert words in mismatch.reason


def test_every_change_needed_is_named():
    mismatch = why_unfit(wheels("cp38-cp38-manylinux_2_27_x86_64"), Target("3.8", "manylinux2014_x86_64", "20.1"))
    assert mismatch.codes == ("glibc-too-old", "pip-too-old")
    assert mismatch.target == Target("3.8", "manylinux_2_27_x86_64", "20.3")


def test_a_patch_release_can_be_too_old():
    mismatch = why_unfit([File("demo-1.0.tar.gz", "", requires_python=">=3.8.1")], Target("3.8.0", LINUX))
    assert mismatch.code == "python-too-old"
    assert mismatch.reason == "needs Python >=3.8.1; the target has Python 3.8.0"
    assert mismatch.target.python == "3.8"


def test_measured_markers_do_not_survive_a_change_of_python():
    target = Target("3.11.7", LINUX, markers={"python_version": "3.11"})
    changed = why_unfit(wheels("cp38-cp38-linux_x86_64"), target).target
    assert changed.marker_environment()["python_version"] == "3.8"


@pytest.mark.parametrize(
    "location",
    [
        "https://example.org/w/t-1.0%2Bcu102-py3-none-win32.whl?a=b#sha256=0",
        r"C:\wheels\t-1.0+cu102-py3-none-win32.whl",
    ],
)
def test_a_wheel_is_known_by_its_path_or_url(location):
    assert why_unfit([location], Target("3.9", LINUX)).filename == "t-1.0+cu102-py3-none-win32.whl"


def test_a_renamed_wheel_is_refused():
    with pytest.raises(InputError, match="not a wheel's name"):
        why_unfit(["torch.whl"], Target())


PLATFORMS = [
    *(f"manylinux_2_{n}_{arch}" for n in (17, 27, 28, 35) for arch in ("x86_64", "aarch64", "i686")),
    *("manylinux1_x86_64", "manylinux2010_x86_64", "manylinux2014_aarch64", "linux_x86_64", "linux_armv7l"),
    *("musllinux_1_1_x86_64", "musllinux_1_2_x86_64", "musllinux_1_2_aarch64", "win32", "win_amd64", "win_arm64"),
    *("macosx_10_9_x86_64", "macosx_10_15_x86_64", "macosx_11_0_arm64", "macosx_14_0_arm64", "macosx_13_0_x86_64"),
]
PYTHON_TAGS = ["py3-none", "py2.py3-none", "py310-none", "cp36-cp36m", "cp38-cp38", "cp311-cp311", "cp313-cp313t"]
PYTHON_TAGS += ["cp37-abi3", "cp312-abi3", "pp39-pypy39_pp73", "cp39-none"]

targets = st.builds(
    Target,
    st.sampled_from(["3.6", "3.8.0", "3.8", "3.11.7", "3.13", "3.13t", "3.14t", "pypy3.9", "pypy3.10"]),
    st.sampled_from(PLATFORMS),
    st.sampled_from([None, "18.1", "19.2", "20.1.1", "20.3", "21.1", "23.0"]),
)
files = st.builds(
    lambda python, platform, declared: wheel_file(f"d-1-{python}-{platform}.whl")._replace(requires_python=declared),
    st.sampled_from(PYTHON_TAGS),
    st.sampled_from([*PLATFORMS, "macosx_10_9_universal2", "manylinux_2_17_x86_64.manylinux2014_x86_64"]),
    st.sampled_from([None, ">=3.6", ">=3.6.1,<4"]),
)


@settings(max_examples=300)
@given(st.lists(files, min_size=1, max_size=4), targets)
@pytest.mark.integration
def test_a_target_changed_as_the_finding_says_does_fit(release, target):
    mismatch = why_unfit(release, target)
    assert (mismatch is None) == any(fits(file, target) for file in release)
    if mismatch is None:
        return
    assert any(fits(file, mismatch.target) for file in release if file.filename == mismatch.filename)
    changed = {
        field for field in ("python", "platform", "pip") if getattr(mismatch.target, field) != getattr(target, field)
    }
    fields = {
        "pip-too-old": "pip",
        "python-too-new": "python",
        "python-too-old": "python",
        "wrong-interpreter": "python",
    }
    assert changed == {fields.get(code, "platform") for code in mismatch.codes}


@settings(max_examples=200)
@given(st.lists(files, min_size=1, max_size=4), targets)
def test_no_smaller_change_would_do(release, target):
    mismatch = why_unfit(release, target)
    rank = CAUSES.index(mismatch.code) if mismatch else -1
    smaller = [dataclasses.replace(target, pip=None)] if rank > CAUSES.index("pip-too-old") else []
    if rank > CAUSES.index("wrong-interpreter"):
        smaller += [Target(python, target.platform) for python in ("3.6", "3.8", "3.9", "3.11", "3.13t", "pypy3.9")]
    assert not any(fits(file, other) for other in smaller for file in release)
