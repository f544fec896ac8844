import contextlib
import os
import re
from pathlib import Path

import pytest

from tests.agents.helpers import sending_half
from tests.environments.helpers import pause, started, write

pytestmark = pytest.mark.timeout(100)


@pytest.mark.integration
def test_a_terminal_shows_a_downloads_bar_and_a_builds_output(index, monkeypatch):
    index.pep658 = True
    index.add("alpha", files={"alpha/data": os.urandom(2_000_000)})
    compiler = f"print('cc [bold]a.c\\x1b[2J', flush=True)\n{pause('reached', 'resume')}"
    index.add("native", sdist=True, static_metadata=True, on_build=compiler)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")
    ours, theirs = os.openpty()
    spec, shown = write("requirements.txt", "alpha\nnative\n"), ""
    halfway = contextlib.ExitStack()
    halfway.enter_context(sending_half(monkeypatch, 2_000_000))
    with (
        halfway,
        started("-m", "envkit", "ensure", spec, stderr=theirs) as command,
        open(ours, errors="replace") as screen,
    ):
        os.close(theirs)
        while not (re.search(r"alpha-1.0-py3-none-any.whl .* 1.0/2.0 MB", shown) and "native: cc [bold]a.c" in shown):
            shown += screen.readline()
        halfway.close()
        Path("resume").touch()
        with pytest.raises(OSError, match="Input/output"):  # as a terminal ends
            screen.read()
        assert command.wait() == 0
    assert "\x1b[2J" not in shown
