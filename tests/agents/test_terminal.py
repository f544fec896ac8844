import os
import re
import threading
from pathlib import Path

import pytest

from tests.environments.helpers import pause, started, write
from tests.support.index import _Handler

pytestmark = pytest.mark.timeout(100)


@pytest.mark.integration
def test_a_terminal_shows_a_downloads_bar_and_a_builds_output(index, monkeypatch):
    index.pep658 = True
    index.add("alpha", files={"alpha/data": os.urandom(2_000_000)})
    compiler = f"print('cc [bold]a.c\\x1b[2J', flush=True)\n{pause('reached', 'resume')}"
    index.add("native", sdist=True, static_metadata=True, on_build=compiler)
    seen, send_file = threading.Event(), _Handler.send_file

    def in_halves(handler, data):
        if len(data) < 2_000_000:
            return send_file(handler, data)
        handler.reply(200, data[:1_000_000], {"Content-Length": str(len(data))})
        seen.wait(100)
        return handler.wfile.write(data[1_000_000:])

    monkeypatch.setattr(_Handler, "send_file", in_halves)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")
    ours, theirs = os.openpty()
    spec, shown = write("requirements.txt", "alpha\nnative\n"), ""
    with started("-m", "envkit", "ensure", spec, stderr=theirs) as command, open(ours, errors="replace") as screen:
        os.close(theirs)
        while not (re.search(r"alpha-1.0-py3-none-any.whl .* 1.0/2.0 MB", shown) and "native: cc [bold]a.c" in shown):
            shown += screen.readline()
        seen.set()
        Path("resume").touch()
        with pytest.raises(OSError, match="Input/output"):  # as a terminal ends
            screen.read()
        assert command.wait() == 0
    assert "\x1b[2J" not in shown
