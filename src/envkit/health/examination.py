"""Sending worker.py to an interpreter, and reading what it found."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envkit import _probe
from envkit._faults.evidence import Copy, Evidence, Loader, Package
from envkit._model.errors import bad_input
from envkit._transport.routes import Route
from envkit._transport.sessions import GARBLED
from envkit._transport.workers import JOBS, ask_workers

IMPORT_SECONDS = 120.0
_SLACK_SECONDS = 60  # for a worker to start, to read its metadata and to ask its loader


@dataclass(frozen=True)
class Examination:
    """One environment, as it was found. `requires` holds only what applies there, and `main` what a user imports."""

    packages: Mapping[str, Package]
    requires: Mapping[str, Sequence[Requirement]]
    main: Mapping[str, Sequence[str]]
    installers: Mapping[str, str]
    clashes: Mapping[tuple[str, ...], Mapping[str, bool]]  # whether the two copies of each file differ
    imports: Mapping[str, Evidence]
    command: Evidence  # of the failed command whose output was given


def examine(
    routes: Sequence[Route],
    python: str,
    imports: Sequence[str] = (),
    *,
    roots: bool = True,
    asked: Sequence[str] | None = None,
    named: Sequence[str] = (),
    output: str = "",
    seconds: float = IMPORT_SECONDS,
    limit: float | None = None,
    jobs: int = JOBS,
    environ: Mapping[str, str] | None = None,
) -> dict[str, Examination | str]:
    """By worker, what it found, or the reason that it gave no answer.

    Each imports `imports`, the `named` packages and, with `roots`, those that nothing else requires, within `seconds`
    each. `limit` is the seconds for all. Of a layer's base, only the packages in `asked` count, if that is given.
    """
    for module in imports:
        if not all(part.isidentifier() for part in module.split(".")):
            raise bad_input(repr(module), "not the name of a module", "write it as after `import`, like os.path")
    if not 0 < seconds <= 1_000_000:
        raise bad_input("timeout", "it must be above zero, and at most 1,000,000 seconds")
    options = {"imports": list(imports), "roots": roots, "seconds": seconds, "output": output, "asked": asked}
    options["named"] = list(named)
    probe, worker = (Path(path).read_text("ascii") for path in (_probe.__file__, Path(__file__).with_name("worker.py")))
    source = f"PROBE = {probe!a}\nOPTIONS = {options!a}\n{worker}"

    def parse(text: str) -> Examination | str:
        try:
            return _read(json.loads(text), output)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return GARBLED

    timeout = limit or seconds + _SLACK_SECONDS
    return ask_workers(
        routes, [python, "-B", "-"], source, parse, timeout=timeout, jobs=jobs, environ=environ, patient=not limit
    )


def _read(answer: dict[str, Any], output: str) -> Examination:
    markers, listed = answer["machine"]["markers"], answer["packages"]
    requires = {name: _applying(entry["requires"], markers) for name, entry in listed.items()}
    packages = {
        name: Package(
            name,
            entry["version"],
            tuple(entry["modules"]),
            tuple(dict.fromkeys(canonicalize_name(needed.name) for needed in requires[name])),
            tuple(root.replace("\\", "/") for root in entry["roots"]),
        )
        for name, entry in listed.items()
    }
    major, minor = map(int, markers["python_version"].split("."))
    base = Evidence("", python=(major, minor), packages=packages, complete=True, cpu_level=answer["cpu_level"])
    return Examination(
        packages,
        requires,
        {name: entry["main"] for name, entry in listed.items()},
        {name: entry["installer"] for name, entry in listed.items()},
        {tuple(pair.split()): files for pair, files in answer["clashes"].items()},
        {module: _evidence(replace(base, module=module), result) for module, result in answer["imports"].items()},
        _evidence(base, {**answer["command"], "output": output, "ending": "failed", "status": None}),
    )


def _evidence(base: Evidence, result: dict[str, Any]) -> Evidence:
    said = result.get("loader", {})
    copies = {
        name: tuple(Copy(path, tuple(versions)) for path, versions in found)
        for name, found in said.get("copies", {}).items()
    }
    missing, through = tuple(said.get("missing", ())), tuple(said.get("through", ()))
    return replace(
        base,
        output=result["output"],
        ending=result["ending"],
        status=result["status"],
        definers={name: tuple(modules) for name, modules in result.get("definers", {}).items()},
        source=result.get("source", ""),
        loader=Loader(said.get("binary"), missing, copies, said.get("without"), through),
    )


def _applying(lines: Sequence[str], markers: Mapping[str, str]) -> list[Requirement]:
    """The requirements that hold with no extra. One that cannot be read says nothing."""
    found = []
    for line in lines:
        try:
            if "extra ==" not in line:
                needed = Requirement(line)
                if needed.marker is None or needed.marker.evaluate({**markers, "extra": ""}):
                    found.append(needed)
        except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName, ValueError):
            continue
    return found
