"""Environment variables: filling in `${NAME}`, and noting which ones shaped a result."""

import os
import re
from urllib.parse import quote

from envkit._model.text import redact, storable_url

_REFERENCE = re.compile(r"\$\{(\w+)\}", re.ASCII)
_BEFORE_CREDENTIAL = re.compile(r"://[^/\s]*$")
_AFTER_CREDENTIAL = re.compile(r"[^/\s]*@")
_STAND_IN = "envkit0variable"
_MOST_REFERENCES = 50


class Variables:
    """`used` maps each variable that was read to its value without secrets, or to None if it was unset."""

    def __init__(self) -> None:
        self.used: dict[str, str | None] = {}

    def get(self, name: str) -> str | None:
        value = os.environ.get(name)
        self.used[name] = None if value is None else redact(value)
        return value

    def expand(self, line: str, *, secrets: bool = True) -> str:
        """Fill in every `${NAME}`, or raise ValueError. Secrets go unnoted, so that rotating one changes nothing."""
        if line.count("${") > _MOST_REFERENCES:
            raise ValueError(f"more than {_MOST_REFERENCES} variables on one line")
        return _REFERENCE.sub(lambda reference: self._value(reference, secrets), line)

    def _value(self, reference: re.Match[str], secrets: bool) -> str:
        name, before, after = reference[1], reference.string[: reference.start()], reference.string[reference.end() :]
        value = os.environ.get(name)
        is_credential = _BEFORE_CREDENTIAL.search(before[-2000:]) and _AFTER_CREDENTIAL.match(after)
        if value is None:
            if not secrets and _STAND_IN not in redact(before + _STAND_IN + after):
                return reference[0]
            raise ValueError(f"the variable {name} is not set")
        if is_credential:
            return quote(value, safe="%:", errors="replace")
        is_secret = storable_url(value) == reference[0] or _STAND_IN not in redact(before + _STAND_IN + after)
        if not is_secret:
            self.get(name)
        return value
