"""Running strangers' code with the Python package registry as the only host that it can reach.

The command gets a network of its own, with a proxy on loopback that is relayed through a Unix socket to this process.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from urllib.parse import urlsplit

_PORT = 3128


def run_fenced(*command, hiding=(), env=None, **options):
    """`subprocess.run`, on a machine that lacks the files in `hiding`."""
    from pip._internal.models.index import PyPI

    from tests.support.isolation import isolated, require_isolation

    require_isolation()
    allowed = {f"{host}:443".encode() for host in (urlsplit(PyPI.simple_url).hostname, PyPI.file_storage_domain)}

    def through_proxy(client):
        with client.makefile("rb", buffering=0) as request:
            _, address, _ = request.readline().split()
            while request.readline().strip():
                pass
        if address not in allowed:
            raise ConnectionRefusedError
        server = socket.create_connection((address.decode().partition(":")[0], 443))
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return server

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as gate:
        gate.bind(path := f"{folder}/gate")
        _serve(gate, through_proxy)
        proxy = {"HTTPS_PROXY": f"http://127.0.0.1:{_PORT}", "NO_PROXY": "127.0.0.1,localhost"}
        inner = isolated(sys.executable, __file__, path, os.pathsep.join(map(str, hiding)), *command)
        try:
            return subprocess.run(inner, env={**(env or os.environ), **proxy}, check=False, **options)
        finally:
            gate.shutdown(socket.SHUT_RDWR)


def _serve(listener, connect):
    def copy(source, destination):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                destination.sendall(data)
        with contextlib.suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def relay(client):
        with client, contextlib.suppress(OSError, ValueError), connect(client) as server:
            threading.Thread(target=copy, args=(client, server), daemon=True).start()
            copy(server, client)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    listener.listen(256)
    threading.Thread(target=accept, daemon=True).start()


def _inside(gate, hidden, *command):
    def to_gate(_):
        server = socket.socket(socket.AF_UNIX)
        server.connect(gate)
        return server

    # A whiteout in an overlay takes a file away, where a mount over it would leave its name.
    by_folder = {}
    for path in filter(None, hidden.split(os.pathsep)):
        by_folder.setdefault(os.path.realpath(os.path.dirname(path)), []).append(os.path.basename(path))
    for number, (folder, names) in enumerate(by_folder.items()):
        os.mkdir(upper := f"/run/hidden-{number}")
        for name in set(names):
            os.mknod(f"{upper}/{name}", 0o020000, 0)
        subprocess.run(["mount", "-t", "overlay", "-o", f"lowerdir={upper}:{folder}", "overlay", folder], check=True)
    listener = socket.create_server(("127.0.0.1", _PORT))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _serve(listener, to_gate)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.path.pop(0)
    sys.exit(_inside(*sys.argv[1:]))
