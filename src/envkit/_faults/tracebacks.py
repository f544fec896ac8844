"""Exceptions and their frames, as Python, IPython and pytest print them, under whatever prefix a logger added."""

import re
from typing import NamedTuple

_WINDOW, _MOST_CHAINS, _LONGEST_LINE, _MESSAGE_LINES = 400_000, 10, 2000, 40
_SIGNS = (
    "Traceback (most recent call",
    "Error: ",
    "Exception: ",
    "Fatal Python error",
    "Timeout (",
    "NotFound: ",
    "Conflict: ",
)

_FRAMES = [
    re.compile(r"""File ["“]([^"”]{1,500})["”], line \d+(?:,? in (\S+))?"""),
    re.compile(r"^File (\S.{0,500}?\.pyx?):\d+(?:, in ([\w.<>]+))?"),  # IPython 8
    re.compile(r"^(?:│ )?(\S.{0,500}?\.pyx?)(?::\d+:?)? in ([\w<>]+)"),  # older IPython, pytest and rich
    re.compile(r"^(Cell In ?\[|<ipython-input-)()"),
]
_EXCEPTION = re.compile(
    r"(?:^|[\s\]|>])((?:[a-z_]\w{0,60}\.){0,8}"
    r"(?:(?:[A-Z]\w{0,60})?(?:Error|Exception)|[A-Z]\w{0,60}(?:NotFound|Conflict|Configured|NotReady|Exit)))"
    r"(?::\s?(.*)|\s*$)"
)
_ANY_EXCEPTION = re.compile(r"((?:[a-z_]\w{0,60}\.){0,8}[A-Za-z_]\w{0,60})(?::\s?(.*)|$)")
_MARKED_SOURCE = re.compile(r"^(?:-+>|│ ❱) +\d+ (.*)")
_NUMBERED_SOURCE = re.compile(r"^[\s│]+\d+ ")
_LINKS = ("During handling of the above exception", "The above exception was the direct cause", "Original error was")


class Frame(NamedTuple):
    path: str
    function: str
    source: str = ""


class Raised(NamedTuple):
    """One exception. Its innermost frame is the last, and `message` runs on into the lines that follow it."""

    type: str
    message: str
    frames: tuple[Frame, ...] = ()

    @property
    def headline(self) -> str:
        first = self.message.strip().partition("\n")[0][:400]
        return ": ".join(filter(None, [self.type, first]))

    @property
    def deliberate(self) -> bool:
        """Whether a `raise` statement made it, so that an exception before it is what really went wrong."""
        return not self.frames or not self.frames[-1].source or self.frames[-1].source.startswith("raise")


def read_chains(text: str) -> list[list[Raised]]:
    """The last few failures in a text. Each is an exception after those that led to it."""
    end = max(map(text.rfind, _SIGNS))
    if end < 0:
        return []
    chains: list[list[Raised]] = []
    frames: list[Frame] = []
    linked, reading, fatal = False, False, False  # `reading`: lines belong to the last exception's message
    for line in _unfolded(text[max(0, end - _WINDOW) : end + _WINDOW]).split("\n"):
        line = line[:_LONGEST_LINE].rstrip()
        if frame := _frame(line):
            if fatal:  # faulthandler lists the innermost frame first
                chains[-1][-1] = chains[-1][-1]._replace(frames=(frame, *chains[-1][-1].frames[:200]))
            else:
                frames.append(frame)
            reading = False
        elif crash := re.search(r"(?:Fatal Python error|Windows fatal exception): (.*)|^Timeout \(\d", line):
            chains.append([Raised("Fatal Python error", crash[1] or "")])
            frames, reading, fatal = [], False, True
        elif "Traceback (most recent call" in line or "Traceback (innermost" in line:
            frames, reading, fatal = [], False, False
        elif fatal and re.search(r"hread 0x\w+", line):
            if "Current thread" in line or not chains[-1][-1].message:  # of a hang, the main thread, which is last
                chains[-1][-1] = chains[-1][-1]._replace(frames=())
            elif chains[-1][-1].frames:
                fatal = False
        elif any(link in line for link in _LINKS[:2]):
            linked, reading = bool(chains), False
        elif (raised := _exception(line, frames)) and not (reading and chains[-1][-1].frames):
            if not linked:
                chains.append([])
            chains[-1].append(Raised(raised[1].rpartition(".")[2], raised[2] or "", tuple(frames)))
            frames, linked, reading, fatal = [], False, True, False
        elif reading:
            last = chains[-1][-1]
            chains[-1][-1] = last._replace(message=f"{last.message}\n{line}")
            reading = last.message.count("\n") < _MESSAGE_LINES
        elif frames and (marked := _MARKED_SOURCE.match(line)):
            frames[-1] = frames[-1]._replace(source=marked[1].strip(" │"))
        elif frames and not frames[-1].source and not _NUMBERED_SOURCE.match(line):
            frames[-1] = frames[-1]._replace(source=line.rpartition("    ")[2].strip())
    return chains[-_MOST_CHAINS:]


def _unfolded(text: str) -> str:
    """Put back on one line each frame that rich folded to fit its box."""

    def joined(match: re.Match[str]) -> str:
        place = re.sub(r"[\s│]", "", match[1])
        return f"│ {place} in {match[2]}"

    return re.sub(
        r"(?m)^│ ((?:/|\w:\\)(?:[^\s│]{1,300} {1,300}│\n│ ){0,5}[^\s│]{1,300})[\s│]+in[\s│]+([\w<>]+)", joined, text
    )


def _frame(line: str) -> Frame | None:
    if "File " not in line and " in " not in line and not line.startswith("Cell In"):
        return None
    match = next(filter(None, (pattern.search(line) for pattern in _FRAMES)), None)
    return match and Frame(match[1].replace("\\", "/"), match[2] or "")


def _exception(line: str, frames: list[Frame]) -> re.Match[str] | None:
    match = _EXCEPTION.search(line) if re.search("Error|Ex|Not|Conf", line) else None
    if match and re.search(r"(?:raise|except|import|class|def)\b.{0,80}$|^\W*\d+ {2}", line[: match.start(1)]):
        return None  # source code
    if match and (frames or (match[2] is not None and match[1] != "Error")):
        return match
    return _ANY_EXCEPTION.fullmatch(line) if frames and frames[-1].source and ": " in line else None
