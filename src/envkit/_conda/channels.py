"""Finding conda packages that a lock names by version and build alone."""

from collections.abc import Sequence
from pathlib import Path

from envkit._conda.child import call, require_extra, trust
from envkit._conda.pythons import package_of
from envkit._model.conda import CondaPackage, storable_address
from envkit._model.errors import failure
from envkit._model.indexes import IndexSettings
from envkit._model.secrets import usable_url
from envkit._model.temporary import temporary_folder
from envkit._model.text import join_some, join_words

_MOST_NAMED = 8


def find_builds(wanted: Sequence[CondaPackage], channels: Sequence[str], settings: IndexSettings) -> list[CondaPackage]:
    """Each of these builds, for one platform, from its own channel or else the first of `channels` that has it."""
    require_extra("rattler", "installing conda's export")
    if settings.offline:
        message = "conda's export gives no addresses, and envkit is offline"
        raise failure("offline", "conda", message, "run once without --offline, or use a bundle")
    with temporary_folder() as scratch:
        found = call(_look_up, wanted, channels, settings.cert, folder=scratch)
    if missing := [package for package in wanted if package.name not in found]:
        asked = join_words(dict.fromkeys(one for package in missing for one in _channels_of(package, channels)), "or")
        message = (
            f"{len(missing)} of the {len(wanted)} conda packages are not in {asked} for {wanted[0].platform}\n"
            f"They are {join_some(map(str, missing), _MOST_NAMED)}. An export does not say which channels it came from."
        )
        fixes = (
            "name those channels, best first: CONDA_CHANNELS=conda-forge,defaults",
            "or, where the environment still exists, list its addresses: conda list --explicit --md5",
        )
        raise failure("no-such-version", missing[0].name, message, *fixes)
    return [found[package.name]._replace(platform=package.platform) for package in wanted]


def _channels_of(package: CondaPackage, channels: Sequence[str]) -> Sequence[str]:
    return (
        [package.channel.removesuffix(f"/{package.platform}").removesuffix("/noarch")] if package.channel else channels
    )


def offered_builds(
    names: Sequence[str], channels: Sequence[str], subdir: str, settings: IndexSettings
) -> list[CondaPackage]:
    """Every build of these packages that the channels have for one platform."""
    require_extra("rattler", "repairing an environment.yml")
    with temporary_folder() as scratch:
        return call(_listed, names, channels, subdir, settings.cert, folder=scratch)


def _look_up(wanted: Sequence[CondaPackage], channels: Sequence[str], cert: str | None) -> dict[str, CondaPackage]:
    found: dict[str, CondaPackage] = {}
    for channel in dict.fromkeys([*channels, *(one for package in wanted for one in _channels_of(package, channels))]):
        builds = {str(one) for one in wanted if one.name not in found and channel in _channels_of(one, channels)}
        if not builds:
            continue
        packages = _listed([build.partition("=")[0] for build in builds], [channel], wanted[0].platform, cert)
        # Where a build comes in both forms, .conda sorts last and wins.
        for package in sorted(packages, key=lambda one: one.url.endswith(".conda")):
            if str(package) in builds:
                found[package.name] = package
    return found


def _listed(names: Sequence[str], channels: Sequence[str], subdir: str, cert: str | None) -> list[CondaPackage]:
    import asyncio

    from rattler import Gateway, Subdir
    from rattler.exceptions import GatewayError, InvalidChannelError

    trust(cert)
    gateway, subdirs, packages = Gateway(Path.cwd()), [Subdir(subdir), Subdir("noarch")], list[CondaPackage]()
    for channel in channels:
        addresses = _addresses(channel)
        try:
            listed = asyncio.run(gateway.query(addresses, subdirs, [*names], recursive=False))
        except (GatewayError, InvalidChannelError) as error:
            message = f"cannot read {channel}\n{error}".replace(addresses[0], storable_address(channel))
            fix = "check the channel's name, the network and any proxy settings"
            raise failure("index-unreachable", channel, message, fix) from None
        packages += (package_of(record) for records in listed for record in records)
    return packages


def _addresses(channel: str) -> list[str]:
    """rattler knows every channel's name but that of conda's own."""
    if channel != "defaults":
        return [usable_url(channel)]
    require_extra("conda_lock", "the channel `defaults`")
    from conda_lock._vendor.conda.base.constants import DEFAULT_CHANNELS

    return [*DEFAULT_CHANNELS]
