"""The Python that a wheel is built with, and the packages beside it that the build depended on."""

import contextlib
import functools
import json
import platform
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._model.errors import failure
from envkit._model.process import run_engine
from envkit._model.target import Target
from envkit._store.inventory import digest_of
from envkit._uv.builds.cache import Against

_DESCRIBE = (
    "import json, os, sys\n"
    "print(json.dumps([sys.version, getattr(sys, 'abiflags', ''), os.path.realpath(sys.base_prefix), sys.path]))"
)
# A compiler reads these packages' headers and libraries with no import to show for it.
_ALWAYS_USED = ("torch", "nvidia", "cuda")


class Python:
    """An interpreter, or the one of the environment at `path`. A venv has the `identity` of its base."""

    def __init__(self, path: Path) -> None:
        inside = (path / name for name in ("bin/python", "Scripts/python.exe", "python.exe"))
        self.executable = next(filter(Path.exists, inside), path)
        result = run_engine("python", [self.executable, "-I", "-c", _DESCRIBE], caller.environ())
        if result.returncode:
            raise failure("probe-failed", str(path), f"{self.executable} does not start\n{result.stderr.strip()}")
        *build, self._search_path = json.loads(result.stdout.splitlines()[-1])
        self.identity = (*build, Target().platform, _distribution())

    def packages(self) -> set[str]:
        """The names of the distributions that it has."""
        return set(self._installed[0])

    def used(self, imported: Collection[str], missed: Collection[str]) -> Against:
        """The state of the top-level modules that a build imported, and of those that it looked for in vain."""
        modules = self._installed[1]
        names = {*imported, *_ALWAYS_USED}.intersection(modules) if imported else modules
        return {name: modules.get(name) for name in sorted({*names, *missed})}

    def has(self, against: Against) -> bool:
        return all(self._installed[1].get(name) == state for name, state in against.items())

    @functools.cached_property
    def _installed(self) -> tuple[Collection[str], Mapping[str, str]]:
        """Its distributions, and for each top-level module a digest of those that provide it."""
        from importlib.metadata import distributions

        names: set[str] = set()
        providers = defaultdict(list)
        for found in distributions(path=self._search_path):
            headers = found.metadata
            if headers and (name := canonicalize_name(headers["Name"] or "")) not in names:
                names.add(name)
                # Scripts and the installer's notes differ from one environment to the next.
                rows = (found.read_text("RECORD") or "").splitlines()
                rows = sorted(row for row in rows if not any(map(row.__contains__, ("../", "-info/", "__pycache__"))))
                modules = {row.partition(",")[0].partition("/")[0].partition(".")[0] for row in rows}
                state = digest_of(name, headers["Version"], rows)
                for module in modules.union((found.read_text("top_level.txt") or "").split()):
                    providers[module].append(state)
        return names, {module: digest_of(sorted(states)) for module, states in providers.items()}


def _distribution() -> str:
    """Unlike machines may share one home, and a wheel built here is linked to this system's libraries."""
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        return f"{release['ID']} {release.get('VERSION_ID')}"
    return ""
