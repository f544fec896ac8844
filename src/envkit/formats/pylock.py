"""A pylock.toml from any tool."""

from collections.abc import Mapping
from typing import Any

from packaging.pylock import Pylock, PylockUnsupportedVersionError, PylockValidationError

from envkit._model.errors import bad_input


def parse_pylock(data: Mapping[str, Any], source: object) -> Pylock:
    try:
        return Pylock.from_dict(data)
    except PylockUnsupportedVersionError:
        problem = f"its lock-version is {data['lock-version']}, and this envkit reads version 1"
        raise bad_input(source, problem, "upgrade envkit") from None
    except PylockValidationError as error:
        raise bad_input(
            source, f"not a valid lock: {error}", "restore it from version control, or lock again"
        ) from None
