"""Secrets in addresses: the forms in which an address is stored, compared, used and shown.

An address keeps `${NAME}` where a variable gives a secret part of its path or query, from the line that was read to
the request that is made. So nothing has to guess afterwards which part was the secret.

    storable_url   for a lock or a store: no login, `${NAME}` kept, a secret that was typed into the query masked
    url_identity   for a digest: no login, all else exact, so that only a new login leaves a key standing
    usable_url     for a request or another program: `${NAME}` filled in
    redact         for a person: hides all that could be a secret, and must never feed one of the others
"""

import re

from envkit._model import caller

MASK = "****"

# Left for `re` to compile on first use: a reuse seldom needs them, and counts every millisecond.
VARIABLE = r"\$\{(\w+)\}"
_URL = r"(?<![\w+.-])[A-Za-z][\w+.-]{0,30}://[^\s`\"<>]+"
_USERINFO = r"^([^:/]+://)([^/?#]*)@"
_PARAMETER = r"(?<=[?&])([\w.-]+)=([^&#]*)"
_CREDENTIAL = "(?i)token|passw|secret|credential|signature|auth(?!or(?!i))|(api|access).?key|(^|_)(sig|jwt|pat)$"
_KEY = "(?i)key(?!board|ring)"  # as often a cache's key or an object's as a secret one
_PUBLIC = "(?i)commit|sha|md5|hash|rev|ref|version|tag|build|branch"
_RANDOM = r"(?=[A-Za-z]{0,99}\d)[A-Za-z0-9]{16}"

# The addresses that `usable_url` has filled in, each up to its last variable. Other programs repeat them in messages.
_revealed: set[str] = set()


def is_secret_variable(name: str, value: str) -> bool:
    """Whether a variable in a URL's path may hold a secret, going by its name or by a random-looking value."""
    return bool(re.search(_CREDENTIAL, name) or re.search(_KEY, name)) or _looks_random(name, value)


def _looks_random(name: str, value: str) -> bool:
    return bool(re.search(_RANDOM, value)) and not re.search(_PUBLIC, name)


def _is_secret_parameter(name: str, value: str) -> bool:
    if not value or re.search(VARIABLE, value):
        return False
    return bool(re.search(_CREDENTIAL, name) or (re.search(_KEY, name) and _looks_random(name, value)))


def storable_url(url: str) -> str:
    """Return `url` with no user or password, and with `MASK` for a secret that stands in its query."""
    address, mark, query = _without_login(url).partition("?")
    if not query:
        return address + mark
    return address + re.sub(_PARAMETER, _masked, mark + query)


def _masked(parameter: re.Match[str]) -> str:
    return f"{parameter[1]}={MASK}" if _is_secret_parameter(*parameter.groups()) else parameter[0]


def as_first_stored(url: str) -> str:
    """Return `url` as envkit 0.1 put it into an entry's key: a secret parameter kept only a secret-sounding name."""

    def masked(parameter: re.Match[str]) -> str:
        variable = re.fullmatch(VARIABLE, parameter[2])
        lost = variable and not is_secret_variable(variable[1], "") and is_secret_variable(parameter[1], "")
        return f"{parameter[1]}={MASK}" if lost else parameter[0]

    return re.sub(_PARAMETER, masked, storable_url(url)) if "?" in url else storable_url(url)


def storable_link(url: str) -> str:
    """Return an index's link as it is stored. Of a signed one's query, which changes every time, nothing is kept."""
    address, mark, query = url.partition("?")
    for name, value in re.findall(_PARAMETER, mark + query) if query else ():
        if _is_secret_parameter(name, value) or _looks_random(name, value):
            return f"{storable_url(address)}?signature={MASK}"
    return storable_url(url)


def is_masked(url: str) -> bool:
    """Whether a secret was left out of `url`, so that it cannot be fetched as it is."""
    return f"={MASK}" in url


def holds_secret(url: str) -> bool:
    """Whether `usable_url(url)` must be kept from a program that would store it."""
    return "${" in url or is_masked(url) or storable_link(url) != url


def url_identity(url: str) -> str:
    """Return what `url` names, without its login. It may hold a secret: store only a digest of it."""
    return _without_login(_filled(url))


def without_logins(text: str) -> str:
    """Return `text` with no user or password in any URL. It may hold other secrets: store only a digest of it."""
    return re.sub(_URL, lambda match: _without_login(match[0]), text) if "://" in text and "@" in text else text


def _without_login(url: str) -> str:
    if "@" not in url or not (match := re.match(_USERINFO, url)):
        return url
    scheme, userinfo = match.groups()
    account = userinfo.partition(":")[0] + "@" if "ssh" in scheme else ""  # git@host names no person
    return scheme + account + url[match.end() :]


def usable_url(url: str) -> str:
    """Return `url` with each `${NAME}` filled in. One that is not set stays."""
    if "${" not in url:
        return url
    _revealed.add(_without_login(url[: url.rfind("}") + 1]).removeprefix("git+"))
    return _filled(url)


def _filled(url: str) -> str:
    return re.sub(VARIABLE, lambda reference: caller.environ().get(reference[1], reference[0]), url)


def as_written(url: str, written: str) -> str:
    """Return `url`, which the server at `written` gave, with `${NAME}` where it repeats a variable of that address."""
    written = _without_login(written)
    references = list(re.finditer(VARIABLE, written))
    for reference in reversed(references):
        start = written[: reference.end()]
        filled = _filled(start)
        if url.startswith(filled) and not url[len(filled) :][:1].isalnum():
            url = start + url[len(filled) :]
            break
    for reference in references:
        if len(value := _filled(reference[0])) >= 8:  # a shorter one could stand there by chance
            url = _replace_part(url, value, reference[0])
    return url


def with_braces(text: str) -> str:
    """conda and pipenv take `$NAME` as well as `${NAME}`."""
    return re.sub(r"\$(\w+)", r"${\1}", text)


def with_variable_names(url: str) -> str:
    """Return `url` with `${NAME}` where a shell has put in a token before envkit could see it.

    That takes a whole folder of the path or a whole value of the query, which equals a long value of a variable that
    is named as a credential. No word, key of a cache or commit is taken for one.
    """
    for name in sorted(filter(re.compile(_CREDENTIAL).search, caller.environ())):
        value = caller.environ()[name]
        if len(value) >= (12 if re.search(r"\d", value) else 16):
            url = _replace_part(url, value, f"${{{name}}}")
    return url


def _replace_part(url: str, value: str, reference: str) -> str:
    if value not in url:
        return url
    return re.sub(rf"(?<=[/=])(?<!://){re.escape(value)}(?=[/?&#']|$)", lambda _: reference, url)


def redact(text: str) -> str:
    """Return `text` for a person to read, with the secrets taken out of every URL in it."""
    return re.sub(_URL, lambda match: _shown(match[0]), text) if "://" in text else text


def _shown(url: str) -> str:
    url = re.sub(r"^([^:/]+://)([^/]*[?#][^/]*)@", r"\1", url)  # a password that was typed with no escapes
    for written in _revealed.copy():
        url = as_written(_without_login(url), written)
    return re.sub(_PARAMETER, _masked_if_doubtful, storable_url(with_variable_names(url)))


def _masked_if_doubtful(parameter: re.Match[str]) -> str:
    name, value = parameter.groups()
    doubtful = is_secret_variable(name, value) and not re.search(_PUBLIC, name) and "${" not in value
    return f"{name}={MASK}" if doubtful else parameter[0]
