"""The ways to a worker, and the command line that runs a program at the end of each."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.secrets import redact

Value = TypeVar("Value")
Prefix = str | Sequence[str]

# ssh puts the name into the shell command of a ProxyCommand, so it may hold nothing that a shell reads.
_HOST = re.compile(r"(ssh://)?(\w[\w.@+-]*@)?(\w[\w.:%+-]*|::[\w.:%]*|\[[\w.:%]+\](:\d+)?)")


class Route(NamedTuple):
    """The words that go before a command. A route to one known `host` bears its name; a launcher may reach many.

    `flags` name the route on envkit's command line.
    """

    name: str
    words: tuple[str, ...] = ()
    host: bool = False
    flags: tuple[str, ...] = ()

    def command(self, *words: str) -> list[str]:
        """The command line that runs `words` on the worker, each as one word."""
        if self.host and self.words:
            return [*self.words, " ".join(map(_quoted, words))]
        has_shell = "ssh" in map(os.path.basename, self.words)
        return [*self.words, *(map(_quoted, words) if has_shell else words)]


HERE = Route("this machine", host=True)


def ssh_routes(hosts: Iterable[str], config: StrPath | None = None) -> list[Route]:
    """One route for each host, through the user's ssh client. `config` is a file for `ssh -F`."""
    names = list(dict.fromkeys([hosts] if isinstance(hosts, str) else hosts))
    for host in names:
        if not _HOST.fullmatch(host):
            raise bad_input(repr(host), "not a host name", "write HOST, USER@HOST, ssh://HOST:PORT or an ssh alias")
    client = ["ssh", *(["-F", os.fspath(config)] if config else []), "-T", "-o", "BatchMode=yes", "--"]
    flags = [f"--ssh-config {shlex.quote(os.fspath(config))}"] if config else []
    return [Route(host, (*client, host), True, (*flags, f"--ssh {shlex.quote(host)}")) for host in names]


def via_routes(prefixes: Iterable[Prefix]) -> list[Route]:
    """One route for each launcher, such as "srun -N4". Text is split as a shell would split it."""
    launchers = map(_words, [prefixes] if isinstance(prefixes, str) else prefixes)
    return [
        Route(_label(" ".join(words)), tuple(words), flags=(f"--via {shlex.quote(_label(shlex.join(words)))}",))
        for words in launchers
    ]


def routes_to(ssh: Iterable[str], via: Iterable[Prefix], ssh_config: StrPath | None = None) -> list[Route]:
    return [*ssh_routes(ssh, ssh_config), *via_routes(via)]


def worker_python(python: StrPath | None) -> str:
    """The interpreter to start on a worker. No launcher may take it for an option or a variable."""
    path = "python3" if python is None else os.fspath(python)
    if not path or path.startswith("-") or not path.isprintable() or "=" in path.partition("/")[0]:
        raise bad_input(repr(path), "not the path of an interpreter", "write it like /opt/env/bin/python")
    return path


def unique_names(workers: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    """Number the repeats of a name, so that no worker takes the place of another."""
    named: dict[str, Value] = {}
    counts: dict[str, int] = {}
    for name, value in workers:
        unique = name
        while unique in named:
            counts[name] = counts.get(name, 1) + 1
            unique = f"{name}#{counts[name]}"
        named[unique] = value
    return named


def _quoted(path: str) -> str:
    """For the remote shell, which is left only the home folder to fill in."""
    return "~/" + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)


def _words(prefix: Prefix) -> list[str]:
    try:
        words = shlex.split(prefix, posix=True) if isinstance(prefix, str) else [*map(os.fspath, prefix)]
    except ValueError as error:
        raise bad_input("--via", f"cannot split the command: {str(error).lower()}") from None
    if not words:
        raise bad_input("--via", "the command is empty", "write it like 'srun -N4' or 'docker exec -i NAME'")
    return words


def _label(command: str) -> str:
    """The command as a worker's name, without the values that it sets, since one may be a secret."""
    text = redact(command)
    return re.sub(
        r"(?i)(\S*(?:token|passw|secret|key|credential|auth)[\w-]*=|--(?:token|password) )\S+", r"\1****", text
    )
