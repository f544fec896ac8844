"""Turning what uv shows while it works into events. Tests hold each pattern here against the real program."""

import re
from collections.abc import Mapping

from envkit._model.events import DownloadEvent, tell, tell_output
from envkit._model.process import Follower

_UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_SIZE = rf"([\d.]+) ({'|'.join(_UNITS)})"
_BAR = re.compile(rf"(\S+) +-{{30}} +{_SIZE}/{_SIZE} +")
_CURSOR = re.compile(r"\x1b\[\d*[A-Za-z]")
_LOGGED = "DEBUG "
_OWN_STEPS = ("Calling `", "Resolving build requirements", "Creating PEP 517", "Installing in ", "Installing extra ")


class Downloads(Follower):
    """uv counts bytes only for a terminal's bars, so it is given a terminal. `files` has the file of each package."""

    terminal = True

    def __init__(self, files: Mapping[str, str]) -> None:
        self.variables = {"UV_NO_PROGRESS": "0", "TERM": "xterm"}
        self._files = files
        self._last: dict[str, DownloadEvent] = {}

    def read(self, line: str) -> str:
        line = _CURSOR.sub("", line)
        for name, done, done_unit, total, total_unit in _BAR.findall(line):
            if name in self._files:
                self._tell(self._files[name], _bytes(done, done_unit), _bytes(total, total_unit))
        return _BAR.sub("", line).rstrip("\r\n") + "\n" if line.endswith("\n") else ""

    def finish(self) -> None:
        """Call this once uv has succeeded: a bar may vanish before it is drawn full."""
        for event in [*self._last.values()]:
            self._tell(event.file, event.total or 0, event.total)

    def _tell(self, file: str, done: int, total: int | None) -> None:
        if (event := DownloadEvent(file, done, total)) != self._last.get(file):
            self._last[file] = event
            tell(event)


def _bytes(number: str, unit: str) -> int:
    return round(float(number) * _UNITS[unit])


class BuildOutput(Follower):
    """What a build backend prints. `uv build` passes it on, while `uv pip install` only logs it."""

    def __init__(self, name: str, *, logged: bool) -> None:
        self._name, self._logged = name, logged
        self.variables = {"RUST_LOG": "uv_build_frontend=debug"} if logged else {}

    def read(self, line: str) -> str:
        text = line.rstrip("\r\n")
        if not self._logged:
            tell_output(self._name, text)
        elif line.startswith(_LOGGED):
            if not (text := text.removeprefix(_LOGGED)).startswith(_OWN_STEPS):
                tell_output(self._name, text)
            return ""
        return f"{text}\n"
