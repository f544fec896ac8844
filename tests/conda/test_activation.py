"""Conda's activation scripts, with a shell that really sources them as the judge."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import ensure_env
from envkit.integrations._launcher import launcher_script
from tests.conda.conftest import write_environment
from tests.environments.helpers import ensured, files_holding, write
from tests.support.machine import envkit

SCRIPTS = {
    "a-plain.sh": 'export DATA="$CONDA_PREFIX/share/data"\necho "some chatter"\nunset UNWANTED\n',
    "b-prepends.sh": 'export LIBS="$CONDA_PREFIX/lib${LIBS:+:$LIBS}"\nexport PATH="$CONDA_PREFIX/tools:$PATH:/last"\n',
    "c-defaults.sh": 'if [ -z "${THREADS+x}" ]; then export THREADS=4; fi\nexport URL="https://$API_TOKEN@example.org"\n',
    "d-branches.sh": 'copy=$MODE\ncase "$copy" in fast) export LEVEL=3;; *) export LEVEL=0;; esac\nfalse\n',
    "e-sources.sh": '. "$CONDA_PREFIX/more.sh"\n',
    "f-cuts.sh": 'export FIRST="${HOSTS%%,*}" HINT="${DB_PASSWORD#hunter}"\n',
    "g-ignored.csh": "setenv CSH 1\n",
}
CALLERS = [
    {},
    {"LIBS": "/opt/a b:/c", "THREADS": "", "UNWANTED": "1", "MODE": "fast", "API_TOKEN": "s3cr3t-t0ken"},
    {"LIBS": "", "THREADS": "16", "MODE": "slow", "HOSTS": "one,two", "FLAGS": "-O3 '$x'\n"},
    {"LIBS": "/other", "THREADS": "", "UNWANTED": "2", "MODE": "slow", "API_TOKEN": "an0ther-t0ken"},
    {"DB_PASSWORD": "hunter-2222222"},
]
_DUMP = "import json, os; print(json.dumps(dict(os.environ)))"


@pytest.fixture
def prefix(tmp_path):
    """What envkit takes for a conda environment. Each time that its scripts run, the file `runs` grows."""
    folder = tmp_path / "conda env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (folder / "conda-meta").mkdir()
    (scripts := folder / "etc/conda/activate.d").mkdir(parents=True)
    for name, text in {**SCRIPTS, "0-counts.sh": f"echo >> '{tmp_path}/runs'\n"}.items():
        (scripts / name).write_text(text)
    (folder / "more.sh").write_text('export FLAGS="-g $FLAGS"\n')
    return folder


def by_bash(env, caller):
    sourcing = 'for s in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$s" >&2; done; exec "$@"'
    command = ["bash", "-c", sourcing, "bash", env.python, "-c", _DUMP]
    return variables(subprocess.run(command, env=env.environ(caller, scripts=False), capture_output=True, check=True))


def variables(result, but=()):
    return {k: v for k, v in json.loads(result.stdout).items() if k not in ("_", "SHLVL", "PWD", "OLDPWD", *but)}


def runs():
    return Path("runs").stat().st_size


def test_every_caller_gets_what_a_shell_would_and_no_value_is_stored(prefix):
    env = ensured([], prebuilt=prefix)
    for caller in [*CALLERS, *CALLERS]:  # the second time from the records
        caller = {"PATH": f"/bin:/usr/bin:/only/{len(caller)}", **caller}
        ours = subprocess.run([env.python, "-c", _DUMP], env=env.environ(caller), capture_output=True, check=True)
        assert variables(ours) == by_bash(env, caller)
    for value in ("t0ken", "2222222", "/opt/a b", "/only/", "one,two", "-O3"):
        assert files_holding(value, os.environ["HOME"]) == []


@pytest.mark.integration
def test_a_reuse_starts_no_shell_for_other_values_and_does_after_an_edit(prefix, monkeypatch):
    monkeypatch.setenv("LIBS", "/first")
    ensured([], prebuilt=prefix).environ()
    before = runs()
    monkeypatch.setenv("LIBS", "/second")
    monkeypatch.setenv("PATH", f"/new:{os.environ['PATH']}")
    Path("empty.txt").touch()
    result = envkit("run", "empty.txt", "--prebuilt", prefix, "--", "python", "-c", _DUMP)
    assert (variables(result)["LIBS"], runs()) == (f"{prefix}/lib:/second", before)
    assert variables(result)["PATH"] == f"{prefix}/tools:{prefix}/bin:{os.environ['PATH']}:/last"
    (prefix / "more.sh").write_text("export FLAGS=edited\n")
    assert ensured([], prebuilt=prefix).environ()["FLAGS"] == "edited"


def test_a_script_that_ends_the_shell_is_named_in_a_warning(prefix, caplog):
    (prefix / "etc/conda/activate.d/z.sh").write_text("echo no licence server >&2; exit 1\n")
    assert ensured([], prebuilt=prefix).environ()["CONDA_PREFIX"] == str(prefix)
    assert "no licence server" in caplog.text


@pytest.mark.integration
def test_a_layer_on_it_and_the_launchers_get_the_scripts_too(prefix, monkeypatch):
    from envkit.integrations.dask import _sourcing
    from envkit.integrations.nox import _StoredEnv

    monkeypatch.setenv("LIBS", "/mine")
    with ensure_env([], base=prefix) as env:
        launcher = Path(write("python", launcher_script(env)))
        launcher.chmod(0o755)
        for start, environ in [(["./python"], None), ([*_sourcing(env), env.python], env.environ(scripts=False))]:
            shown = subprocess.check_output([*start, "-c", "import os; print(os.environ['LIBS'])"], env=environ)
            assert shown.decode().splitlines()[-1] == f"{prefix}/lib:/mine"
        assert _StoredEnv(env, {}).bin_paths[:2] == [str(env.python.parent), f"{prefix}/tools"]


@pytest.mark.registry
def test_real_packages_get_the_variables_that_micromamba_gives(conda_forge, monkeypatch):
    spec = write_environment("python=3.11", "proj", "libxml2", "binutils_linux-64", channels=["conda-forge"])
    ensured(spec)
    for caller in ({}, {"XML_CATALOG_FILES": "file:///mine", "PROJ_DATA": "/old", "LD": "my-ld"}):
        for name, value in caller.items():
            monkeypatch.setenv(name, value)
        with ensure_env(spec) as env:
            ours = env.run(["python", "-c", _DUMP], capture_output=True, check=True)
            command = ["micromamba", "run", "-p", env.path, "python", "-c", _DUMP]
            theirs = variables(subprocess.run(command, capture_output=True, check=True))
        own = ("PATH", "PYTHONNOUSERSITE", "CONDA_SHLVL", "CONDA_DEFAULT_ENV", "CONDA_PROMPT_MODIFIER", "LC_ALL")
        theirs = {name: value for name, value in theirs.items() if name not in own and not name.startswith("MAMBA_")}
        assert (env.origin, variables(ours, own)) == ("reused", theirs)
        assert theirs["PROJ_DATA"] == f"{env.path}/share/proj"
