"""Choosing a Python, and the libraries that it needs, from conda-forge."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet

from envkit._conda.child import call, require_extra, trust
from envkit._conda.solver import virtual_packages
from envkit._model import caller
from envkit._model.conda import (
    DEFAULT_CHANNEL,
    CondaPackage,
    dependency_table,
    python_build,
    storable_address,
    subdir_of,
)
from envkit._model.errors import EnvkitError, failure
from envkit._model.indexes import IndexSettings
from envkit._model.secrets import usable_url
from envkit._model.target import PythonVersion, Target
from envkit._model.temporary import temporary_folder
from envkit._model.text import join_words

if TYPE_CHECKING:
    from rattler import RepoDataRecord

CHANNEL_VARIABLE = "ENVKIT_PYTHON_CHANNEL"


def python_channel() -> str:
    return caller.environ().get(CHANNEL_VARIABLE) or DEFAULT_CHANNEL


def solve_python(
    wanted: PythonVersion | None, allowed: SpecifierSet | None, machine: Target, settings: IndexSettings
) -> list[CondaPackage]:
    """The newest release that is `wanted`, `allowed` and able to run on `machine`, with all that it depends on."""
    require_extra("rattler", "fetching a Python")
    if settings.offline:
        message = f"Python {wanted or allowed} has not been fetched, and envkit is offline"
        raise failure("offline", "python", message, "run once without --offline, or use a bundle")
    with temporary_folder() as scratch:
        return call(_solve, wanted, allowed, machine, settings.cert, folder=scratch)


def _solve(
    wanted: PythonVersion | None, allowed: SpecifierSet | None, machine: Target, cert: str | None
) -> list[CondaPackage]:
    import asyncio

    from rattler import BuildString, Gateway, GenericVirtualPackage, PackageName, Subdir, Version, solve
    from rattler.exceptions import GatewayError, InvalidChannelError, SolverError

    trust(cert)
    channels, subdirs = [usable_url(python_channel())], [Subdir(subdir_of(machine)), Subdir("noarch")]
    gateway, shown = Gateway(Path.cwd()), storable_address(python_channel())
    system = [
        GenericVirtualPackage(PackageName(k), Version(v.partition(" ")[0]), BuildString(v.partition(" ")[2] or "0"))
        for k, v in virtual_packages([machine]).items()
    ]
    try:
        listed = asyncio.run(gateway.query(channels, subdirs, ["python"], recursive=False))
        offered = {version for records in listed for record in records if (version := _version_of(record))}
        fitting = _fitting(offered, wanted, allowed, f"{shown} has no Python {wanted or allowed} for {subdirs[0]}")
        specs = [f"python {'|'.join(f'=={one.full}' for one in fitting)} {python_build(fitting[-1])}"]
        records = asyncio.run(solve(channels, specs, gateway, subdirs, virtual_packages=system))
    except (GatewayError, InvalidChannelError) as error:
        message = f"cannot list the Pythons of {shown}\n{error}".replace(channels[0], shown)
        fix = f"check the network, or name a mirror in {CHANNEL_VARIABLE}"
        raise failure("index-unreachable", shown, message, fix) from None
    except SolverError as error:
        code = "glibc-too-old" if "__glibc" in str(error) else "macos-too-old" if "__osx" in str(error) else "conflict"
        raise failure(
            code, "python", f"{shown}'s Python {wanted or allowed} cannot run on {machine.platform}\n{error}"
        ) from None
    return sorted(map(package_of, records), key=str)


def _version_of(record: "RepoDataRecord") -> PythonVersion | None:
    """None for a pre-release, or for an implementation that envkit does not know."""
    build = str(record.build)
    if not re.fullmatch(r"3\.\d+\.\d+", str(record.version)) or re.search("graalpy|pyston|debug", build):
        return None
    return PythonVersion.parse(f"{'pypy' * ('pypy' in build)}{record.version}{'t' * bool(re.search('[0-9]t$', build))}")


def _fitting(
    offered: set[PythonVersion], wanted: PythonVersion | None, allowed: SpecifierSet | None, refusal: str
) -> list[PythonVersion]:
    kind = wanted or PythonVersion("cpython", 0)
    alike = sorted(
        v for v in offered if (v.implementation, v.free_threaded) == (kind.implementation, kind.free_threaded)
    )
    fitting = [v for v in alike if (not wanted or wanted.admits(v)) and (not allowed or v.full in allowed)]
    if not fitting:
        raise _no_such_python(alike, kind, refusal)
    return fitting


def _no_such_python(offered: list[PythonVersion], wanted: PythonVersion, refusal: str) -> EnvkitError:
    patches = [one for one in offered if one.minor == wanted.minor]
    if patches and wanted.patch is not None:
        near = [*[one for one in patches if one < wanted][-2:], *[one for one in patches if one > wanted][:2]]
        listing = f"Its neighbours are {join_words(map(str, near))}."
    else:
        listing = f"It has {join_words(dict.fromkeys(str(one._replace(patch=None)) for one in offered)) or 'none'}."
    fix = "ask for one of those, or install this one with pyenv or uv"
    return failure("python-not-found", str(wanted), f"{refusal}\n{listing}", fix)


def package_of(record: "RepoDataRecord") -> CondaPackage:
    depends = dependency_table(record.depends)
    sha256, md5 = (record.sha256 or b"").hex(), (record.md5 or b"").hex()
    url = storable_address(record.url, [python_channel()])
    return CondaPackage(record.name.normalized, str(record.version), url, sha256, md5, depends)
