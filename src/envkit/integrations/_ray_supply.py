"""The driver's part in giving a Ray cluster an environment: build it, pack it, and make the plan for the keepers.

A parcel is the environment for one kind of node: the shell that unpacks it, and the ids of its layers.
"""

import contextlib
import dataclasses
import functools
import json
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import envkit
from envkit._interpreters import find_interpreter
from envkit._model.errors import EnvkitError, error_for, failure
from envkit._model.files import StrPath
from envkit._model.options import SpecOptions
from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit._store.entries import Verify
from envkit._store.inventory import digest_of
from envkit._store.store import Store
from envkit.environments.ensure import ensure_env
from envkit.environments.env import Env
from envkit.formats.bundle import BundleFile
from envkit.formats.detection import Format, sniff
from envkit.formats.reading import read_spec
from envkit.formats.spec import Spec
from envkit.integrations._launcher import launcher_script
from envkit.integrations._ray_lock import cluster_lock, options_for_nodes, with_ray
from envkit.integrations._ray_streams import CHUNK, Streams

_PACK_LATER = (
    "import sys; sys.path[:0] = sys.argv[1].split('\\n');"
    "from envkit.integrations._ray_supply import pack_later; pack_later(*sys.argv[2:])"
)


class Request(NamedTuple):
    """The arguments of `ensure_runtime_env`."""

    spec: "StrPath | Sequence[str] | envkit.Lock | Spec"
    with_packages: list[str]
    base: StrPath | None
    verify: Verify
    refresh: bool
    store: StrPath | None
    timeout: float
    options: SpecOptions


class _Recipe(NamedTuple):
    """What `ensure_env` is given. `for_nodes` is the same as a node would need it, if it can build from that."""

    spec: Any
    options: dict[str, Any]
    is_conda: bool
    adds_ray: bool
    for_nodes: tuple[envkit.Lock, dict[str, Any]] | None


class Supply(NamedTuple):
    """The keepers' `plan`, the environment on this machine if nodes use it, and the nodes that get copies of that."""

    plan: dict[str, Any]
    env: Env | None
    copies: list[str]


def supply(
    request: Request,
    facts: Mapping[str, Any],
    ray_version: str,
    own_node: str | None,
    held: contextlib.ExitStack,
    source: Callable[..., Any],
) -> Supply:
    """Provide for the nodes that gave these `facts`; one that has given none is this machine.

    `source(method, ...)` calls the keeper that serves the layers. The driver's `own_node` uses the environment where
    it was built, so a cluster of that node alone packs nothing.
    """
    here = find_interpreter(request.base).target
    machines = {node: _target(fact["machine"]) if fact else here for node, fact in facts.items()}
    if request.base is not None and here.python not in {fact["machine"]["python"] for fact in facts.values()}:
        message = f"the base has Python {here.python}, and Ray's workers must have the cluster's"
        raise failure("python-version", str(request.base), message, "choose a base with the cluster's Python")
    like_here = [node for node, machine in machines.items() if _serves(here, machine)]
    foreign = dict(sorted({_kind(machines[node]): machines[node] for node in machines.keys() - like_here}.items()))
    targets = [*([here] if like_here else []), *foreign.values()]
    recipe = _recipe(request, targets, ray_version, needs_lock=bool(foreign))

    env = held.enter_context(_built_here(recipe, here)) if like_here else None
    plan: dict[str, Any] = {"in_place": {}, "parcels": {}, "pack_later": None, "unpackable": [], "build": None}
    plan["store"] = request.store and os.fspath(request.store)
    if recipe.for_nodes:
        plan["build"] = {"version": envkit.__version__, "request": pickle.dumps(recipe.for_nodes)}
    if env and own_node in like_here:
        plan["in_place"][own_node] = {"path": str(env.path), "origin": env.origin, "script": launcher_script(env)}
    if env and plan["in_place"].keys() == machines.keys():
        arguments = ["\n".join(sys.path), _kind(here), str(env.path), str(Store(request.store).root)]
        plan["pack_later"] = [sys.executable, "-I", "-c", _PACK_LATER, *arguments]
    else:
        _pack(plan, recipe, {**({_kind(here): env} if env else {}), **foreign}, source)
    parcels = plan["parcels"].values()
    built_there = recipe.for_nodes and None in parcels and recipe.for_nodes[0].verbatim()
    layers = [parcel and parcel["layers"] for parcel in parcels]
    plan["token"] = digest_of(env and str(env.path), layers, built_there, plan["store"])
    return Supply(plan, env, [node for node in like_here if node not in plan["in_place"]])


def pack_later(kind: str, environment: str, store: str, folder: str) -> None:
    """What the source's keeper runs when a second node joins: write the layers, and print the parcels."""
    from envkit.shipping.gathering import open_portable

    streams = Streams(Path(folder))
    try:
        with open_portable(environment, store=store) as portable:
            _send(portable.layers, streams.append)
            sys.stdout.write(f"\n{json.dumps({kind: _parcel(portable)})}\n")
    except EnvkitError as error:
        sys.exit(str(error.report))


def _target(machine: Mapping[str, Any]) -> Target:
    return Target(machine["python"], machine["platform"], abi=machine["abi"], markers=machine["markers"])


def _serves(here: Target, node: Target) -> bool:
    """Whether what is built here runs there: it has the same Python, and the same system or a newer libc."""
    ours, theirs = here.system, node.system
    same = (here.python, here.abi, ours[:3]) == (node.python, node.abi, theirs[:3])
    return same and (ours.version or (0, 0)) <= (theirs.version or (0, 0))


def _kind(target: Target) -> str:
    return f"{target.python} {target.platform}"


def _recipe(request: Request, targets: Sequence[Target], ray_version: str, *, needs_lock: bool) -> _Recipe:
    bundled = isinstance(request.spec, str | os.PathLike) and sniff(os.fspath(request.spec)) is Format.BUNDLE
    if bundled:
        read = Spec(lock=BundleFile(str(request.spec)).locks()[0])
    else:
        read = read_spec(request.spec, **request.options)
    spec, adds_ray = with_ray(read, targets, ray_version)
    added = [*request.with_packages, *([f"ray=={ray_version}"] if adds_ray else [])]
    common = {"with_packages": added, "verify": request.verify, "store": request.store, "timeout": request.timeout}
    options = {**common, "base": request.base, "refresh": request.refresh}
    if bundled:
        return _Recipe(request.spec, {**request.options, **options}, spec.is_conda, adds_ray, None)
    if needs_lock and not (spec.lock or request.base):
        if added:  # a layer cannot be added for a Python that does not run here
            spec = dataclasses.replace(spec, requirements=(*spec.requirements, *read_spec(added).requirements))
            added.clear()
        lock = cluster_lock(spec, targets, Store(request.store), request.refresh)
        spec = dataclasses.replace(spec, lock=lock, requirements=(), extras=(), groups=())
    for_nodes = None
    if spec.lock and not (request.base or spec.is_conda):
        parts = {"extras": spec.extras, "groups": spec.groups}
        for_nodes = spec.lock, {**options_for_nodes(request.options, spec.indexes), **common, **parts}
    return _Recipe(spec, options, spec.is_conda, adds_ray, for_nodes)


def _built_here(recipe: _Recipe, target: Target) -> Env:
    python = target.python if recipe.is_conda else None if recipe.options["base"] else sys.executable
    try:
        return ensure_env(recipe.spec, python=python, **recipe.options)
    except EnvkitError as error:
        ray = recipe.options["with_packages"][-1] if recipe.adds_ray else None
        if not (ray and any("ray" in finding.subject.split(", ") for finding in error.report.findings)):
            raise
        message = "the lock has no Ray, which every worker needs, and it could not be added on top"
        missing = Finding("package-missing", "error", "ray", message, (f"add {ray} to the spec, and lock again",))
        raise error_for(Report([missing, *error.report.findings])) from None


def _pack(plan: dict[str, Any], recipe: _Recipe, kinds: Mapping[str, Env | Target], source: Callable[..., Any]) -> None:
    from envkit.shipping.gathering import open_portable

    with contextlib.ExitStack() as opened:
        layers = dict[str, Any]()
        for kind, made in kinds.items():
            try:
                if isinstance(made, Env):
                    portable = opened.enter_context(open_portable(made, store=recipe.options["store"]))
                else:
                    portable = opened.enter_context(open_portable(recipe.spec, target=made, **recipe.options))
            except EnvkitError as error:
                if not recipe.for_nodes:
                    raise
                plan["parcels"][kind] = None
                plan["unpackable"] += error.report.to_dict()["findings"]
            else:
                plan["parcels"][kind] = _parcel(portable)
                layers |= {layer.id: layer for layer in portable.layers}
        lacking = source("hold", list(layers))["lacking"]
        _send([layers[layer] for layer in lacking], functools.partial(source, "append"))


def _parcel(portable: Any) -> dict[str, Any]:
    return {"shell": portable.shell(), "layers": [layer.id for layer in portable.layers]}


def _send(layers: Iterable[Any], append: Callable[[str, bytes], object]) -> None:
    for layer in layers:
        with tempfile.TemporaryFile() as file:
            layer.write(file)
            file.seek(0)
            while chunk := file.read(CHUNK):
                append(layer.id, chunk)
            append(layer.id, b"")
