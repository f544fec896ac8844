"""A package index on loopback, which can be made to misbehave."""

import base64
import hashlib
import html
import json
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from tests.support.packages import make_sdist, make_wheel


class Index:
    """Serves `/simple/NAME/` and `/files/FILENAME`, and records each path asked for in `requests`.

    `faults` maps a part of a path to a status, "stall", "cut" (half the body) or "corrupt" (other bytes).
    """

    def __init__(self, folder, *, as_html=False, ranges=True, pep658=False, login=None, tls=None, etags=False):
        self.folder = Path(folder)
        self.as_html, self.ranges, self.pep658, self.login = as_html, ranges, pep658, login
        self.etags = etags
        self.projects, self.faults, self.requests, self.bytes_sent = {}, {}, [], 0
        self.closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.index = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self.root = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/simple/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, name, version="1.0", *, sdist=False, yanked=False, uploaded="2020-01-01T00:00:00Z", **options):
        """Publish a wheel (see `make_wheel`) or a source archive, and return its path."""
        path = (make_sdist if sdist else make_wheel)(self.folder, name, version, **options)
        details = {"yanked": yanked, "upload-time": uploaded, "requires-python": options.get("requires_python")}
        return self.publish(name, path, **details)

    def publish(self, name, path, **details):
        """List a file of `folder` under a project."""
        data = path.read_bytes()
        self.projects.setdefault(canonicalize_name(name), {})[path.name] = {
            "filename": path.name,
            "url": f"../../files/{quote(path.name)}",
            "hashes": {"sha256": hashlib.sha256(data).hexdigest()},
            "size": len(data),
            "core-metadata": self.pep658 and path.suffix == ".whl",
            **details,
        }
        return path

    def file_url(self, path):
        return f"{self.root}/files/{quote(path.name)}"

    def close(self):
        if not self.closing.is_set():
            self.closing.set()
            self._server.shutdown()
            self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Clients that hang up or refuse the certificate are part of the tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        index, path = self.server.index, unquote(urlsplit(self.path).path)  # so it answers as a proxy too
        if index.closing.is_set():
            self.close_connection = True
            return None
        index.requests.append(path)
        self.fault = next((fault for part, fault in index.faults.items() if part in path), None)
        if self.fault == "stall":
            self.close_connection = True
            return index.closing.wait(120)
        if isinstance(self.fault, int):
            return self.reply(self.fault)
        expected = index.login and "Basic " + base64.b64encode(":".join(index.login).encode()).decode()
        if expected and self.headers["Authorization"] != expected:
            return self.reply(401, headers={"WWW-Authenticate": "Basic"})
        kind, _, name = path.strip("/").partition("/")
        if kind == "simple" and name in index.projects:
            return self.send_listing(name, list(index.projects[name].values()))
        if kind == "files" and (index.folder / name).is_file():
            return self.send_file((index.folder / name).read_bytes())
        if index.pep658 and name.endswith(".whl.metadata"):
            with zipfile.ZipFile(index.folder / name.removesuffix(".metadata")) as wheel:
                return self.reply(200, wheel.read(next(n for n in wheel.namelist() if n.endswith("/METADATA"))))
        return self.reply(404)

    do_HEAD = do_GET

    def send_listing(self, name, files):
        if not self.server.index.as_html:
            versions = []  # required by the format, and read by no client here
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": files, "versions": versions}
            return self.reply(200, json.dumps(page).encode(), {"Content-Type": "application/vnd.pypi.simple.v1+json"})
        links = []
        for file in files:
            fragment = "".join(f"#{algorithm}={digest}" for algorithm, digest in file["hashes"].items())
            extra = "".join(
                f' data-{key}="{html.escape("" if file[key] is True else file[key])}"'
                for key in ("requires-python", "yanked")
                if file.get(key)
            )
            links.append(f'<a href="{file["url"]}{fragment}"{extra}>{file["filename"]}</a>')
        return self.reply(200, "\n".join(links).encode(), {"Content-Type": "text/html"})

    def send_file(self, data):
        if self.fault == "corrupt":
            data = data[:-2] + b"\x01\x00!"  # still a valid zip: it gains a one-byte comment
        wanted = self.server.index.ranges and re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if not wanted:
            return self.reply(200, data, {"Accept-Ranges": "bytes"} if self.server.index.ranges else {})
        first, last = wanted.groups()
        start = int(first) if first else max(0, len(data) - int(last))
        end = min(int(last), len(data) - 1) if first and last else len(data) - 1
        return self.reply(206, data[start : end + 1], {"Content-Range": f"bytes {start}-{end}/{len(data)}"})

    def reply(self, status, body=b"", headers=None):
        if self.server.index.etags and status == 200:
            headers = {**(headers or {}), "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
            if self.headers["If-None-Match"] == headers["ETag"]:
                status, body = 304, b""
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.fault == "cut":
            body, self.close_connection = body[: len(body) // 2], True
        if self.command != "HEAD":
            self.server.index.bytes_sent += len(body)
            self.wfile.write(body)
