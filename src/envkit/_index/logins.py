"""Finding the user and password for an address: in a configured URL, in netrc, or in the keyring."""

import contextlib
import netrc
import os
import posixpath
import subprocess
import sys
import threading
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from envkit._model import caller
from envkit._model.errors import UndeterminedError
from envkit._model.indexes import IndexSettings
from envkit._model.process import run_to_end
from envkit._model.secrets import storable_url, usable_url

LOGIN_FIX = "give the right login in ~/.netrc, in the keyring, or in the index's URL; a lock never holds one"

_KEYRING_SECONDS = 60


class ForbiddenError(UndeterminedError):
    """The server answered 403."""


class Login(NamedTuple):
    """`password` is None for a lone user name, which may be a token."""

    user: str
    password: str | None


class Logins:
    """The logins of one set of settings. Any thread may ask."""

    def __init__(self, settings: IndexSettings) -> None:
        self._provider = settings.keyring_provider
        self._configured = [urlsplit(usable_url(url)) for url in settings.addresses()]
        self._public = [url for url in settings.addresses() if "${" not in url]
        self._from_netrc: dict[str, Login | None] = {}
        self._from_keyring: dict[SplitResult, Login | None] = {}
        self._asking = threading.Lock()

    def find(self, url: str) -> Login | None:
        """The login for `url`, as far as it is known without asking the keyring anew."""
        closest = self._closest(url)
        written = _written_login(closest)
        if written and written.password is not None:
            return written
        if from_keyring := self._from_keyring.get(closest):
            return from_keyring
        if closest.netloc not in self._from_netrc:
            self._from_netrc[closest.netloc] = _netrc_login(closest.hostname or "")
        from_netrc = self._from_netrc[closest.netloc]
        return from_netrc if from_netrc and (not written or written.user == from_netrc.user) else written

    def ask_keyring(self, url: str) -> None:
        """Look for a login that `find` then gives. pip does so only after a refusal, as a keyring may be slow."""
        closest = self._closest(url)
        written = _written_login(closest)
        with self._asking:
            if closest not in self._from_keyring and (written is None or written.password is None):
                # An address that holds a token must not become a process's argument.
                public = [url for url in self._public if urlsplit(url) == closest]
                services = (*map(storable_url, public), closest.netloc.rpartition("@")[2])
                user, commands = written and written.user, _keyring_commands(self._provider)
                found = (_keyring_login(command, service, user) for command in commands for service in services)
                self._from_keyring[closest] = next(filter(None, found), None)

    def with_login(self, url: str) -> str:
        """`url` as another program needs it: with its variables filled in, and with its login."""
        parts, login = urlsplit(usable_url(url)), self.find(url)
        if login is None or not parts.scheme.endswith(("http", "https")):
            return usable_url(url)
        userinfo = ":".join(quote(part, safe="", errors="surrogateescape") for part in login if part is not None)
        return parts._replace(netloc=f"{userinfo}@{parts.netloc.rpartition('@')[2]}").geturl()

    def _closest(self, url: str) -> SplitResult:
        """The address that speaks for `url`: itself if it has a login, or else a configured one on its server."""
        parts = urlsplit(usable_url(url))
        if parts.username:
            return parts
        on_server = (one for one in self._configured if _server(one) == _server(parts))
        return max(
            on_server,
            key=lambda one: (bool(one.username), len(posixpath.commonpath([one.path or "/", parts.path or "/"]))),
            default=parts._replace(path="/", query="", fragment=""),
        )


def _server(parts: SplitResult) -> tuple[str, str]:
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def _written_login(parts: SplitResult) -> Login | None:
    if not (parts.username or parts.password):
        return None
    password = None if parts.password is None else unquote(parts.password, errors="surrogateescape")
    return Login(unquote(parts.username or "", errors="surrogateescape"), password)


def _netrc_login(host: str) -> Login | None:
    chosen = caller.environ().get("NETRC")
    paths = (
        caller.anchored(caller.expanduser(name)) for name in (["~/.netrc", "~/_netrc"] if chosen is None else [chosen])
    )
    with contextlib.suppress(netrc.NetrcParseError, OSError):
        path = next(filter(os.path.exists, paths), None)
        if path and (entry := netrc.netrc(path).authenticators(host)) and any(entry):
            return Login(entry[0] or entry[1] or "", entry[2] or "")
    return None


def _keyring_commands(provider: str) -> Iterator[list[str]]:
    """keyring runs as a process, even where it could be imported: a locked one would wait for a person for ever."""
    if provider in ("auto", "import") and find_spec("keyring"):
        yield [sys.executable, "-c", "import sys; del sys.path[0]; from keyring.cli import main; sys.exit(main())"]
    if provider in ("auto", "subprocess") and (program := caller.which("keyring")):
        yield [program]  # which may have a vendor's back end that the one beside envkit lacks


def _keyring_login(command: list[str], service: str, user: str | None) -> Login | None:
    try:
        result = run_to_end(
            [*command, "get", "--", service, user] if user else [*command, "get", service, "--mode", "creds"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            env={**caller.environ(), "PYTHONIOENCODING": "utf-8"},
            timeout=_KEYRING_SECONDS,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    answer = [*([user] if user else []), *result.stdout.splitlines()]
    return Login(*answer) if len(answer) == 2 else None
