"""Environment variables: filling in `${NAME}`, and noting which ones shaped a result."""

import re
from typing import Literal
from urllib.parse import quote

from envkit._model import caller
from envkit._model.releases import SOURCE_ARCHIVES
from envkit._model.secrets import MASK, is_secret_variable, redact, without_logins

_REFERENCE = re.compile(r"\$\{(\w+)\}", re.ASCII)
_URL_SO_FAR = re.compile(r"(?<![\w+.-])(?!(?:git\+)?file:)(?P<scheme>[A-Za-z][\w+.-]{0,30})://(?P<rest>\S*)$")
_REST_OF_LOGIN = re.compile(r"[^/\s]*@")
_REST_OF_NAME = re.compile(r"[^?#\s]*")
_MOST_REFERENCES = 50


class Variables:
    """`used` maps each variable that was read to its value without secrets, or to None if it was unset."""

    def __init__(self) -> None:
        self.used: dict[str, str | None] = {}

    def get(self, name: str) -> str | None:
        value = caller.environ().get(name)
        self.used[name] = None if value is None else redact(value)
        return value

    def note_secrets(self, url: str) -> None:
        """Note the variables that an address still names, but for its login: a new login changes nothing."""
        for name in _REFERENCE.findall(without_logins(url)):
            self.used[name] = MASK if name in caller.environ() else None

    def expand(self, line: str, *, secrets: bool = True) -> str:
        """Fill in every `${NAME}` but a secret in a URL's path or query, which stays until the URL is fetched.

        Raises ValueError for a variable that is not set. Without `secrets`, those that hold one need not be.
        """
        if line.count("${") > _MOST_REFERENCES:
            raise ValueError(f"more than {_MOST_REFERENCES} variables on one line")
        done, position = "", 0
        for reference in _REFERENCE.finditer(line):
            done, position = done + line[position : reference.start()], reference.end()
            name, value = reference[1], caller.environ().get(reference[1])
            role = _role(name, value or "", done[-4000:], line[position:])
            if value is None and (secrets or role == "plain"):
                raise ValueError(f"the variable {name} is not set")
            if value is None or role == "secret":
                self.note_secrets(reference[0] if role == "secret" else "")
                done += reference[0]
            else:
                done += quote(value, safe="%:", errors="replace") if role == "login" else self.get(name) or ""
        return done + line[position:]


def _role(name: str, value: str, before: str, after: str) -> Literal["login", "secret", "plain"]:
    """What a variable gives, going by the text around it."""
    url = _URL_SO_FAR.search(before)
    if url is None or "#" in url["rest"]:
        return "plain"
    if "?" in url["rest"]:
        return "secret"
    _, slash, path = url["rest"].partition("/")
    if not slash:
        return "login" if _REST_OF_LOGIN.match(after) else "plain"
    rest = "".join(_REST_OF_NAME.findall(after)[:1])
    # What tells the package or its revision has to be read now, and is no secret.
    is_revision = url["scheme"].startswith("git+") and "@" in path + value
    names_file = "/" not in rest and ((value + rest).endswith(".whl") or value.endswith(SOURCE_ARCHIVES))
    is_plain = is_revision or names_file or "?" in value or "#" in value or not is_secret_variable(name, value)
    return "plain" if is_plain else "secret"
