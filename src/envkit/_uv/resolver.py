"""uv's solver, run against an index that exists only for the length of the call.

uv cannot name every platform, checks tags only loosely and ignores pip's settings. So it is never shown real files:
a loopback server offers it one stand-in wheel for each version that the caller allows, with dependencies that are
already worked out for the targets. uv takes a version from the first index that has a suitable one, so the
caller ranks versions by spreading them over several indexes, called tiers.
"""

import contextlib
import os
import secrets
import socketserver
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

from packaging.version import Version

from envkit._index import cache
from envkit._model.errors import failure
from envkit._model.temporary import temporary_folder
from envkit._model.threads import start_thread
from envkit._uv.command import run_uv, uv_environment
from envkit._uv.messages import NO_SOLUTION

_LONGEST_LINE = 1 << 16
# uv would load certificates that it cannot need, which takes a third of the time of a small solve.
_UNUSED_VARIABLES = ("_proxy", "ssl_cert_file", "ssl_cert_dir", "uv_system_certs", "uv_native_tls")


class Provider(Protocol):
    """What uv's solver may choose from. It asks from several threads, and only about projects that some line names.

    An error that a method raises ends the solving, and reaches the caller of `run_resolver` as it is.
    """

    def versions(self, name: str, tier: int) -> Sequence[str]:
        """Return the versions of a project in one tier, counted from 0. A version belongs to one tier only."""

    def dependencies(self, name: str, version: Version) -> Sequence[tuple[str, str]] | None:
        """Return pairs of an extra (or "") and a requirement with no marker; None if the version proves unusable.

        This is asked only of a version that `versions` gave, and may be asked of one that is then not chosen.
        """


def run_resolver(
    provider: Provider, tiers: int, requirements: Sequence[str], constraints: Sequence[str], connections: int
) -> dict[str, Version] | str:
    """Return a version for each project needed, or uv's account of why there is none.

    uv asks over so many `connections` at once. Each takes a thread, which pays only while answers wait for an index.
    """
    with _serving(provider) as server, temporary_folder() as folder:
        Path(folder, "constraints.txt").write_text("\n".join(constraints), encoding="utf-8")
        *first, last = (f"{server.address}/{tier}/" for tier in range(tiers))
        environ = {
            name: value for name, value in uv_environment().items() if not name.lower().endswith(_UNUSED_VARIABLES)
        }
        environ |= {"UV_INDEX": " ".join(first)} if first else {}
        environ |= {"UV_DEFAULT_INDEX": last, "UV_HTTP_TIMEOUT": "86400", "UV_HTTP_RETRIES": "0", "NO_PROXY": "*"}
        environ |= {"UV_CONCURRENT_DOWNLOADS": str(connections)}
        arguments = ["pip", "compile", "-", "--constraints", "constraints.txt", "--python", sys.executable]
        arguments += ["--index-strategy", "unsafe-first-match", "--prerelease", "allow"]
        arguments += ["--no-build", "--no-header", "--no-annotate"]
        # All that uv caches here is its look at the interpreter, which takes longer than a small solve.
        arguments += ["--cache-dir", os.path.join(cache.writable_folder() or folder, "uv")]
        result = run_uv(arguments, environ, stdin="\n".join(requirements), cwd=folder)
    if result.returncode == 0:
        pins = (line.partition("==") for line in result.stdout.split())
        return {name: Version(version) for name, _, version in pins}
    if server.errors:
        raise server.errors[0]
    account = NO_SOLUTION.search(result.stderr)
    if not account:
        raise failure("undetermined", "uv", f"uv's solver failed\n{result.stderr.strip()}")
    return " ".join(account[1].split())


class _Server(socketserver.ThreadingTCPServer):
    request_queue_size = 1024

    def __init__(self, provider: Provider) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider = provider
        self.errors: list[BaseException] = []
        self.password = secrets.token_hex(16)  # other users of the machine must not read a private index through it
        self.address = f"http://127.0.0.1:{self.server_address[1]}/{self.password}"

    def process_request(self, request: Any, client_address: Any) -> None:
        start_thread(self.process_request_thread, request, client_address)

    def handle_error(self, request: object, client_address: object) -> None:
        """Keep the error for the caller. The connection closes unanswered, which stops uv if it needed the answer."""
        error = sys.exc_info()[1]
        if error is not None and not isinstance(error, ConnectionError):
            self.errors.append(error)


@contextlib.contextmanager
def _serving(provider: Provider) -> Iterator[_Server]:
    try:
        server = _Server(provider)
    except OSError as error:
        message = f"resolving needs a loopback port, and none could be opened: {error.strerror}"
        raise failure("undetermined", "127.0.0.1", message, "bring loopback up, or install from a lock") from None
    with server:
        start_thread(server.serve_forever, 0.01)
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(socketserver.StreamRequestHandler):
    """As much of HTTP as uv uses. `http.server` spends more on a request's headers than an answer takes to work out."""

    server: _Server
    disable_nagle_algorithm = True

    def handle(self) -> None:
        while request := self.rfile.readline(_LONGEST_LINE):
            while self.rfile.readline(_LONGEST_LINE).strip():
                pass  # no header matters
            match unquote(request.decode("latin-1").rpartition(" ")[0]).split("/"):
                case ["GET ", self.server.password, tier, name, ""]:
                    self._reply(self._listing(name, int(tier)), "application/vnd.pypi.simple.v1+json")
                case ["GET ", self.server.password, _, name, filename] if filename.endswith(".metadata"):
                    self._reply(self._metadata(name, Version(filename.split("-")[1])), "text/plain")
                case _:
                    self.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                    return

    def _listing(self, name: str, tier: int) -> str:
        versions = self.server.provider.versions(name, tier)
        stem = name.replace("-", "_")
        filenames = [f"{stem}-{version}-py3-none-any.whl" for version in versions]  # with nothing to escape
        files = ",".join([f'{{"filename":"{f}","url":"{f}","hashes":{{}},"core-metadata":true}}' for f in filenames])
        return f'{{"meta":{{"api-version":"1.0"}},"name":"{name}","files":[{files}]}}'

    def _metadata(self, name: str, version: Version) -> str:
        lines = ["Metadata-Version: 2.3", f"Name: {name}", f"Version: {version}"]
        dependencies = self.server.provider.dependencies(name, version)
        if dependencies is None:
            return "\n".join([*lines, "Requires-Python: >=4", ""])
        lines += [f"Provides-Extra: {extra}" for extra in dict(dependencies) if extra]
        lines += [f"Requires-Dist: {line}" + (f"; extra == '{extra}'" if extra else "") for extra, line in dependencies]
        return "\n".join([*lines, ""])

    def _reply(self, text: str, content_type: str) -> None:
        body = text.encode()
        head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\n"
        self.wfile.write(f"{head}Cache-Control: no-store\r\n\r\n".encode() + body)
