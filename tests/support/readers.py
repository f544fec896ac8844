"""A small sound project for each reader, and what envkit makes of one."""

from pathlib import Path

from envkit import Target, read_spec

LINUX = Target("3.11", "manylinux_2_28_x86_64")
SHA256 = "ab" * 32
CHANNEL = "https://conda.example.org/conda-forge"

PROJECT = """\
[project]
name = "demo"
version = "1.0"
requires-python = ">=3.9"
dependencies = ["app>=1"]
"""
TOOL_UV = """\
[tool.uv]
constraint-dependencies = ["lib<9"]
override-dependencies = ["app==1.0"]
exclude-newer = "2024-01-01T00:00:00Z"
sources.app = { index = "own" }
[[tool.uv.index]]
name = "own"
url = "https://example.org/simple"
explicit = true
"""
UV_TOML = """\
index-url = "https://example.org/simple"
no-build-isolation-package = ["app"]
build-constraint-dependencies = ["setuptools<70"]
[pip]
only-binary = ["lib"]
"""
UV_LOCK = f"""\
version = 1
requires-python = ">=3.9"

[[package]]
name = "app"
version = "1.0"
source = {{ registry = "https://example.org/simple" }}
wheels = [{{ url = "https://example.org/app-1.0-py3-none-any.whl", hash = "sha256:{SHA256}" }}]

[[package]]
name = "demo"
version = "1.0"
source = {{ virtual = "." }}
dependencies = [{{ name = "app" }}]

[package.metadata]
requires-dist = [{{ name = "app", specifier = ">=1" }}]
"""
POETRY = """\
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.9"
app = "^1.0"
"""
POETRY_LOCK = f"""\
[[package]]
name = "app"
version = "1.0"
groups = ["main"]
files = [{{file = "app-1.0-py3-none-any.whl", hash = "sha256:{SHA256}"}}]

[metadata]
lock-version = "2.1"
python-versions = "^3.9"
content-hash = "0"
"""
PIPFILE = """\
[[source]]
name = "own"
url = "https://example.org/simple"
verify_ssl = true

[packages]
app = ">=1"
lib = {version = "*", extras = ["fast"]}

[requires]
python_version = "3.11"
"""
PIPFILE_LOCK = f"""\
{{
    "_meta": {{
        "hash": {{"sha256": "0"}},
        "pipfile-spec": 6,
        "requires": {{"python_version": "3.11"}},
        "sources": [{{"name": "own", "url": "https://example.org/simple", "verify_ssl": true}}]
    }},
    "default": {{"app": {{"hashes": ["sha256:{SHA256}"], "version": "==1.0"}}}},
    "develop": {{}}
}}
"""
PIXI = """\
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]

[dependencies]
python = "3.11.*"

[pypi-dependencies]
app = ">=1"
"""
PIXI_LOCK = f"""\
version: 6
environments:
  default:
    channels:
    - url: {CHANNEL}/
    packages:
      linux-64:
      - conda: {CHANNEL}/linux-64/python-3.11.9-h0_0.conda
      - pypi: https://example.org/app-1.0-py3-none-any.whl
packages:
- conda: {CHANNEL}/linux-64/python-3.11.9-h0_0.conda
  sha256: {SHA256}
- pypi: https://example.org/app-1.0-py3-none-any.whl
  name: app
  version: '1.0'
  sha256: {SHA256}
"""
EXPLICIT = f"""\
# platform: linux-64
@EXPLICIT
{CHANNEL}/linux-64/python-3.11.9-h0_0.conda#{SHA256}
{CHANNEL}/noarch/six-1.16.0-pyhd8_0.tar.bz2
"""
EXPORT = """\
# platform: linux-64
python=3.11.9=h0_0
six=1.16.0=pyhd8_0
app=1.0=pypi_0
"""
SETUP_CFG = """\
[metadata]
name = demo

[options]
python_requires = >=3.9
install_requires =
    app>=1
    lib; os_name == "posix"
"""
SETUP_PY = """\
from setuptools import setup

setup(name="demo", version="1.0", python_requires=">=3.9", install_requires=["app>=1"])
"""
LISTED = {"requirements.txt": "app>=1\n"}

# By reader: its own file comes first, and then the files that lie beside it.
PROJECTS = {
    "uv.lock": {"uv.lock": UV_LOCK, "pyproject.toml": PROJECT},
    "tool.uv": {"pyproject.toml": PROJECT + TOOL_UV},
    "uv.toml": {"uv.toml": UV_TOML, "pyproject.toml": PROJECT},
    "poetry.lock": {"poetry.lock": POETRY_LOCK, "pyproject.toml": POETRY},
    "Pipfile": {"Pipfile": PIPFILE},
    "Pipfile.lock": {"Pipfile.lock": PIPFILE_LOCK},
    "pixi.toml": {"pixi.toml": PIXI},
    "pixi.lock": {"pixi.lock": PIXI_LOCK, "pixi.toml": PIXI},
    "explicit": {"requirements.txt": EXPLICIT},
    "export": {"requirements.txt": EXPORT},
    "setup.cfg": {"setup.cfg": SETUP_CFG},
    "setup.py": {"setup.py": SETUP_PY},
    "python-version": {".python-version": "3.11\n", **LISTED},
    "overrides": {"overrides.txt": "app==2.0\nlib<3\n", **LISTED},
    "build-constraints": {"build.txt": "setuptools<70\ncython==3.0\n", **LISTED},
}
_NAMED_FILES = {"overrides.txt": "overrides", "build.txt": "build_constraints"}


def write_project(folder, reader):
    """Return the path of the reader's own file."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in PROJECTS[reader].items():
        Path(folder, name).write_text(text, encoding="utf-8")
    return Path(folder, next(iter(PROJECTS[reader])))


def read_folder(folder):
    """What the project in a folder asks for, as a list of short facts."""
    options = {option: [path] for name, option in _NAMED_FILES.items() if (path := Path(folder, name)).exists()}
    spec = read_spec(folder, **options)
    selection, builds = spec.lock.select(LINUX) if spec.lock else None, spec.indexes.builds
    facts = {
        "python": filter(None, [spec.python, spec.requires_python]),
        "needs": [*spec.dependencies, *(one if not one.url else "the project" for one in spec.requirements)],
        "limit": spec.constraints,
        "override": spec.overrides,
        "build with": builds.constraints,
        "index": [url for url in spec.indexes.addresses() if "example.org" in url],
        "pin": [*selection.conda, *(f"{one.name}=={one.version}" for one in selection)] if spec.lock else [],
        "ignored": [one.subject for one in (*spec.findings, *spec.indexes.ignored) if one.code == "setting-ignored"],
    }
    return [f"{kind} {value}" for kind, values in facts.items() for value in values]
