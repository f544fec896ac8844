"""Projects as people save and mistype them."""

import contextlib
import copy
from pathlib import Path

import pytest
import tomli_w

from envkit import EnvkitError, Target, check_lock, read_spec
from envkit._model.files import parse_toml
from tests.projects.helpers import project, uv

SETTINGS = {
    "workspace": {"members": ["packages/*"], "exclude": ["packages/old"]},
    "sources": {"lib": {"workspace": True}, "alpha": [{"index": "own", "marker": "os_name == 'posix'"}]},
    "constraint-dependencies": ["alpha<9"],
    "override-dependencies": ["beta>=1"],
    "exclude-dependencies": ["gamma"],
    "default-groups": ["dev"],
    "dependency-groups": {"dev": {"requires-python": ">=3.10"}},
    "environments": ["os_name == 'posix'"],
    "conflicts": [[{"extra": "more"}, {"group": "docs"}]],
    "exclude-newer": "2024-01-01",
}


@pytest.fixture
def folder(index):
    index.add("alpha"), index.add("beta")
    root = Path("my [old] café")
    settings = {**SETTINGS, "index": [{"name": "own", "url": index.url}]}
    fields = {"dependencies": ["alpha", "lib"], "optional_dependencies": {"more": ["beta"]}}
    project(root, "app", uv=settings, groups={"dev": ["beta"], "docs": []}, **fields)
    project(root / "packages" / "lib", "lib")
    uv("lock", cwd=root)
    return root


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_in_a_folder_with_an_odd_name(folder, encoding):
    for path in (*folder.rglob("pyproject.toml"), folder / "uv.lock"):
        path.write_bytes(path.read_text(encoding="utf-8").replace("\n", "\r\n").encode(encoding))
    Path("link").symlink_to(folder)
    for name in (folder, "link"):
        lock = read_spec(name).lock
        assert {one.name for one in lock.select(Target())} == {"alpha", "app", "beta", "lib"}
        assert check_lock(name).findings == ()


def places(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places(value[key], (*path, key))


@pytest.mark.integration
def test_a_value_of_the_wrong_kind_gives_a_result_or_a_clear_error(folder):
    path, lock = folder / "pyproject.toml", (folder / "uv.lock").rename(folder / "kept.lock")
    sound, refused = parse_toml(path.read_text(encoding="utf-8"), path), 0
    for *parents, last in [*places(sound)][1:]:
        for wrong in (1, "x y", ["\0"], [[1]], {"x": 1}):
            table = data = copy.deepcopy(sound)
            for key in parents:
                table = table[key]
            table[last] = wrong
            path.write_text(tomli_w.dumps(data), encoding="utf-8")
            with contextlib.suppress(EnvkitError):
                check_lock(lock)
            try:
                read_spec(folder, all_groups=True, no_groups=["docs"], all_extras=True)
            except EnvkitError:
                refused += 1
    assert refused > 100
