import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import ensure_env, list_envs, prune
from tests.environments.helpers import ensured, site, snapshot, version, write
from tests.support.machine import require


@pytest.mark.integration
def test_a_shared_store_is_read_and_the_rest_built_in_ones_own(index, monkeypatch):
    index.add("alpha")
    index.add("beta")
    filled = ensured(["alpha"], store="shared")
    index.add("alpha", "2.0")
    monkeypatch.setenv("ENVKIT_SHARED_STORES", os.pathsep.join(["absent", "shared"]))
    with ensure_env(["alpha  # spelt another way"], smoke="true") as env:
        assert (env.origin, env.path) == ("reused", filled.path)
        assert prune(all=True, store="shared") == []
    assert [ensured(["beta"]).path] == [entry.path for entry in list_envs()]
    assert version(ensured(["alpha"], refresh=True)) == "2.0"
    prune(all=True)
    assert version(ensured(["alpha"])) == "2.0"


def test_a_damaged_shared_entry_is_left_alone(index):
    index.add("alpha")
    filled = ensured(["alpha"], store="shared")
    (site(filled) / "alpha/__init__.py").unlink()
    mine = ensured(["alpha"], shared_stores="shared")
    assert (mine.origin, version(mine)) == ("built", "1.0")
    assert [entry.complete for entry in list_envs(store="shared")] == [True]


def as_reader(*arguments):
    """Run envkit as a user with no privileges. In a user namespace, even root is bound by a file's mode."""
    unprivileged = ["unshare", "--user", "--map-user=4242", "--map-group=4242"]
    require(subprocess.run([*unprivileged, "true"], check=False).returncode == 0, "no user namespaces")
    command = [*unprivileged, sys.executable, "-m", "envkit", *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


@pytest.mark.integration
def test_a_user_who_cannot_write(index):
    index.add("alpha")
    index.add("beta")
    filled = ensured(["alpha"], store="shared")
    write("alpha.txt", "alpha")
    write("beta.txt", "beta")
    subprocess.run(["chmod", "-R", "a-w", "shared"], check=True)
    before = {path: state for path, state in snapshot("shared").items() if path.suffix != ".lease"}
    try:
        for flag in ("--store", "--shared-store"):
            index.requests.clear()
            result = as_reader("ensure", "alpha.txt", flag, "shared", "--smoke", "python -c 'import alpha'")
            assert (result["origin"], result["path"], index.requests) == ("reused", str(filled.path), [])
        assert len(as_reader("list", "--store", "shared")) == 1
        assert as_reader("ensure", "beta.txt", "--store", "shared")["findings"][0]["code"] == "store-unwritable"
        assert Path(as_reader("ensure", "beta.txt", "--shared-store", "shared")["path"]).is_relative_to(Path.home())
        assert before.items() <= snapshot("shared").items()
    finally:
        subprocess.run(["chmod", "-R", "u+w", "shared"], check=True)
