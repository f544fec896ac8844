"""What a terminal shows of the work in hand: the step, a bar for each download, and each build's last line."""

from rich.console import Console, Group
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn
from rich.table import Column
from rich.text import Text

from envkit._model.events import DownloadEvent, Event, OutputEvent, PackageEvent, PhaseEvent
from envkit._model.text import printable

_MOST_DOWNLOADS = 8


class Bars:
    def __init__(self) -> None:
        console = Console(stderr=True)
        name = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=32))
        self._downloads = Progress(name, BarColumn(24), DownloadColumn(), console=console)
        self._files: dict[str, TaskID] = {}
        self._builds: dict[str, str] = {}
        self._step = ""
        self._status = console.status("")
        self._status.start()

    def stop(self) -> None:
        self._status.stop()

    def print(self, line: str) -> None:
        """Leave a line above the bars."""
        self._status.console.print(Text(line), soft_wrap=True)

    def show_step(self, line: str) -> None:
        self._step = line
        self._arrange()

    def show_event(self, event: Event) -> None:
        match event:
            case DownloadEvent(file, done, total):
                if file not in self._files:
                    self._files[file] = self._downloads.add_task(printable(file), total=None)
                self._downloads.update(self._files[file], completed=done, total=total)
                if done == total:
                    self._downloads.remove_task(self._files.pop(file))
                for number, task in enumerate(self._files.values()):
                    self._downloads.update(task, visible=number < _MOST_DOWNLOADS)
            case OutputEvent(name, line) if line.strip():
                self._builds[name] = str(event)
            case PackageEvent(name, _, "built"):
                self._builds.pop(name, None)
            case PhaseEvent():  # what is left has failed
                self._builds.clear()
                while self._files:
                    self._downloads.remove_task(self._files.popitem()[1])
        self._arrange()

    def _arrange(self) -> None:
        builds = (Text(line, style="dim", no_wrap=True, overflow="ellipsis") for line in self._builds.values())
        self._status.update(Group(Text(self._step), *[self._downloads] * bool(self._files), *builds))
