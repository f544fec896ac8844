import os
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import bundle, capture, compare, doctor, ensure_env, list_envs, prune, resolve
from envkit.integrations._launcher import launcher_script
from tests.environments.helpers import ensured, refusal, site, version, write
from tests.layers.conftest import assert_whole, said, uv
from tests.support.machine import envkit


@pytest.mark.integration
def test_the_layers_are_one_environment_with_the_digest_of_the_flat_one(published, monkeypatch):
    os.mkdir("disk")
    os.symlink("disk", "a link")
    monkeypatch.setenv("ENVKIT_STORE", os.path.abspath("a link/store"))
    with ensure_env(["runner"], with_packages="plugin") as env:
        assert_whole(env)
        assert uv("pip", "freeze", "--python", env.python).split() == ["core==1.0", "plugin==1.0", "runner==1.0"]
        layered, flat = env.fingerprint(), ensured(["runner", "plugin"]).fingerprint()
    assert layered.digest == flat.digest
    assert compare(flat, {"layered": layered}).findings == ()
    lower = ensured(["runner"])
    assert lower.origin == "reused"
    assert not (site(lower) / "plugin").exists()


def test_no_pin_moves_and_a_clash_names_both_sides(published):
    resolve(["runner"]).write("pylock.toml")
    published.add("core", "2.0")
    published.add("extra", "1.0", requires=["core"])
    published.add("extra", "2.0", requires=["core>=2"])
    env = ensured("pylock.toml", with_packages=["extra"])
    assert (version(env, "core"), version(env, "extra")) == ("1.0", "1.0")
    finding = refusal("pylock.toml", with_packages=["extra>=2"])
    assert (finding.code, finding.subject) == ("conflict", "core")
    assert "has core 1.0" in finding.message
    assert "core>=2, which extra==2.0 needs" in finding.message

    published.close()
    program = (
        "import sys; before = set(sys.modules); from envkit import ensure_env\n"
        "env = ensure_env('pylock.toml', with_packages=['extra']); env.environ()\n"
        "print(env.origin, env.path, *set(sys.modules) - before)"
    )
    origin, path, *loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert (origin, path) == ("reused", str(env.path))
    assert not {"subprocess", "packaging", "dataclasses", "click", "logging"} & set(loaded)


@pytest.mark.parametrize("line", ["--index-url https://example.org", "", "a\nb", "not a name!"])
def test_only_requirements_are_taken(line):
    assert refusal([], with_packages=[line]).code == "bad-input"


@pytest.mark.integration
def test_additions_keep_their_versions_until_a_refresh_and_may_ask_for_an_extra(published):
    published.add("tool", extras=["more"], requires=["plugin; extra == 'more'"])
    published.add("other")
    write("requirements.txt", "runner\ntool\n")
    assert ensured("requirements.txt", with_packages="core").path == ensured("requirements.txt").path
    result = envkit("run", "requirements.txt", "--with", "tool[more],other>=1,<9", "--", "plugin-tool")
    assert result.stdout == "whole\n", result.stderr
    published.add("other", "2.0")
    added = ["tool[more]", "other>=1,<9"]
    assert version(ensured("requirements.txt", with_packages=added), "other") == "1.0"
    assert version(ensured("requirements.txt", with_packages=added, refresh=True), "other") == "2.0"
    assert refusal("requirements.txt", with_packages="nothing-such").code == "no-such-project"


@pytest.mark.integration
def test_each_layer_is_verified_leased_and_pruned(published):
    options = {"with_packages": ["plugin"]}
    top, lower = ensured(["runner"], **options), ensured(["runner"])
    (site(lower) / "core" / "__init__.py").write_text("broken")
    with ensure_env(["runner"], **options) as env:
        assert (env.origin, env.path, version(env, "core")) == ("built", top.path, "1.0")
        assert [entry.in_use for entry in list_envs()] == [True, True]
        assert prune(all=True) == []
    (site(top) / "core").unlink()
    assert version(ensured(["runner"], **options), "core") == "1.0"
    with ensure_env(["runner"]):
        assert [entry.path for entry in prune(all=True)] == [top.path]
    ensured(["runner"], **options)
    assert [entry.path for entry in prune(max_size=0)] == [top.path, lower.path]


@pytest.mark.integration
def test_a_smoke_command_sees_the_whole_and_leaves_no_file_below(published):
    code = "import plugin, core, pathlib; pathlib.Path(core.__file__).with_name('litter').touch()"
    for origin in ("built", "reused"):
        env = ensured(["runner"], with_packages="plugin", smoke=["runner-tool", ["python", "-c", code]])
        assert (env.origin, (site(env) / "core" / "litter").exists()) == (origin, False)


@pytest.mark.integration
def test_a_layer_stands_on_a_shared_store_and_its_launcher_needs_no_setting(published):
    lower = ensured(["runner"], store="shared", compile_bytecode=True)
    env = ensured(["runner"], with_packages="plugin", shared_stores="shared", compile_bytecode=True)
    assert (site(env) / "core").resolve() == site(lower) / "core"
    assert len(list_envs()) == 1
    assert len(list((site(env) / "split" / "__pycache__").iterdir())) == 3
    Path(write("python", launcher_script(env))).chmod(0o755)
    pruning = [sys.executable, "-c", "import envkit; print(envkit.prune(all=True, store='shared'))"]
    outer = f"import subprocess, plugin, core; subprocess.run({pruning!r})"
    assert subprocess.check_output(["./python", "-c", outer], text=True) == "[]\n"


@pytest.mark.integration
def test_capture_doctor_and_guard_see_the_whole(published):
    env = ensured(["runner"], with_packages="plugin")
    lock = capture(env.path)
    assert (sorted(lock.pins), lock.report.findings) == (["core", "plugin", "runner"], ())
    assert doctor(env.path).findings == ()
    ensured(["runner", "plugin"]).fingerprint().write("head.json")
    with ensure_env(["runner"], with_packages="plugin") as env:
        guard = [sys.executable, "-m", "envkit", "guard", "head.json", "--python", env.python]
        assert said(env, *guard, "--", "runner-tool") == "whole\n"


@pytest.mark.integration
def test_of_two_files_with_one_name_the_same_one_wins_as_in_a_flat_environment(index):
    for name in ("early", "late"):
        index.add(name, files={"shared/__init__.py": f"__version__ = {name!r}"})
    flat = ensured(["early", "late"]).fingerprint().digest
    for lower, upper in (("early", "late"), ("late", "early")):
        env = ensured([lower], with_packages=upper)
        assert (version(env, "shared"), env.fingerprint().digest) == ("late", flat)


@pytest.mark.integration
def test_a_bundle_takes_additions_and_another_spec_does_not_hold_them_back(published):
    bundle(["runner"], "job.envkit")
    published.add("core", "2.0")
    published.add("extra", "1.0", requires=["core"])
    published.add("extra", "2.0", requires=["core>=2"])
    assert version(ensured("job.envkit", with_packages="extra"), "extra") == "1.0"
    assert version(ensured(["core"], with_packages="extra"), "extra") == "2.0"
