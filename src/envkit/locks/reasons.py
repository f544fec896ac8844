"""`why`: the requirements that lead to a package."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from packaging.utils import canonicalize_name

from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit.formats.lock import Lock
from envkit.formats.reading import SpecLike, read_spec
from envkit.locks.scope import Scope


def why(name: str, spec: SpecLike, *, targets: Sequence[Target] = (), **options: Unpack[SpecOptions]) -> Report:
    """Say why a package is there: for each package that needs it, the shortest chain from what was asked for.

    Args:
        name: The package's name.
        spec: A lock, which is read with no network and with all of its extras and groups; or a spec, which is resolved.
        targets: The machines to resolve a spec for (default: this one).
        **options: The extras, groups and indexes to resolve a spec with.

    Returns:
        A report whose summary has a line for each chain, and whose JSON has them under `chains`.

    Raises:
        EnvkitError: The spec is unreadable, or does not resolve.

    Example:
        >>> print(why("markupsafe", ["flask==3.0.3"]))
        flask==3.0.3 -> jinja2==3.1.6 -> markupsafe==3.0.3
        flask==3.0.3 -> werkzeug==3.1.3 -> markupsafe==3.0.3
    """
    loaded, name = read_spec(spec, **options), str(canonicalize_name(name))
    if (lock := loaded.lock) is None:
        from envkit.locks.resolving import lock_spec

        lock = lock_spec(loaded, targets)
    versions = {str(canonicalize_name(key.removeprefix("pip:"))): found for key, found in lock.pins.items()}
    where = lock.name if loaded.lock else "what the spec resolves to"
    if name not in versions:
        return Report([Finding("package-missing", "error", name, f"{name} is not in {where}")], details={"chains": []})
    asked = [one.name for one in loaded.requirements] + [one.name for one in loaded.dependencies]
    needs, roots = _graph(lock)
    chains = _chains(name, [*dict.fromkeys(map(canonicalize_name, [*asked, *roots]))], needs)
    if not chains:
        fixes = ("name the spec that it was made from, or lock again",)
        finding = Finding("undetermined", "error", name, f"{where} does not record what needs {name}", fixes)
        return Report([finding], details={"chains": []})

    def pinned(one: str) -> str:
        return f"{one}=={' or '.join(versions[one])}" if versions.get(one) else one

    lines = [" -> ".join(map(pinned, chain)) + (" is asked for" if len(chain) == 1 else "") for chain in chains]
    return Report(summary="\n".join(lines), details={"chains": chains})


def _graph(lock: Lock) -> tuple[Mapping[str, set[str]], Sequence[str]]:
    """What each package needs on any machine, and the packages that were asked for."""
    needs: dict[str, set[str]] = defaultdict(set)
    for entry in lock.pylock.packages:
        needs[entry.name].update(canonicalize_name(str(one.get("name"))) for one in entry.dependencies or ())
    for package in lock.packages:
        needs[package.name].update(edge.name for edges in package.requires.values() for edge in edges)
    for conda in lock.conda.packages if lock.conda else ():
        needs[canonicalize_name(conda.name)].update(map(canonicalize_name, conda.depends))
    roots = [one.name for one in (lock.graph.roots if lock.graph else Scope.of(lock).origin.requirements)]
    if lock.conda or (not roots and any(needs.values())):  # what nothing needs must have been asked for
        roots += sorted(needs.keys() - set().union(*needs.values()))
    return needs, roots


def _chains(name: str, roots: Sequence[str], needs: Mapping[str, set[str]]) -> list[list[str]]:
    shortest = {root: [root] for root in roots}
    pending = [root for root in roots if root != name]
    for parent in pending:
        for child in sorted(needs.get(parent, set()) - shortest.keys() - {name}):
            shortest[child] = [*shortest[parent], child]
            pending.append(child)
    through = sorted([*shortest[parent], name] for parent in pending if name in needs.get(parent, ()))
    return [[name], *through] if name in roots else through
