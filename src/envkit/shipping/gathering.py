"""From a spec or a working environment to the portable environment that `pack` writes and `push` sends."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from envkit._interpreters import Interpreter, find_interpreter, local_target, named_version
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import StrPath
from envkit._model.layout import is_conda, python_in
from envkit._model.options import SpecOptions
from envkit._model.secrets import redact
from envkit._model.target import Target
from envkit._store.entries import Entry
from envkit._store.store import Store
from envkit.environments.ensure import ensure_env
from envkit.environments.env import Env
from envkit.environments.pythons import FETCHED, fetched_python
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec
from envkit.shipping.portable.environment import Portable
from envkit.shipping.portable.needs import Needs
from envkit.shipping.portable.tree import Member, Tree, is_interpreter, read_folder, read_layers

logger = logging.getLogger(__name__)

Source = StrPath | Sequence[str] | Lock | Spec | Env

_FOR_ONE_CALL = {"cwd", "variables", "cancel", "on_event"}
_FOR_ANY_SOURCE = {"store", "shared_stores", "compile_bytecode", "offline", "cert", "refresh", "verify", "timeout"}


@contextlib.contextmanager
def open_portable(
    spec: Source = ".",
    *,
    target: Target | None = None,
    python: StrPath | None = None,
    fetch_python: bool = False,
    **options: Any,
) -> Iterator[Portable]:
    """Build or reuse the environment of `spec`, or take the working one that it names, and hold it for the block.

    The arguments are those of `pack`.
    """
    for name in sorted(options.keys() & _FOR_ONE_CALL):  # they would hold for the build, and not for the rest
        raise TypeError(f"unexpected keyword argument {name!r}: give it to ensure_env, and pass on the Env")
    system = (target or Target()).system
    if system.os != "linux" or sys.platform == "win32":
        problem = "an environment can be moved only to Linux, and not from Windows"
        raise bad_input(str(system), problem, "name a Linux target with --platform", "or use `envkit bundle`")
    named, bytecode = _name(spec), bool(options.get("compile_bytecode"))
    with contextlib.ExitStack() as held:
        env = _working(spec, held, options)
        if env:
            _refuse_choices(named, target, python, options)
        elif target and not _is_here(target):
            from envkit.shipping.foreign import install_for

            tree, own, needs = held.enter_context(install_for(spec, target, python, fetch_python, options))  # type: ignore[arg-type, unused-ignore]
            yield Portable(tree, needs, named, head=None, interpreter=own, bytecode=False, declared=True)
            return
        else:
            python = python or (target.asked_python if target else None)
            env = held.enter_context(ensure_env(spec, python=python, fetch_python=fetch_python, **options))  # type: ignore[arg-type, unused-ignore]
        found, asked = find_interpreter(env.python), named_version(python) if python else None
        needs = Needs(
            found.version, found.target.system, bool(asked and asked.patch is None), str(found.base_executable)
        )
        with _reading():
            tree, fetched = _read(env)
            if fetch_python and not (fetched or tree.is_conda):
                fetched = held.enter_context(contextlib.closing(_fetch(needs, options)))
                needs = needs._replace(python=Target(fetched.details["python"]).python_version)
                _keep_customizations(tree, found, needs.command)
            own = read_layers([fetched]) if fetched else None
            portable = Portable(tree, needs, named, head=env, interpreter=own, bytecode=bytecode)
        yield portable


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise bad_input(error.filename, f"cannot read it: {error.strerror}") from None


def _name(spec: Source) -> str:
    if isinstance(spec, str | os.PathLike):
        return redact(os.fspath(spec)) if "://" in os.fspath(spec) else os.path.abspath(spec)
    if isinstance(spec, Env | Lock | Spec):
        return str(getattr(spec, "path", None) or "a lock")
    return redact(" ".join(map(str, spec)))[:500]


def _working(spec: Source, held: contextlib.ExitStack, options: dict[str, Any]) -> Env | None:
    """The environment that `spec` names by its folder or its Python. One of a store's is leased."""
    if isinstance(spec, Env):
        spec = spec.path
    if not isinstance(spec, str | os.PathLike):
        return None
    path = os.path.abspath(spec)
    is_python = is_interpreter("/".join(path.split("/")[-2:]))
    folder = os.path.dirname(os.path.dirname(path)) if is_python else path
    if not (is_conda(folder) or os.path.isfile(os.path.join(folder, "pyvenv.cfg"))):
        if is_python or os.path.isfile(python_in(folder)):
            problem = "this is an installation of Python, and only a venv or a conda environment can be moved"
            raise bad_input(path, problem, "write its packages down with `envkit capture`, and use that lock")
        return None
    entry = Store(options.get("store"), ()).at(folder, "stat") if os.path.exists(f"{folder}.manifest") else None
    return held.enter_context(Env(folder, "reused" if entry else "prebuilt", entry))


def _refuse_choices(name: str, target: Target | None, python: StrPath | None, options: dict[str, Any]) -> None:
    given = {"platform": target and target.platform != Target().platform, "python": python, **options}
    for option in (option for option, value in given.items() if value and option not in {*_FOR_ANY_SOURCE, "build"}):
        problem = f"a working environment is taken as it is, so {option} cannot apply"
        raise bad_input(name, problem, "leave that out, or name a spec; `envkit capture` writes one")


def _is_here(target: Target) -> bool:
    """Whether an environment that is built for this machine is the one for `target`."""
    if target.platform != Target().platform or target.pip:
        return False
    try:
        here = local_target(find_interpreter(target.python).executable)
    except EnvkitError:
        return False
    return all(getattr(target, name) in (None, getattr(here, name)) for name in ("cuda_driver", "gpu", "cpu_level"))


def _read(env: Env) -> tuple[Tree, Entry | None]:
    """Its files, and the store's entry of the fetched Python under it, if there is one."""
    if env._entry is None:
        return read_folder(str(env.path)), None
    layers = env._entry.layers[::-1]
    is_fetched = len(layers) > 1 and layers[0].details.get("spec") == FETCHED
    return read_layers(layers[is_fetched:]), layers[0] if is_fetched else None


def _fetch(needs: Needs, options: dict[str, Any]) -> Entry:
    """conda-forge's build of the very version that the environment has, which leaves its digest as it is."""
    from envkit.formats.reading import read_spec

    spec = read_spec([], **SpecOptions(offline=bool(options.get("offline")), cert=options.get("cert")))
    store = Store(options.get("store"), options.get("shared_stores"))
    try:
        return fetched_python(needs.python, spec, store)
    except EnvkitError as error:
        if not needs.any_patch or error.report.findings[0].code != "python-not-found":
            raise
    other = fetched_python(needs.python._replace(patch=None), spec, store)
    logger.warning(
        "Python %s cannot be fetched, so workers get %s and another digest", needs.python, other.details["python"]
    )
    return other


def _keep_customizations(tree: Tree, python: Interpreter, library: str) -> None:
    """Debian's Python, for one, has a sitecustomize.py. It is part of the digest, and a fetched Python has none."""
    for name in ("sitecustomize.py", "usercustomize.py"):
        if (path := python.base_executable.parents[1] / "lib" / library / name).is_file():
            tree[f"{tree.site}/{name}"] = Member.at(str(path))
