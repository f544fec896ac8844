"""The name that `diagnosis.logs.verdict` imports."""

from typing import Any

from envkit.formats import reading


def site_spec(fetch: object = None, **options: Any) -> Any:
    return reading.site_spec(**options)
