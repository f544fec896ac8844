"""Running uv with envkit's settings and none of its own."""

import contextlib
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from functools import cache

from envkit._model import caller
from envkit._model.files import StrPath
from envkit._model.folders import cache_folder, home_folder
from envkit._model.indexes import IndexSettings
from envkit._model.process import Follower, run_engine
from envkit._model.secrets import usable_url
from envkit._model.urls import local_path
from envkit._store.store import MAX_SIZE

# These say how uv works, not what it picks. Any other UV_* would be an input that no key covers.
_KEPT_VARIABLES = ("UV_NO_CACHE", "UV_CONCURRENT_", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS")
_NAMED_LOGIN = r"UV_INDEX_\w+_(USERNAME|PASSWORD)"
_ACTIVE_ENVIRONMENT = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")
# Debian and Alpine, Red Hat, SUSE.
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")

# `find_uv_bin` reads these. Before Python 3.12, a second thread can see them half filled in; an import has one thread.
sysconfig.get_config_vars()


@cache
def _uv_binary() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def uv_cache() -> str:
    """The folder that `UV_CACHE_DIR` names, or else uv's usual one.

    It is one of envkit's if that cannot be written, and under a budget, since envkit cannot keep uv's own small.
    """
    if chosen := caller.environ().get("UV_CACHE_DIR"):
        return caller.abspath(chosen)
    if not caller.environ().get(MAX_SIZE) and os.path.isabs(usual := _usual_cache()):
        with contextlib.suppress(OSError):
            os.makedirs(usual, exist_ok=True)
            if os.access(usual, os.W_OK):
                return usual
    return cache_folder("uv")


def spare_uv_cache() -> str | None:
    """uv's usual cache, where a budget keeps envkit from adding to it. What it holds already need not be fetched."""
    usual, environ = _usual_cache(), caller.environ()
    spare = environ.get(MAX_SIZE) and not environ.get("UV_CACHE_DIR") and os.path.isabs(usual)
    return usual if spare and os.access(usual, os.W_OK) else None


def _usual_cache() -> str:
    if sys.platform == "win32":
        return os.path.join(caller.environ().get("LOCALAPPDATA", ""), "uv", "cache")
    caches = caller.environ().get("XDG_CACHE_HOME", "")
    return os.path.join(caches if os.path.isabs(caches) else os.path.join(home_folder() or "", ".cache"), "uv")


def uv_environment(settings: IndexSettings | None = None) -> dict[str, str]:
    """The variables for uv. Index addresses go here, since any user can read a process's arguments."""
    environ = {
        name: value
        for name, value in caller.environ().items()
        if name not in _ACTIVE_ENVIRONMENT and (not name.startswith("UV_") or name.startswith(_KEPT_VARIABLES))
    }
    environ |= {"UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1"}
    environ |= {"NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0", "UV_CACHE_DIR": uv_cache()}
    if settings is None:
        return environ
    sources = settings.sources()
    *extra, main = [usable_url(index.url) for index in sources if not index.flat] or [""]
    # pip passes over a find-links folder that is not there, where uv stops.
    flat = (usable_url(index.url) for index in sources if index.flat)
    links = [url for url in flat if (path := local_path(url)) is None or os.path.exists(path)]
    # A private build dependency must not give way to a namesake either. uv's strict mode stops at any 403, though.
    strict = any(index.final for index in sources) and not any(index.absent_statuses for index in sources)
    chosen = {
        "UV_DEFAULT_INDEX": main,
        "UV_INDEX": " ".join(extra),
        "UV_FIND_LINKS": ",".join(url.replace(",", "%2C") for url in links),
        "UV_EXCLUDE_NEWER": settings.exclude_newer and settings.exclude_newer.isoformat(),
        "UV_INDEX_STRATEGY": "first-index" if strict else "unsafe-first-match",
        "UV_INSECURE_HOST": " ".join(settings.trusted_hosts),
        "UV_HTTP_TIMEOUT": str(max(1, round(settings.timeout))),
        "UV_HTTP_RETRIES": str(settings.retries),
        "UV_OFFLINE": "1" if settings.offline else "",
        "SSL_CERT_DIR" if settings.cert and os.path.isdir(settings.cert) else "SSL_CERT_FILE": settings.cert,
        "UV_SYSTEM_CERTS": "1" if not settings.cert and _has_system_certificates() else "",
        "UV_KEYRING_PROVIDER": settings.keyring_provider != "disabled" and caller.which("keyring") and "subprocess",
        "SSL_CLIENT_CERT": settings.client_cert,
        "HTTP_PROXY": settings.proxy,
        "HTTPS_PROXY": settings.proxy,
    }
    # For the indexes that a project's own [tool.uv] names for its build.
    logins = {name: value for name, value in caller.environ().items() if re.fullmatch(_NAMED_LOGIN, name)}
    return environ | logins | {name: value for name, value in chosen.items() if value}


def _has_system_certificates() -> bool:
    """A company's own authority is among these. Left alone, uv trusts only those that it was built with."""
    if sys.platform in ("win32", "darwin"):
        return True
    return any(map(os.path.isfile, _SYSTEM_BUNDLES))


def run_uv(
    arguments: Sequence[StrPath],
    environ: Mapping[str, str],
    *,
    stdin: str = "",
    cwd: StrPath | None = None,
    pass_fds: Sequence[int] = (),
    follower: Follower | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run uv to its end, as `run_engine` runs any engine."""
    command = [_uv_binary(), *arguments]
    return run_engine("uv", command, environ, stdin=stdin, cwd=cwd, pass_fds=pass_fds, follower=follower)
