"""Running uv with envkit's settings and none of its own."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from envkit._index.order import index_urls
from envkit._model.files import StrPath
from envkit._model.indexes import IndexSettings
from envkit._model.process import run_engine

# These say how uv works, not what it picks. Any other UV_* would be an input that no key covers.
_KEPT_VARIABLES = ("UV_CACHE_DIR", "UV_NO_CACHE", "UV_CONCURRENT_", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS")
_ACTIVE_ENVIRONMENT = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")


@cache
def _uv_binary() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def uv_environment(settings: IndexSettings | None = None) -> dict[str, str]:
    """The variables for uv. Index addresses go here, since any user can read a process's arguments."""
    environ = {
        name: value
        for name, value in os.environ.items()
        if name not in _ACTIVE_ENVIRONMENT and (not name.startswith("UV_") or name.startswith(_KEPT_VARIABLES))
    }
    environ |= {"UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1"}
    environ |= {"NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0"}
    if settings is None:
        return environ
    *extra, main = index_urls(settings) or [""]
    chosen = {
        "UV_DEFAULT_INDEX": main,
        "UV_INDEX": " ".join(extra),
        "UV_FIND_LINKS": ",".join(url.replace(",", "%2C") for url in settings.find_links),
        "UV_INDEX_STRATEGY": "unsafe-first-match",
        "UV_INSECURE_HOST": " ".join(settings.trusted_hosts),
        "UV_HTTP_TIMEOUT": str(max(1, round(settings.timeout))),
        "UV_HTTP_RETRIES": str(settings.retries),
        "UV_OFFLINE": "1" if settings.offline else "",
        "SSL_CERT_DIR" if settings.cert and os.path.isdir(settings.cert) else "SSL_CERT_FILE": settings.cert,
        "SSL_CLIENT_CERT": settings.client_cert,
        "HTTP_PROXY": settings.proxy,
        "HTTPS_PROXY": settings.proxy,
    }
    return environ | {name: value for name, value in chosen.items() if value}


def run_uv(
    arguments: Sequence[StrPath], environ: Mapping[str, str], **options: Any
) -> subprocess.CompletedProcess[str]:
    return run_engine("uv", [_uv_binary(), *arguments], environ, **options)
