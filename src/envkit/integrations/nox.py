"""nox sessions that run in envkit's environments, and lock parity as a session's step."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

from nox.sessions import Session
from nox.virtualenv import ProcessEnv

import envkit
from envkit._model.errors import EnvkitError
from envkit._model.files import StrPath
from envkit._model.folders import searchable
from envkit._model.lazy import Unpack
from envkit._model.options import EnsureOptions
from envkit.environments.env import Env

__all__ = ["check_lock", "use_env"]


class _CheckOptions(TypedDict, total=False):
    targets: "Sequence[envkit.Target]"
    extras: Sequence[str]
    groups: Sequence[str]


class _StoredEnv(ProcessEnv):
    """nox refuses `session.install` in a kind of environment that it does not know, which keeps this one sound."""

    is_sandboxed = True

    def __init__(self, env: Env, variables: Mapping[str, str]) -> None:
        active = env.environ()
        changed = {
            name: active.get(name) for name in {*os.environ, *active} if active.get(name) != os.environ.get(name)
        }
        changed.pop("PATH", None)  # nox puts these folders first by itself
        folders = active["PATH"].replace(os.environ.get("PATH") or os.defpath, "").split(os.pathsep)
        super().__init__(
            [*dict.fromkeys([searchable(str(env.python.parent)), *filter(None, folders)])], {**changed, **variables}
        )
        self.location = str(env.path)
        self._reused = env.origin != "built"

    def __repr__(self) -> str:
        return "envkit's environment, which is shared: add the package to its spec"

    def create(self) -> bool:
        return False

    @property
    def venv_backend(self) -> str:
        return "envkit"


def use_env(session: Session, spec: "StrPath | Sequence[str] | envkit.Lock", **options: Unpack[EnsureOptions]) -> Env:
    """From here on, run the session's commands in the environment for `spec`. A failure ends the session.

    Args:
        session: One declared with `venv_backend="none"`, so that nox makes no environment that goes unused.
        spec: As for `ensure_env`.
        **options: `ensure_env`'s. The Python is the session's own unless `python` is given.

    Example:
        >>> @nox.session(venv_backend="none")
        ... def tests(session):
        ...     use_env(session, "pylock.toml")
        ...     session.run("pytest")
    """
    from envkit.environments import ensure_env

    # nox shows every library's debug lines, and these hold whole URLs, with any token in them.
    for name in ("urllib3", "filelock"):
        logging.getLogger(name).setLevel(logging.ERROR)
    if isinstance(session.python, str):
        options.setdefault("python", session.python)
    try:
        env = ensure_env(spec, **options)
    except EnvkitError as error:
        session.error(f"\n{error.report}")
    session.log(f"envkit: {env.origin} {env.path}")
    own = {name: value for name, value in session.env.items() if value and name not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    # nox has no public way to put another environment behind `session.run`.
    session._runner.venv = _StoredEnv(env, own)
    return env


def check_lock(
    session: Session, lock: "StrPath | envkit.Lock", *sources: "StrPath | envkit.Lock", **options: Unpack[_CheckOptions]
) -> "envkit.Report":
    """Fail the session, saying why, unless a lock is up to date.

    Args:
        session: The session to fail.
        lock: As for `envkit.check_lock`, which also takes `sources` and `options`.

    Example:
        >>> check_lock(session, "pylock.toml", "requirements.in")
    """
    from envkit import locks

    try:
        report = locks.check_lock(lock, *sources, **options)
    except EnvkitError as error:
        report = error.report
    if not report.ok:
        session.error(f"\n{report}")
    session.log(str(report))
    return report
