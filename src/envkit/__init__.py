"""Verified, reusable Python environments, and proof that head and workers are identical."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from envkit._interpreters import Interpreter, find_interpreter
    from envkit._model.conda import CondaDependency, CondaPackage
    from envkit._model.errors import EnvkitError, InputError, UndeterminedError
    from envkit._model.events import DownloadEvent, Event, OutputEvent, PackageEvent, PhaseEvent, WaitEvent
    from envkit._model.options import EnsureOptions, SpecOptions
    from envkit._model.releases import File
    from envkit._model.report import Edit, Finding, Fix, Report
    from envkit._model.spec import Requirement
    from envkit._model.target import PythonVersion, Target
    from envkit.diagnosis import explain, explain_log
    from envkit.diagnosis.matrix import wheel_matrix
    from envkit.environments import Env, StoredEnv, compare, ensure_env, fingerprint, list_envs, prune
    from envkit.environments.async_processes import AsyncProcess
    from envkit.environments.asynchronous import ensure_env_async
    from envkit.environments.processes import Process
    from envkit.fingerprints import Fingerprint
    from envkit.formats.lock import Lock
    from envkit.formats.reading import read_spec
    from envkit.formats.selection import Selection
    from envkit.formats.spec import Spec
    from envkit.health import doctor
    from envkit.locks import capture, check_lock, resolve
    from envkit.locks.reasons import why
    from envkit.repairs import repair
    from envkit.shipping.bundles import bundle
    from envkit.shipping.packs import pack
    from envkit.shipping.pushing import push
    from envkit.shipping.upkeep import list_workers, prune_workers

__version__ = "0.1.0"

__all__ = [
    "AsyncProcess",
    "CondaDependency",
    "CondaPackage",
    "DownloadEvent",
    "Edit",
    "EnsureOptions",
    "Env",
    "EnvkitError",
    "Event",
    "File",
    "Finding",
    "Fingerprint",
    "Fix",
    "InputError",
    "Interpreter",
    "Lock",
    "OutputEvent",
    "PackageEvent",
    "PhaseEvent",
    "Process",
    "PythonVersion",
    "Report",
    "Requirement",
    "Selection",
    "Spec",
    "SpecOptions",
    "StoredEnv",
    "Target",
    "UndeterminedError",
    "WaitEvent",
    "bundle",
    "capture",
    "check_lock",
    "compare",
    "doctor",
    "ensure_env",
    "ensure_env_async",
    "explain",
    "explain_log",
    "find_interpreter",
    "fingerprint",
    "list_envs",
    "list_workers",
    "pack",
    "prune",
    "prune_workers",
    "push",
    "read_spec",
    "repair",
    "resolve",
    "wheel_matrix",
    "why",
]

if not TYPE_CHECKING:
    from envkit._model.lazy import lazy_exports

    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "_interpreters": ["Interpreter", "find_interpreter"],
            "_model.conda": ["CondaDependency", "CondaPackage"],
            "_model.errors": ["EnvkitError", "InputError", "UndeterminedError"],
            "_model.events": ["DownloadEvent", "Event", "OutputEvent", "PackageEvent", "PhaseEvent", "WaitEvent"],
            "_model.options": ["EnsureOptions", "SpecOptions"],
            "_model.releases": ["File"],
            "_model.report": ["Edit", "Finding", "Fix", "Report"],
            "_model.spec": ["Requirement"],
            "_model.target": ["PythonVersion", "Target"],
            "diagnosis": ["explain", "explain_log"],
            "diagnosis.matrix": ["wheel_matrix"],
            "environments": ["Env", "StoredEnv", "compare", "ensure_env", "fingerprint", "list_envs", "prune"],
            "environments.async_processes": ["AsyncProcess"],
            "environments.asynchronous": ["ensure_env_async"],
            "environments.processes": ["Process"],
            "fingerprints": ["Fingerprint"],
            "formats.lock": ["Lock"],
            "formats.reading": ["read_spec"],
            "formats.selection": ["Selection"],
            "formats.spec": ["Spec"],
            "health": ["doctor"],
            "locks": ["capture", "check_lock", "resolve"],
            "locks.reasons": ["why"],
            "repairs": ["repair"],
            "shipping.bundles": ["bundle"],
            "shipping.packs": ["pack"],
            "shipping.pushing": ["push"],
            "shipping.upkeep": ["list_workers", "prune_workers"],
        },
    )
