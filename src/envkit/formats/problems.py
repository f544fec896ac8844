"""Bad lines, gathered so that one run reports them all."""

import re

from envkit._model.errors import EnvkitError, bad_input
from envkit._model.report import Finding, Report
from envkit._model.text import redact

_MOST_REPORTED = 100
_LONGEST_QUOTE = 200
_CREDENTIALS = re.compile(r"(?<![^\s/=])(?!\w+(?:\+\w+)?://)[^/\s]*:\S*@")

# What a line that is no requirement usually turns out to be.
_FIXES = {
    r"[!%]?(python3? -m |uv )?(pip3?|conda) install\b": "leave out the command, and write one requirement a line",
    r"[\w.-]+ ?= ?\d[^=]*$": "write == in place of =",
    r"[\w.-]+=[^=]+=[^=]+$": "this is conda's form; write name==version",
    r"[\w.-]+ +\d\S*$|Package +Version": "this looks like `pip list`; write name==version, as `pip freeze` does",
    r"[\w.-]+ ?(==)? ?[\^~] ?\d": "write a range such as >=1.2,<2",
    r"(<{7}|={7}|>{7})": "finish the merge: this is one of git's conflict markers",
    r".*[^\x00-\x7f]": "retype the characters that are not ASCII, and save the file as UTF-8",
    r"\w[\w.\[\]<>=!~+*-]*,? +[A-Za-z]": "write one requirement a line",
}


class Problems:
    def __init__(self) -> None:
        self._findings: list[Finding] = []

    def add(self, origin: str, line: str, cause: object) -> None:
        line = _CREDENTIALS.sub("****@", redact(line)[: 10 * _LONGEST_QUOTE])[:_LONGEST_QUOTE]
        fixes = [fix for pattern, fix in _FIXES.items() if re.match(pattern, line)]
        self.include(bad_input(origin, f"cannot read `{line}`: {str(cause)[: 5 * _LONGEST_QUOTE]}", *fixes[:1]))

    def include(self, error: EnvkitError) -> None:
        self._findings += error.report.findings
        if len(self._findings) >= _MOST_REPORTED:
            Report(self._findings, f"Stopped after {_MOST_REPORTED} bad lines.").raise_for_errors()

    def raise_any(self) -> None:
        Report(self._findings).raise_for_errors()
