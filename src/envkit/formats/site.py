"""The site's pip settings, read as `pip install` reads them."""

import configparser
import os
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

from envkit._model import caller
from envkit._model.errors import bad_input
from envkit._model.files import MEGABYTE, read_text
from envkit._model.folders import config_folder, home_folder
from envkit.formats.build_settings import config_settings, constraint_files, read_setting
from envkit.formats.settings import Layer, existing_certificate, number, upload_limit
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
_TRANSPORT = (
    "cert",
    "client-cert",
    "proxy",
    "timeout",
    "default-timeout",
    "retries",
    "trusted-host",
    "keyring-provider",
)
# These change pip's result and not envkit's, which is given beside each.
_IGNORED = {
    **dict.fromkeys(("requirement", "requirements-from-script", "editable", "group"), "only the spec is installed"),
    **dict.fromkeys(("platform", "python-version", "implementation", "abi"), "only --python and --platform count"),
    "no-deps": "dependencies are installed too",
    "only-deps": "the requirements themselves are installed too",
    "ignore-requires-python": "a release that rules out the Python is not used",
    "no-require-hashes": "one --hash demands hashes for everything",
    "all-releases": "a pre-release is used only where a requirement names one, or nothing else fits",
    "only-final": "a pre-release is used where a requirement names one, or nothing else fits",
    "use-deprecated": "requirements that conflict are refused",
}
_BUILDS = ("no-build-isolation", "build-constraint", "config-settings")
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url", "no-dependencies": "no-deps"}
_KEYS = (
    *_ALIASES,
    "index-url",
    "constraint",
    "uploaded-prior-to",
    *_LISTS,
    *_SWITCHES,
    *_TRANSPORT,
    *_BUILDS,
    *_IGNORED,
)
_TRUTH = {**configparser.RawConfigParser.BOOLEAN_STATES, "y": True, "t": True, "n": False, "f": False}


class Setting(NamedTuple):
    value: str
    origin: str


class Site(NamedTuple):
    """`from_files` lacks whatever a variable overrules."""

    from_variables: Layer
    from_files: Layer
    constraints: list[Setting]
    files: list[Path]


def read_site(variables: Variables, *, with_cert: bool) -> Site:
    """Without `with_cert` the caller has a certificate of its own, and the site's need not exist."""
    files = _configuration_files(variables)
    settings = _from_files(files) | _from_variables(variables)
    cert = settings.pop("cert", None) or _certificate_variable()
    if cert and with_cert:
        settings["cert"] = cert
    from_variables, from_files = Layer("pip variables"), Layer("pip files")
    for key, (value, origin) in settings.items():
        try:
            _apply(from_variables if origin.isidentifier() else from_files, key, value, origin)
        except ValueError as error:
            raise bad_input(origin, str(error)) from None
    constraint = settings.get("constraint", Setting("", ""))
    constraints = [Setting(item, constraint.origin) for item in constraint.value.split()]
    for name in ("skip_index", "ignore_403"):
        from_variables.extend(name, (variables.get(f"ENVKIT_{name.upper()}") or "").split())
    return Site(from_variables, from_files, constraints, files)


def _configuration_files(variables: Variables) -> list[Path]:
    """Machine, user, this Python's environment, then PIP_CONFIG_FILE: each overrules those before it."""
    chosen = variables.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        variables.get(name)
    home = Path(home_folder() or os.devnull)
    if sys.platform == "linux":
        roots = (caller.environ().get("XDG_CONFIG_DIRS", "").strip() or "/etc/xdg").split(":")
        machine = [Path(root, "pip") for root in roots if root.strip()]
    else:
        import platformdirs

        machine = [*map(Path, platformdirs.site_config_dir("pip", False, multipath=True).split(os.pathsep))]
    user = Path(config_folder("pip") or os.devnull)
    if sys.platform == "win32":
        filename, legacy = "pip.ini", home / "pip"
    else:
        filename, legacy = "pip.conf", home / ".pip"
        if sys.platform != "darwin":
            machine.append(Path("/etc"))
        elif not user.is_dir():
            user = home / ".config" / "pip"
    users = [] if chosen and os.path.exists(caller.anchored(chosen)) else [legacy, user]
    files = [folder / filename for folder in (*machine, *users, Path(sys.prefix))]
    return [*files, Path(caller.abspath(chosen))] if chosen else files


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
            line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
            raise bad_input(f"{path}:{line}", "expected `name = value`, under a heading such as [global]") from None
        for section in filter(parser.has_section, sections):
            for name, value in parser.items(section):
                key = name.replace("_", "-").removeprefix("--")
                sections[section][_ALIASES.get(key, key)] = Setting(value, f"{path} ({key})")
    return {key: setting for section in sections.values() for key, setting in section.items() if setting.value}


def _from_variables(variables: Variables) -> dict[str, Setting]:
    settings = {}
    for key in _KEYS:
        name = "PIP_" + key.upper().replace("-", "_")
        if value := (caller.environ().get(name) if key in _TRANSPORT else variables.get(name)):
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
        layer.origin = origin
    elif key in ("cert", "client-cert"):
        layer.values[field] = existing_certificate(value, origin)
    elif key == "proxy":
        layer.values[field] = value if "://" in value else f"http://{value}"
    elif key in ("timeout", "retries"):
        layer.values[field] = number(value, whole=key == "retries")
    elif key == "keyring-provider":
        if value not in ("auto", "disabled", "import", "subprocess"):
            raise ValueError("expected auto, disabled, import or subprocess")
        layer.values[field] = value
    elif key == "uploaded-prior-to":
        layer.limit_uploads(_prior_to(value))
    elif key == "all-releases" and value == ":all:":
        layer.add({"pre": True})
    elif key == "no-build-isolation":  # pip reads this one as "build isolation"
        layer.extend("builds", [read_setting(key, not _TRUTH.get(value.lower(), True))])
    elif key == "build-constraint":
        layer.extend("builds", [constraint_files(value.split(), origin)])
    elif key == "config-settings":
        layer.extend("builds", [config_settings([value])])
    elif key in _IGNORED and _has_effect(key, value):
        layer.ignore(origin, _IGNORED[key])


def _has_effect(key: str, value: str) -> bool:
    if key == "use-deprecated":
        return "legacy-resolver" in value
    return _TRUTH.get(value.lower(), value != ":none:")


def _prior_to(text: str) -> datetime | timedelta:
    """Unlike uv, pip means the start of a day, in the machine's time zone, and leaves out that moment itself."""
    if text.upper().startswith("P"):
        return upload_limit(text)
    try:
        moment = datetime.fromisoformat(text.upper().replace("Z", "+00:00"))
        return moment.astimezone(timezone.utc) - timedelta(microseconds=1)
    except (ValueError, OverflowError):
        raise ValueError("expected a time such as 2024-06-30T12:00:00Z, or a number of days such as P3D") from None


def _certificate_variable() -> Setting | None:
    """The CA bundle that pip takes from requests' variables, or else the one that uv would use."""
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := caller.environ().get(name):
            return Setting(path, name)
    path = caller.environ().get("SSL_CERT_FILE", "")
    return Setting(path, "SSL_CERT_FILE") if os.path.isfile(caller.anchored(path)) else None
