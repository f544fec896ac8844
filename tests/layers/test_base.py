import subprocess
import sys
from pathlib import Path

import pytest

from envkit import capture, compare, doctor, ensure_env, list_envs, prune, resolve
from tests.environments.helpers import ensured, output, refusal, site, snapshot, version, write
from tests.layers.conftest import assert_whole, install, said, uv
from tests.support.machine import envkit, python
from tests.support.packages import make_project, make_wheel


@pytest.fixture
def vendor(index):
    """A base with a build of torch that no index has, and an index with packages that need it."""
    index.add("torch", "2.6.0")
    index.add("model", "1.0", requires=["torch>=2.0"])
    index.add("model", "2.0", requires=["torch>=2.5"])
    return install("vendor", make_wheel("private", "torch", "2.5.0a0+nv"))


@pytest.mark.integration
def test_a_vendors_build_is_used_as_it_is_and_a_change_is_noticed(vendor, index, caplog):
    before = snapshot(vendor)
    env = ensured(["model", "torch"], base=vendor)
    assert (snapshot(vendor), caplog.text) == (before, "")
    assert (version(env, "model"), version(env, "torch")) == ("1.0", "2.5.0a0+nv")
    assert output(env, "import torch; print(torch.__file__)").startswith(str(vendor))
    assert not [path for path in index.requests if "/files/torch" in path]
    assert ensured(["model", "torch"], base=vendor).origin == "reused"

    install(vendor, make_wheel("private", "torch", "1.9"))
    finding = refusal(["model", "torch"], base=vendor)
    assert (finding.code, finding.subject) == ("conflict", "torch")
    assert f"the base {vendor} has torch 1.9" in finding.message
    install(vendor, make_wheel("private", "torch", "2.4+nv"))
    changed = ensured(["model", "torch"], base=vendor)
    assert (changed.origin, version(changed, "torch")) == ("built", "2.4+nv")
    assert "torch 2.5.0a0+nv -> 2.4+nv" in caplog.text


@pytest.mark.integration
def test_a_layer_on_a_base_is_one_environment_with_the_digest_of_the_flat_one(published):
    base = install("a base", *published.folder.glob("runner-*"))  # and not `core`, which it needs
    with ensure_env(["plugin"], base=base) as env:
        assert_whole(env)
        layered, flat = env.fingerprint(), ensured(["plugin"]).fingerprint()
    assert compare(flat, {"layered": layered}).findings == ()
    assert layered.digest == flat.digest


@pytest.mark.integration
def test_a_clash_with_a_line_a_lock_or_a_source_is_explained(vendor):
    assert "is a pre-release" in refusal(["torch==2.5.0"], base=vendor).message
    assert "torch==2.6.0 (the lock)" in refusal(resolve(["model"]), base=vendor).message
    make_project("own-torch", "torch", "3")
    assert refusal(["./own-torch"], base=vendor).subject == "torch"
    assert refusal(["torch", "nothing-such"], base=vendor).code == "no-such-project"
    result = envkit("run", write("r.txt", "model==2.0"), "--base", "vendor", "--", "true")
    assert result.returncode == 78
    assert "torch>=2.5, which model==2.0 needs" in result.stderr


@pytest.mark.integration
def test_a_lock_takes_the_bases_build_of_its_pin_and_its_own_setuptools(vendor, index):
    index.add("setuptools", "80")
    index.add("builder", requires=["setuptools>=70"])
    install(vendor, make_wheel("private", "torch", "2.6.0+nv"), make_wheel("private", "setuptools", "60"))
    for spec in (resolve(["model", "builder"]), ["model", "builder"]):
        env = ensured(spec, base=vendor)
        assert [version(env, name) for name in ("torch", "model", "setuptools")] == ["2.6.0+nv", "2.0", "80"]


@pytest.mark.integration
def test_the_base_decides_the_python(vendor):
    assert refusal([], base=vendor, python="3.7").code == "python-version"
    assert refusal([], base="3.11").code == "bad-input"
    assert refusal([], base="./nowhere").code == "python-not-found"
    uv("venv", "--python", python("3.8"), "old")
    env = ensured(["model"], base=install("old", *Path("private").iterdir()))
    assert output(env, "import sys, model, torch; print(sys.version_info[:2])") == "(3, 8)"


@pytest.mark.integration
def test_a_modules_packages_on_pythonpath_count_and_loose_code_does_not(vendor, monkeypatch):
    module = Path("apps/mpi/lib/python3/site-packages").resolve()
    uv("pip", "install", "--python", vendor, "--target", module, make_wheel("private", "mpi4py", "4.0+site"))
    Path("loose").mkdir()
    write("loose/leak.py", "")
    monkeypatch.setenv("PYTHONPATH", f"{module}:{Path('loose').resolve()}")
    with ensure_env(["mpi4py", "model"], base=vendor) as env:
        assert env.run(["python", "-c", "import mpi4py, model"]).returncode == 0
        assert env.run(["python", "-c", "import leak"], capture_output=True).returncode == 1
    monkeypatch.delenv("PYTHONPATH")
    assert refusal(["mpi4py", "model"], base=vendor).code == "no-such-project"


@pytest.mark.integration
def test_a_base_carries_additions_and_a_project_and_is_leased_if_it_is_in_the_store(published):
    base = ensured(["runner"])
    published.add("other")
    make_project("app", "app", requires=["other"])
    with ensure_env(["-e ./app"], base=base, with_packages="plugin") as env:
        assert_whole(env)
        assert [entry.in_use for entry in list_envs()] == [True] * 4
        assert prune(all=True) == []
        assert not (site(env) / "runner").exists()
        assert env.fingerprint().digest == ensured(["-e ./app", "plugin"]).fingerprint().digest
    assert sorted(capture(env.path).pins) == ["app", "core", "other", "plugin", "runner"]


@pytest.mark.integration
def test_a_package_is_built_against_the_base(vendor, index):
    Path("notes").mkdir()
    noting = f"import torch; pathlib.Path({str(Path('notes').resolve())!r}, torch.__version__).touch()"
    index.add("kernels", sdist=True, on_build=noting)
    env = ensured(["torch", "kernels"], base=vendor, no_build_isolation_package=["kernels"])
    assert (version(env, "kernels"), [note.name for note in Path("notes").iterdir()]) == ("1.0", ["2.5.0a0+nv"])


@pytest.mark.integration
def test_a_reuse_on_a_base_starts_no_process(vendor):
    ensured(["model"], base=vendor)
    program = f"import sys, envkit; print(envkit.ensure_env(['model'], base={str(vendor)!r}).origin, *sys.modules)"
    origin, *loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert (origin, {"subprocess", "packaging"} & set(loaded)) == ("reused", set())


@pytest.mark.integration
def test_imports_leave_out_what_a_base_holds_unasked_and_doctor_does_not(vendor):
    install(vendor, make_wheel("private", "broken", files={"broken/__init__.py": "import not_there"}))
    env = ensured(["model", "torch"], base=vendor, imports=True)
    assert refusal(["model", "broken"], base=vendor, imports=True).code == "smoke-failed"
    assert [finding.subject for finding in doctor(env.path, offline=True).findings] == ["not-there"]


@pytest.mark.integration
def test_a_damaged_environment_of_the_stores_is_no_base(published):
    base = ensured(["core"])
    ensured(["runner"], base=base)
    (site(base) / "core" / "__init__.py").write_text("broken")
    assert "damaged" in refusal(["runner"], base=base).message


@pytest.mark.integration
def test_a_command_that_belongs_to_another_venv_keeps_its_python(vendor):
    files = {"tool/__init__.py": "def main(): print('mine')"}
    tools = install("tools", make_wheel("private", "tool", files=files, scripts={"tool": "tool:main"}))
    (vendor / "bin" / "tool").symlink_to(tools / "bin" / "tool")
    with ensure_env([], base=vendor) as env:
        assert said(env, "tool") == "mine\n"
