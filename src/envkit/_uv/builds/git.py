"""Getting one commit of a git repository, with its login in no process's arguments and in no file."""

import re
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envkit._model.errors import failure
from envkit._model.indexes import IndexSettings
from envkit._model.process import run_engine
from envkit._model.secrets import redact, storable_url, usable_url
from envkit._model.urls import without_login
from envkit._uv.command import uv_environment
from envkit._uv.messages import raise_if_disk_full

# Git hands its address to `git-remote-http` as an argument, even one that `insteadOf` rewrote. So a helper logs in.
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$ENVKIT_GIT_USER" "$ENVKIT_GIT_PASSWORD"; }; f'
# A git hook that calls envkit has these set for its own repository.
OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


class Repository:
    """The repository at `url`, with the login in that address or in the spec's own address for it."""

    def __init__(self, url: str, settings: IndexSettings) -> None:
        self._settings = settings
        self._url = usable_url(url)
        self._environ = {key: value for key, value in uv_environment(settings).items() if key not in OTHER_REPOSITORY}
        if self._url.startswith("http"):
            self._log_in([self._url, *(given.removeprefix("git+") for given in settings.urls_with_credentials())])

    def commit_of(self, revision: str | None) -> str | None:
        """The commit that a branch, a tag or a whole hash names; None for what only a clone can tell."""
        name = revision or "HEAD"
        if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", name):
            return name
        listed = self._ask("ls-remote", "--", self._url, name, f"{name}^{{}}")
        commits = {ref: commit for commit, ref in map(str.split, listed.splitlines())}
        refs = (f"refs/heads/{name}", f"refs/tags/{name}^{{}}", f"refs/tags/{name}", f"{name}^{{}}", name)
        return next((commits[ref] for ref in refs if ref in commits), None)

    def check_out(self, folder: Path, commit: str, revision: str | None) -> str:
        """Fill `folder` with a commit and its submodules, and return its whole hash. `revision` is where to find it."""
        # History and tags come too, since many projects take their version from them.
        self._ask("clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", self._url, str(folder))
        find = ("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
        for ref in dict.fromkeys([commit, revision or commit]):  # a clone has no pull requests, for example
            if self._run(*find, cwd=folder).returncode:
                self._run("fetch", "--quiet", "--", "origin", ref, cwd=folder)
        found = self._run(*find, cwd=folder).stdout.strip()
        if not found:
            raise failure("no-such-version", self._url, f"{self._url} has no branch, tag or commit {commit}")
        self._ask("checkout", "--quiet", "--detach", found, cwd=folder)
        if (folder / ".gitmodules").exists():
            self._ask("submodule", "update", "--quiet", "--init", "--recursive", cwd=folder)
        return found

    def _log_in(self, addresses: list[str]) -> None:
        self._url = without_login(self._url)
        place = storable_url(self._url)
        logins = (urlsplit(url) for url in addresses if storable_url(url).startswith(place) and urlsplit(url).username)
        if login := next(logins, None):
            first = int(self._environ.get("GIT_CONFIG_COUNT") or 0)
            key = f"credential.{login.scheme}://{urlsplit(self._url).netloc}.helper"
            for number, value in enumerate(("", _HELPER), first):  # the empty one keeps it from the user's own helpers
                self._environ |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            self._environ["GIT_CONFIG_COUNT"] = str(first + 2)
            self._environ["ENVKIT_GIT_USER"] = unquote(login.username or "")
            self._environ["ENVKIT_GIT_PASSWORD"] = unquote(login.password or "")

    def _ask(self, *arguments: str, cwd: Path | None = None) -> str:
        result = self._run(*arguments, cwd=cwd)
        if result.returncode:
            raise_if_disk_full(result.stderr, redact(self._url))
            raise failure("undetermined", self._url, f"git could not fetch {self._url}\n{result.stderr.strip()}")
        return result.stdout

    def _run(self, *arguments: str, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        if self._settings.offline and not self._url.startswith("file:"):
            message = f"{self._url} is not cached, and envkit is offline"
            raise failure("offline", self._url, message, "run once without --offline")
        try:
            return run_engine("git", ["git", *arguments], self._environ, cwd=cwd)
        except FileNotFoundError:
            message = f"fetching {self._url} needs git, which is not on PATH"
            raise failure("command-not-found", "git", message, "install git, or use a bundle") from None
