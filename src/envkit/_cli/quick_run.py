"""`envkit run` for an environment that is ready, without click and logging, which would add a third to its time.

This only ever starts the command. In every other case it returns, and the whole program does the work and the talking.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from envkit._cli.process import start
from envkit._cli.run_line import RunLine
from envkit._model.errors import EnvkitError
from envkit.environments.ensure import ensure_env

# A test holds these against click. A flag that is in none of them only makes a reuse slower.
SWITCHES = (
    *("fetch_python", "imports", "no_build", "compile_bytecode", "hard_links", "seed_pip", "offline", "no_index"),
    *("all_extras", "all_groups", "no_dev", "no_default_groups", "all_packages", "no_install_project", "no_deps"),
    "only_binary",
)
VALUES = ("python", "base", "verify", "store", "package", "index_url", "exclude_newer")
LISTS = {
    "with": "with_packages",
    "extra": "extras",
    "group": "groups",
    "no_group": "no_groups",
    "shared_store": "shared_stores",
    **{name: name for name in ("smoke", "writable", "inherit", "overrides", "extra_index_url", "find_links")},
}
SHORT = {"-i": "--index-url", "-f": "--find-links"}


def run_if_ready(arguments: Sequence[str]) -> None:
    parsed = None if os.name == "nt" else parse(arguments)  # on Windows, click expands the arguments
    if parsed is None:
        return
    line, options = parsed
    inherit, options["build"] = options.pop("inherit", ()), not options.pop("no_build", False)
    not_ready = contextlib.suppress(ImportError, EnvkitError, OSError, ValueError)
    with not_ready, _in_silence(), ensure_env(line.spec, **options) as env:
        environ = env.environ(inherit=inherit)
        start(line.command(str(env.python) if line.script else "", environ), environ, env.lease_fds)


def parse(arguments: Sequence[str]) -> tuple[RunLine, dict[str, Any]] | None:
    """What click would make of a plain command line, less the defaults; None for any other."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    own, words = iter(arguments[:end]), list[str]()
    options: dict[str, Any] = {}
    for word in own:
        if not word.startswith("-"):
            words.append(word)
            continue
        flag, equals, value = SHORT.get(word, word).partition("=")
        name = flag[2:].replace("-", "_") if flag.startswith("--") and "_" not in flag else ""
        if name in SWITCHES and not equals:
            options[name] = True
        elif (name in VALUES or name in LISTS) and (value := value if equals else next(own, "")):
            options |= {LISTS[name]: (*options.get(LISTS[name], ()), value)} if name in LISTS else {name: value}
        else:
            return None
    try:
        return RunLine.of(words, arguments[end + 1 :] if "--" in arguments else None), options
    except ValueError:
        return None


@contextlib.contextmanager
def _in_silence() -> Iterator[None]:
    """Whatever has work to do or a word to say imports logging before it acts, and so ends this block."""
    logging, handler = sys.modules.get("logging"), signal.getsignal(signal.SIGINT)
    sys.modules["logging"] = None  # type: ignore[assignment]
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        del sys.modules["logging"]
        sys.modules.update({"logging": logging} if logging else {})
