"""Small generated projects, and the real uv to judge what envkit makes of them."""

import json
import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import tomli_w
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tests.support.packages import project_files


def project(folder, name=None, *, package=True, computed=None, uv=None, groups=None, **fields):
    """Write a project. `fields` go under [project]; `computed` are dependencies that only its backend knows."""
    folder, data = Path(folder), {}
    folder.mkdir(parents=True, exist_ok=True)
    if name:
        data["project"] = {"name": name, "version": "1.0", "requires-python": ">=3.9"}
        data["project"] |= {key.replace("_", "-"): value for key, value in fields.items()}
    extras = fields.get("optional_dependencies", {})
    requires = [*fields.get("dependencies", ()), *(computed or ())]
    requires += [f"{line} ; extra == '{extra}'" for extra in extras for line in extras[extra]]
    if computed is not None:
        data["project"]["dynamic"] = ["dependencies"]
    if name and package:
        data["build-system"] = {"requires": [], "build-backend": "backend", "backend-path": ["."]}
        for path, text in project_files(name, requires=requires, extras=[*extras]).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
    data |= ({"dependency-groups": groups} if groups else {}) | ({} if uv is None else {"tool": {"uv": uv}})
    (folder / "pyproject.toml").write_text(tomli_w.dumps(data), encoding="utf-8")
    return folder


def uv(*arguments, cwd=".", check=True):
    """The real uv, on the index that the tests' pip settings name."""
    environ = {**os.environ, "UV_DEFAULT_INDEX": os.environ["PIP_INDEX_URL"], "UV_PYTHON": sys.executable}
    del environ["UV_NO_CONFIG"]
    done = subprocess.run([find_uv_bin(), *map(str, arguments)], cwd=cwd, env=environ, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done


def installed(env):
    """Each distribution's version and source."""
    found = {}
    for one in distributions(path=[*map(str, Path(getattr(env, "path", env)).glob("lib/*/site-packages"))]):
        source = json.loads(one.read_text("direct_url.json") or "{}")
        editable = source.get("dir_info", {}).get("editable", False)
        found[canonicalize_name(one.name)] = (one.version, source.get("url"), editable)
    return found


def synced(*flags, cwd=".", root="."):
    """What `uv sync` installs."""
    uv("sync", *flags, cwd=cwd)
    return installed(Path(root, ".venv"))


def options_of(flags):
    """uv's flags as envkit's arguments."""
    options = {}
    for flag in flags:
        name, _, value = flag.removeprefix("--").replace("-", "_").partition("=")
        if name in ("extra", "group", "no_group"):
            options.setdefault(f"{name}s", []).append(value)
        else:
            options[name] = value or True
    return options


def envkit(*arguments, cwd="."):
    command = [sys.executable, "-m", "envkit", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)
