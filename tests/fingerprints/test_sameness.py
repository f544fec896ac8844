"""What must not change the digest."""

import sys

import pytest

from envkit import compare, ensure_env, fingerprint
from tests.fingerprints.environments import Venv, call, found, usual_wheels
from tests.support.packages import make_wheel


@pytest.mark.integration
def test_pip_uv_and_envkit_give_one_digest(tmp_path):
    wheels = usual_wheels()
    by_uv = Venv("with a space " + "x" * 130, *wheels)  # scripts then start through /bin/sh
    by_pip = Venv("pip", with_uv=False)
    call(sys.executable, "-m", "pip", "--python", by_pip.python, "install", "--no-index", *wheels)
    head = fingerprint(by_uv)
    with ensure_env(["alpha", "certifi"], find_links=[tmp_path / "wheels"], no_index=True) as by_envkit:
        for path in (by_pip.path, by_uv.path, by_envkit.path):
            call(path / "bin" / "python", "-c", "import alpha.core, certifi")
            assert fingerprint(path).digest == fingerprint(path, quick=True).digest == head.digest
        assert compare(head, [by_pip, by_envkit], strict=True).findings == ()


def test_seeds_count_only_when_required(head, venv):
    seeds = [make_wheel("w", "pip", "20.1"), make_wheel("w", "setuptools", files={"distutils-precedence.pth": ""})]
    venv.install(*seeds)
    seeded = fingerprint(venv)
    assert (seeded.digest, seeded.target.pip) == (head.digest, "20.1")

    unmet = ["setuptools; python_version < '3'", "setuptools; extra == 'build'"]
    venv.install(make_wheel("w", "user", requires=unmet))
    assert "setuptools" not in fingerprint(venv).identity["packages"]
    venv.install(make_wheel("w", "user", "2.0", requires=["setuptools>=0.1 ; python_version > '3'"]))
    needing = fingerprint(venv)
    venv.install(make_wheel("w", "setuptools", "2.0"), make_wheel("w", "pip", "24.0"))
    assert found(compare(needing, venv)) == [("package-version", "setuptools"), ("installer-version", "pip")]


@pytest.mark.integration
def test_a_required_setuptools_is_alike_however_it_came(tmp_path):
    from virtualenv.seed.wheels.embed import get_embed_wheel

    user = make_wheel("w", "user", requires=["setuptools", "pip"])
    seeds = [get_embed_wheel(name, f"3.{sys.version_info.minor}").path for name in ("pip", "setuptools")]
    head, seeded = fingerprint(Venv("by uv", user, *seeds)), Venv("seeded")
    call(sys.executable, "-m", "virtualenv", "--no-periodic-update", "--setuptools", "embed", "--pip", "embed", seeded)
    seeded.install(user)
    assert compare(head, seeded).findings == ()
    assert fingerprint(seeded, quick=True).digest == head.digest


def test_what_a_run_leaves_is_no_drift(head, venv):
    venv.write("alpha/cache.json", "{}")
    venv.write("alpha/__pycache__/gone.cpython-311.pyc")
    venv.write("../../../../train.py")  # the working folder
    assert fingerprint(venv).digest == head.digest


def test_namespace_packages_share_a_file_in_peace():
    parts = [make_wheel("w", n, package=False, files={"ns/__init__.py": "", f"ns/{n}.py": ""}) for n in ("a", "b")]
    assert fingerprint(Venv("v", *parts)).identity["overlaps"] == {}


@pytest.mark.registry
@pytest.mark.parametrize("layout", [".", "src"])
def test_setuptools_editables_at_two_paths(tmp_path, layout):
    from uv import find_uv_bin

    venvs = []
    for name in ("one", "an other"):
        (tmp_path / name / layout / "mine").mkdir(parents=True)
        (tmp_path / name / layout / "mine" / "__init__.py").write_text("")
        (tmp_path / name / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
        venvs.append(Venv(f"venv {name}"))
    call(find_uv_bin(), "pip", "install", "--python", venvs[0].python, "-e", tmp_path / "one")
    call(sys.executable, "-m", "pip", "--python", venvs[1].python, "install", "-e", tmp_path / "an other")
    assert compare(*venvs, strict=True).findings == ()
    (tmp_path / "one" / layout / "mine" / "__init__.py").write_text("changed = 1")
    assert found(compare(*venvs)) == [("editable-source", "mine")]
