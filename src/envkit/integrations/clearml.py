"""A ClearML task's environment, from the packages and the Python that the task recorded."""

import json
import logging
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import envkit
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.files import MEGABYTE, StrPath, read_text, write_result
from envkit._model.lazy import Unpack
from envkit._model.options import StoreOptions, TaskOptions
from envkit.environments.ensure import ensure_env
from envkit.environments.env import Env
from envkit.integrations._launcher import launcher_script

__all__ = ["agent_settings", "ensure_task_env"]

logger = logging.getLogger(__name__)

TASK_VARIABLE = "CLEARML_CUSTOM_BUILD_TASK_CONFIG_JSON"

_HEADER = re.compile(r"^\ufeff?\s*#\s*Python\s+(\d+\.\d+)(\.\d+)?", re.MULTILINE)
_BINARY = re.compile(r"python(\d+\.\d+)(\.\d+)?(\.exe)?$")
_SHELLS = ("bash", "sh", "zsh")
_SIZE_LIMIT = 50 * MEGABYTE

# The agent takes only a file as the entry point, and builds an environment of its own when it is given anything else.
_ENTRY_WITH_ARGUMENTS = """\
import os, shlex, sys
entry = os.environ["CLEARML_TASK_SCRIPT_ENTRY"].strip()
words = shlex.split(os.path.expandvars(entry) if entry.startswith("-m") else entry)
os.execv(sys.executable, [sys.executable, "-u"] + words)
"""


class _AgentOptions(StoreOptions, total=False):
    python: StrPath | None


class _BuildOptions(TaskOptions, total=False):
    python: StrPath | None
    original: bool
    exact_patch: bool


def ensure_task_env(
    task: Mapping[str, Any],
    *,
    repository: StrPath | None = None,
    original: bool = False,
    exact_patch: bool = False,
    python: StrPath | None = None,
    **options: Unpack[TaskOptions],
) -> Env:
    """Build or reuse the environment of a ClearML task, from the packages and the Python that it recorded.

    Args:
        task: The task's JSON.
        repository: Its checkout. A task that records no packages gets the requirements.txt there.
        original: Prefer the packages as first recorded to an agent's later freeze.
        exact_patch: Take a recorded 3.8.5 to mean that patch, and not any 3.8.
        python: A Python in place of the recorded one.
        **options: `ensure_env`'s.

    Raises:
        EnvkitError: As `ensure_env` does.

    Example:
        >>> env = ensure_task_env(task.export_task(), repository="checkout")
    """
    script = _part(task, "script")
    recorded = _part(script, "requirements")
    current, first = _text(recorded, "pip"), _text(recorded, "org_pip")
    text = (first or current) if original else current
    spec: Path | list[str] = text.removeprefix("\ufeff").splitlines()
    if not any(line.strip() and not line.lstrip().startswith("#") for line in text.removeprefix("\ufeff").splitlines()):
        if _text(recorded, "conda"):
            raise bad_input("the task", "it records only conda packages", "list its pip packages as well")
        folders = [Path(repository, _text(script, "working_dir")), Path(repository)] if repository else []
        spec = next(filter(Path.is_file, (folder / "requirements.txt" for folder in folders)), [])
    minor, patch = _recorded_python(_text(script, "binary"), f"{current}\n{first}")
    return ensure_env(spec, python=python or minor + (patch if exact_patch else "") or None, **options)


def agent_settings(
    prebuilt: StrPath, spec: "StrPath | Sequence[str] | envkit.Lock" = (), **options: Unpack[_AgentOptions]
) -> dict[str, str]:
    """The variables that make an agent run every task in one environment, untouched.

    The agent checks nothing: with a mistyped path it runs the system's Python, and with one variable it installs.

    Args:
        prebuilt: The environment's folder.
        spec: What it must satisfy.
        **options: `ensure_env`'s.

    Raises:
        EnvkitError: `prebuilt-unfit`, if it is damaged or does not satisfy `spec`.

    Example:
        >>> os.environ |= agent_settings("/opt/env", "requirements.txt")
    """
    reasons = [f"{os.fspath(prebuilt)} does not satisfy the spec"]
    try:
        with ensure_env(spec, prebuilt=[prebuilt], build=False, **options) as env:
            if env.origin == "prebuilt":  # not a match in the store, which nothing would lease for the agent
                return {
                    "CLEARML_AGENT_SKIP_PYTHON_ENV_INSTALL": "1",
                    "CLEARML_AGENT_SKIP_PIP_VENV_INSTALL": str(env.python),
                }
    except EnvkitError as error:
        unfit = [finding for finding in error.report.findings if finding.code == "prebuilt-unfit"]
        if not unfit:
            raise
        reasons = unfit[0].evidence
    raise failure("prebuilt-unfit", os.fspath(prebuilt), "\n".join([f"agents cannot use {prebuilt}", *reasons]))


def answer_agent(rebuild: Sequence[str], **options: Unpack[_BuildOptions]) -> None:
    """Do what the agent asks of its custom build script. `rebuild` is the command that does so again."""
    task = _read_task(_variable(TASK_VARIABLE))
    output, repository = _variable("CLEARML_CUSTOM_BUILD_OUTPUT"), Path(_variable("CLEARML_GIT_ROOT")).absolute()
    script = _part(task, "script")
    if Path(_text(script, "binary")).name in _SHELLS:
        logger.warning("This task is a shell script, which the agent starts in an environment of its own making")
        return
    entry = os.environ.setdefault("CLEARML_TASK_SCRIPT_ENTRY", _text(script, "entry_point"))
    working_dir = repository / os.environ.get("CLEARML_TASK_WORKING_DIR", _text(script, "working_dir"))
    if not working_dir.is_dir():
        raise bad_input(working_dir, "the task's working folder is not in its repository")
    plain = os.path.isfile(working_dir / entry)
    if not plain and not _starts_something(entry, working_dir):
        raise bad_input(entry or "the task", f"there is no such entry point in {working_dir}")

    os.chdir(repository)  # where a requirement such as `-e .` starts
    with ensure_task_env(task, repository=repository, **options) as env:
        logger.info("The task runs in %s (%s)", env.path, env.origin)
        folder = Path(os.environ.get("CLEARML_VENV_PATH") or Path(output).parent).absolute() / "envkit"
        binary, entry_point = env.python, working_dir / entry
        if env.origin != "prebuilt" and sys.platform != "win32":
            binary = _write(folder, "python", launcher_script(env, rebuild))
        if not plain:
            entry_point = _write(folder, "entry-point.py", _ENTRY_WITH_ARGUMENTS)
    answer = {"binary": str(binary), "entry_point": str(entry_point), "working_dir": str(working_dir)}
    write_result(output, json.dumps(answer).encode())


def _write(folder: Path, name: str, text: str) -> Path:
    """Each text gets a folder of its own, so that tasks which start side by side do not swap files."""
    from envkit._store.inventory import digest_of

    path = folder / digest_of(text)[:16] / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_result(path, os.fsencode(text))
        path.chmod(0o755)
    except OSError as error:
        raise bad_input(path, f"cannot write it: {error.strerror}") from None
    return path


def _starts_something(entry: str, working_dir: Path) -> bool:
    try:
        words = shlex.split(entry)
    except ValueError:
        return False
    return bool(words) and (words[0] == "-m" or os.path.isfile(working_dir / words[0]))


def _recorded_python(binary: str, requirements: str) -> tuple[str, str]:
    """Such as "3.8" and ".5". The binary, which users edit to choose a Python, outranks the packages' header."""
    named, header = _BINARY.search(binary), _HEADER.search(requirements)
    chosen = named if named and (named[2] or not header or header[1] != named[1]) else header
    return (chosen[1], chosen[2] or "") if chosen else ("", "")


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise bad_input(name, "not set; clearml-agent sets it when it runs its custom build script", "see --help")
    return os.environ[name]


def _read_task(value: str) -> Mapping[str, Any]:
    """The agent passes the JSON itself, where its documentation promises a path."""
    try:
        task = json.loads(value if value.lstrip()[:1] in "{[" else read_text(value, limit=_SIZE_LIMIT))
    except (ValueError, RecursionError) as error:
        raise bad_input(TASK_VARIABLE, f"not a task's JSON: {error}") from None
    if not isinstance(task, dict) or not _part(task, "script"):
        raise bad_input(TASK_VARIABLE, "not a task's JSON: it has no script section")
    return task


def _part(section: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = section.get(key) or {}
    if not isinstance(value, Mapping):
        raise bad_input("the task", f"its `{key}` is not a JSON object")
    return value


def _text(section: Mapping[str, Any], key: str) -> str:
    """Packages are text as the SDK records them, and a list of lines once an agent has run the task."""
    value = section.get(key) or ""
    lines = value if isinstance(value, list) else [value]
    if not all(isinstance(line, str) for line in lines):
        raise bad_input("the task", f"its `{key}` is neither text nor a list of lines")
    return "\n".join(lines)
