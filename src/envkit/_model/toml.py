"""Reading TOML on every supported Python."""

import re
import sys
from typing import Any

from envkit._model.errors import bad_input

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MOST_KEY_PARTS = 100  # tomllib's memory grows with the square of this: 40,000 parts take 2 GB
_LONG_KEY = rf"""(?:^|[\[{{,])[ \t]*(?:(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')[ \t]*\.[ \t]*){{{MOST_KEY_PARTS}}}"""


def parse_toml(text: str, source: object) -> dict[str, Any]:
    """Read a TOML document, or raise an input error that names `source`."""
    if any(line.count(".") >= MOST_KEY_PARTS and re.search(_LONG_KEY, line) for line in text.split("\n")):
        raise bad_input(source, f"a dotted key has more than the limit of {MOST_KEY_PARTS} parts")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise bad_input(source, f"not valid TOML: {error}") from None
