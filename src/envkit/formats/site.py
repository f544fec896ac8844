"""The site's pip settings, read as `pip install` reads them."""

import configparser
import math
import os
import sys
from pathlib import Path
from typing import NamedTuple

from envkit._model.errors import bad_input
from envkit._model.files import MEGABYTE, read_text
from envkit.formats.settings import Layer, existing_certificate
from envkit.formats.variables import Variables

_LISTS = {
    "extra-index-url": "extra_index_urls",
    "find-links": "find_links",
    "trusted-host": "trusted_hosts",
    "only-binary": "only_binary",
    "no-binary": "no_binary",
}
_SWITCHES = ("no-index", "pre", "require-hashes")
# These change how packages are fetched and never which, so a change to one leaves a remembered resolution standing.
_TRANSPORT = ("cert", "client-cert", "proxy", "timeout", "default-timeout", "retries", "trusted-host")
_KEYS = tuple(dict.fromkeys(("index-url", "constraint", *_LISTS, *_SWITCHES, *_TRANSPORT)))
_ALIASES = {"default-timeout": "timeout"}
_TRUTH = {**configparser.RawConfigParser.BOOLEAN_STATES, "y": True, "t": True, "n": False, "f": False}


class Setting(NamedTuple):
    value: str
    origin: str


class Site(NamedTuple):
    layer: Layer
    constraints: list[Setting]
    files: list[Path]


def read_site(variables: Variables, *, with_cert: bool) -> Site:
    """Without `with_cert` the caller has a certificate of its own, and the site's need not exist."""
    files = _configuration_files(variables)
    settings = _from_files(files) | _from_variables(variables)
    cert = settings.pop("cert", None) or _certificate_variable()
    if cert and with_cert:
        settings["cert"] = cert
    layer = Layer()
    for key, (value, origin) in settings.items():
        try:
            _apply(layer, key, value, origin)
        except ValueError as error:
            raise bad_input(origin, str(error)) from None
    constraint = settings.get("constraint", Setting("", ""))
    return Site(layer, [Setting(item, constraint.origin) for item in constraint.value.split()], files)


def _configuration_files(variables: Variables) -> list[Path]:
    """Machine, user, this Python's environment, then PIP_CONFIG_FILE: each overrules those before it."""
    chosen = variables.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    import platformdirs

    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        variables.get(name)
    home = Path(os.path.expanduser("~"))
    machine = [*map(Path, platformdirs.site_config_dir("pip", False, multipath=True).split(os.pathsep))]
    user = platformdirs.user_config_path("pip", False, roaming=True)
    if sys.platform == "win32":
        filename, legacy = "pip.ini", home / "pip"
    else:
        filename, legacy = "pip.conf", home / ".pip"
        if sys.platform != "darwin":
            machine.append(Path("/etc"))
        elif not user.is_dir():
            user = home / ".config" / "pip"
    users = [] if chosen and os.path.exists(chosen) else [legacy, user]
    files = [folder / filename for folder in (*machine, *users, Path(sys.prefix))]
    return [*files, Path(os.path.abspath(chosen))] if chosen else files


def _from_files(files: list[Path]) -> dict[str, Setting]:
    """Any file's [install] overrules every file's [global]. An empty value takes back an earlier one."""
    sections: dict[str, dict[str, Setting]] = {"global": {}, "install": {}}
    for path in files:
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            continue
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=["#"])
        try:
            parser.read_string(read_text(path, limit=MEGABYTE))
        except configparser.Error as error:
            # configparser's own message quotes the line, which may hold a password.
            number = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
            raise bad_input(f"{path}:{number}", "expected `name = value`, under a heading such as [global]") from None
        for section in filter(parser.has_section, sections):
            for name, value in parser.items(section):
                key = name.replace("_", "-").removeprefix("--")
                sections[section][_ALIASES.get(key, key)] = Setting(value, f"{path} ({key})")
    return {key: setting for section in sections.values() for key, setting in section.items() if setting.value}


def _from_variables(variables: Variables) -> dict[str, Setting]:
    settings = {}
    for key in _KEYS:
        name = "PIP_" + key.upper().replace("-", "_")
        if value := (os.environ.get(name) if key in _TRANSPORT else variables.get(name)):
            settings[_ALIASES.get(key, key)] = Setting(value.strip(), name)
    return settings


def _apply(layer: Layer, key: str, value: str, origin: str) -> None:
    field = key.replace("-", "_")
    if key in _LISTS:
        layer.add({_LISTS[key]: value.split()})
    elif key in _SWITCHES:
        if value.lower() not in _TRUTH:
            raise ValueError("expected true or false")
        layer.add({field: _TRUTH[value.lower()]})
    elif key == "index-url":
        layer.add({field: value})
    elif key in ("cert", "client-cert"):
        layer.values[field] = existing_certificate(value, origin)
    elif key == "proxy":
        layer.values[field] = value if "://" in value else f"http://{value}"
    elif key in ("timeout", "retries"):
        layer.values[field] = _number(value, whole=key == "retries")


def _number(text: str, *, whole: bool) -> float:
    try:
        number = int(text) if whole else float(text)
    except ValueError:
        number = -1
    if not 0 <= number < math.inf or (number == 0 and not whole):
        raise ValueError("expected a whole number" if whole else "expected a number of seconds")
    return number


def _certificate_variable() -> Setting | None:
    """The CA bundle that pip takes from requests' variables, or else the one that uv would use."""
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(name):
            return Setting(path, name)
    path = os.environ.get("SSL_CERT_FILE", "")
    return Setting(path, "SSL_CERT_FILE") if os.path.isfile(path) else None
