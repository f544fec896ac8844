"""A scratch environment, in which a package that is built against its environment can tell its dependencies."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from envkit._interpreters import find_interpreter
from envkit._model import caller
from envkit._model.errors import failure
from envkit._model.folders import cache_folder
from envkit._model.temporary import temporary_folder
from envkit._solver import Solution, solve
from envkit._solver.catalog import Catalog
from envkit._uv.builds.metadata import STATE_IT
from envkit._uv.installer import Installer
from envkit._uv.venvs import create_venv
from envkit.diagnosis.outcome import failure_report
from envkit.formats.lock import Lock
from envkit.formats.pylock import new_pylock
from envkit.formats.spec import Spec
from envkit.locks.pins import lock_entries

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def scratch_environment(
    spec: Spec, python: Path | None, preferred: Mapping[str, Version]
) -> Iterator[Callable[[], Path]]:
    """Yield a function that installs the rest of `spec` on this machine when it is first called, and says where."""
    with contextlib.ExitStack() as cleanup:
        making = threading.Lock()

        @functools.cache
        def made() -> Path:
            assert python
            folder = Path(cleanup.enter_context(temporary_folder(cache_folder("builds"))), "env")
            _install_the_rest(spec, python, preferred, folder)
            return folder

        def environment() -> Path:
            with making:
                return made()

        yield environment


def _install_the_rest(spec: Spec, python: Path, preferred: Mapping[str, Version], folder: Path) -> None:
    logger.info("Installing the other packages, for those that need them to tell their dependencies")
    targets, settings = [find_interpreter(python).target], spec.indexes
    with Catalog(settings, build_python=python) as catalog:
        outcome = solve(spec, targets, catalog, preferred=preferred)
        if not isinstance(outcome, Solution):
            causes = "\n".join(finding.message for finding in failure_report(spec, targets, catalog).findings)
            message = f"a package needs the others to tell its dependencies, and they do not resolve here\n{causes}"
            raise failure("build-failed", "spec", message, STATE_IT)
        known = (pin for pin in outcome.pins.values() if pin.metadata)
        pins = [pin for pin in known if pin.kind == "wheel" or settings.builds.recipe(pin.name).isolated]
        lock = Lock(new_pylock(lock_entries(pins, spec, targets, catalog)), Path(caller.cwd()))
    create_venv(str(folder), str(python), settings)
    Installer(str(folder), settings, hard_links=True).install(lock.select(targets[0]))
