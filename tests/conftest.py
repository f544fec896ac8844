import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.index import Index
from tests.support.machine import PYENV_ROOT

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A job in a shell's background ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

_MACHINE_SETTINGS = ("PIP_", "UV_", "ENVKIT_", "CONDA_", "XDG_", "VIRTUAL_ENV", "PYTHONPATH", "NETRC", "CUDA_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("registry") or item.get_closest_marker("trial"):
            item.add_marker("integration")


@pytest.fixture(autouse=True)
def isolated_settings(request, tmp_path_factory, tmp_path, monkeypatch):
    """An empty home, store and caches; no pip or uv settings; no real index unless the test is marked `registry`."""
    for name in [name for name in os.environ if name.startswith(_MACHINE_SETTINGS)]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PYENV_ROOT", str(PYENV_ROOT))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("ENVKIT_STORE", str(home / "store"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    if request.node.get_closest_marker("registry"):
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv-cache"))
    else:
        nothing = home / "empty-index"
        nothing.mkdir()
        monkeypatch.setenv("PIP_INDEX_URL", nothing.as_uri())
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def uv_settings(monkeypatch, isolated_settings):
    """Let a uv.toml count."""
    monkeypatch.delenv("UV_NO_CONFIG")


@pytest.fixture
def make_index(tmp_path_factory):
    indexes = []

    def make(**options):
        indexes.append(Index(tmp_path_factory.mktemp("index"), **options))
        return indexes[-1]

    yield make
    for index in indexes:
        index.close()


@pytest.fixture
def index(make_index, monkeypatch, isolated_settings):
    """A loopback index that pip's settings point at."""
    index = make_index()
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    return index
