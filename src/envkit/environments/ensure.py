"""`ensure_env`: adopt, reuse or build. A reuse imports and runs nothing beyond what this module names at its top."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence

import envkit
from envkit._model import caller, lazy
from envkit._model.arguments import InstallOptions, reject_malformed, reject_unknown
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import StrPath
from envkit._store.entries import Entry, Verify
from envkit._store.locking import Deadline
from envkit._store.store import MAX_SIZE, Store
from envkit.environments.env import Env
from envkit.environments.request import Request, recall
from envkit.environments.smoke import SmokeCommand, parse_smoke, run_smoke


def ensure_env(
    spec: "StrPath | Sequence[str] | envkit.Lock | envkit.Spec" = ".",
    *,
    python: StrPath | None = None,
    with_packages: str | Sequence[str] = (),
    base: StrPath | Env | None = None,
    prebuilt: StrPath | Sequence[StrPath] = (),
    smoke: str | Sequence[SmokeCommand] = (),
    imports: bool | Sequence[str] = False,
    verify: Verify = "stat",
    writable: str | Sequence[str] = (),
    refresh: bool = False,
    fetch_python: bool = False,
    build: bool = True,
    store: StrPath | None = None,
    shared_stores: StrPath | Sequence[StrPath] | None = None,
    compile_bytecode: bool = False,
    hard_links: bool = False,
    seed_pip: bool = False,
    timeout: float | None = None,
    cancel: "lazy.Event | None" = None,
    on_event: "Callable[[envkit.Event], object] | None" = None,
    cwd: StrPath | None = None,
    variables: Mapping[str, str | None] | None = None,
    **options: "lazy.Unpack[envkit.SpecOptions]",
) -> Env:
    """Return a sound environment for `spec`: a prebuilt one that serves, or one from a store, or a new one.

    Args:
        spec: What `read_spec` takes, or the path or address of a bundle.
        python: A version, an interpreter, an environment's folder or a fingerprint. By default, the one that the spec
            asks for, or else the running one.
        with_packages: Requirements to add in a layer of their own. They move none of the spec's pins.
        base: An environment to stand on: its folder or its Python. Its packages are used as they are, and only the
            rest is installed.
        prebuilt: Environments to use as they are. The first that satisfies the spec is taken.
        smoke: Commands that must have succeeded in the environment.
        imports: Require that the packages that nothing else requires import; module names are imported as well.
        verify: How a reused environment's files are checked: `none`, `stat` or `hash`.
        writable: Patterns for files and folders in the environment that programs may write, such as `pkg/cache`.
        refresh: Resolve again. Otherwise unpinned requirements keep their first resolution.
        fetch_python: Get a Python that the machine lacks from conda-forge.
        build: If false, refuse where no environment is ready.
        store: The store's folder (default: `ENVKIT_STORE`, or the user's cache folder).
        shared_stores: Read-only stores to reuse from (default: `ENVKIT_SHARED_STORES`).
        compile_bytecode: Compile .pyc files while building.
        hard_links: Link files from uv's cache.
        seed_pip: Put pip in the environment.
        timeout: The seconds that all of this may take.
        cancel: Once it is set, the work and its processes stop, and the error is `cancelled`.
        on_event: Called with each `Event` of this call, one at a time and from any thread.
        cwd: Where relative paths start, in place of the working folder.
        variables: Environment variables for this call alone, laid over the process's. None unsets one.
        **options: The extras, groups and indexes.

    Raises:
        EnvkitError: There is no such environment, and the report says why. Nothing half made is left to be reused.

    Example:
        >>> with ensure_env("requirements.txt", python="3.11") as env:
        ...     env.run(["python", "train.py"], check=True)
    """
    reject_unknown(options)
    if verify not in ("none", "stat", "hash"):
        raise bad_input(f"verify={verify!r}", "expected 'none', 'stat' or 'hash'")
    reject_malformed(python, timeout)
    added = (with_packages,) if isinstance(with_packages, str) else tuple(with_packages or ())
    if not all(isinstance(line, str) for line in added):
        raise bad_input("with_packages", "expected requirements, as text")
    if base is not None and not (isinstance(base, str | os.PathLike | Env) and base):
        raise bad_input(f"base={base!r}", "expected an environment's folder or its Python")
    deadline = Deadline(timeout)
    with contextlib.ExitStack() as call:
        if any(given is not None for given in (cwd, variables, timeout, cancel, on_event)):
            from envkit.environments.calls import own_surroundings, supervised

            call.enter_context(own_surroundings(cwd, variables))
            call.enter_context(supervised(deadline, cancel, on_event))
        request = Request(
            _normalised(spec),
            None if python is None else os.fspath(python),
            options,
            InstallOptions(bool(compile_bytecode), bool(hard_links), bool(seed_pip)),
            parse_smoke(smoke, imports),
            verify,
            refresh,
            build,
            Store(store, shared_stores, deadline, _patterns(writable)),
            deadline,
            bool(fetch_python),
            with_packages=added,
            base=None if base is None else os.fspath(base.python if isinstance(base, Env) else base),
        )
        return _ensure(request, prebuilt)


def _ensure(request: Request, prebuilt: StrPath | Sequence[StrPath]) -> Env:
    passed_over: Sequence[envkit.Finding] = ()
    with contextlib.ExitStack() as download:
        if isinstance(request.spec, str) and "://" in request.spec:
            from envkit._store.caches import using_caches
            from envkit.environments.downloads import downloaded

            download.enter_context(using_caches())  # no prune takes a bundle before it is installed
            request = downloaded(request, request.spec)
        if candidates := [prebuilt] if isinstance(prebuilt, str | os.PathLike) else list(prebuilt):
            from envkit.environments.prebuilt import adopt

            adopted, passed_over = adopt(request, candidates)
            if adopted:
                return adopted

        def find() -> Entry:
            with download:
                return _stored(request, passed_over)

        if max_size := caller.environ().get(MAX_SIZE):
            from envkit._store.budget import Budget

            return _handed_out(Budget(request.store, max_size).watch(find), request)
        return _handed_out(find(), request)


def _stored(request: Request, passed_over: "Sequence[envkit.Finding]") -> Entry:
    if entry := None if request.refresh else recall(request):
        return entry
    with request.store.turn(request.name(here=False), request.deadline):
        # Of many jobs that start at once, one reads and builds, and the others find its record.
        return (None if request.refresh else recall(request)) or _prepared(request, passed_over)


def _prepared(request: Request, passed_over: "Sequence[envkit.Finding]") -> Entry:
    from envkit.environments.preparing import prepare

    try:
        return prepare(request)
    except EnvkitError as error:
        if error.report.findings[0].code != "no-environment":
            raise
        raise EnvkitError(envkit.Report([*error.report.findings, *passed_over])) from None


def _normalised(
    spec: "StrPath | Sequence[str] | envkit.Lock | envkit.Spec",
) -> "str | tuple[str, ...] | envkit.Lock | envkit.Spec":
    if isinstance(spec, str | os.PathLike):
        return name if "://" in (name := os.fspath(spec)) else caller.anchored(name)
    if isinstance(spec, Sequence) and all(isinstance(line, str) for line in spec):
        return tuple(spec)
    if not isinstance(spec, envkit.Lock | envkit.Spec):
        raise bad_input("spec", "expected a path, a list of requirement lines or a Lock")
    return spec


def _patterns(writable: str | Sequence[str]) -> list[str]:
    patterns = [writable] if isinstance(writable, str) else [*(writable or ())]
    for pattern in patterns:
        if not isinstance(pattern, str) or not pattern or os.path.isabs(pattern) or pattern.startswith(".."):
            raise bad_input(f"writable={pattern!r}", "expected a path from site-packages or the environment's top")
    return sorted({os.path.normpath(pattern).replace(os.sep, "/") for pattern in patterns})


def _handed_out(entry: Entry, request: Request) -> Env:
    with contextlib.ExitStack() as on_failure:
        env = on_failure.enter_context(Env(entry.path, "built" if entry.built else "reused", entry))
        if entry.built:
            env.environ()  # records what conda's activation scripts do, so that a reuse needs no shell
        run_smoke(env, request.smoke, request.deadline, entry.notes, request=request)
        caller.check()
        on_failure.pop_all()
    return env
