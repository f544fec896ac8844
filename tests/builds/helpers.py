import os
import re
import shutil
import subprocess
import tarfile
import textwrap
from pathlib import Path

from tests.environments.helpers import output
from tests.support.packages import make_project


def buildable(folder, name="alpha", *, needs=(), in_hook="", code=None, value=None, **options):
    """A project that notes each of its builds for `builds`, and then runs `in_hook`.

    `code` and `value` are expressions that the build works out: its module's text, or the `value` in that module.
    """
    project = make_project(folder, name, **options)
    pyproject, backend = project / "pyproject.toml", project / "backend.py"
    pyproject.write_text(pyproject.read_text().replace("requires = []", f"requires = {list(needs)!r}"))
    note = f"open({str(Path('builds').resolve())!r}, 'a').write({name!r} + '\\n')\n"
    hook = "metadata_directory=None):\n"
    text = backend.read_text().replace(hook, hook + textwrap.indent(f"{note}{in_hook}\n", "    "))
    if code := code or (value and f"'value = %r' % ({value},)"):
        text = re.sub(r"\(HERE / \"src\" / .*\)\.read_text\(\)", lambda _: code, text)
    backend.write_text(f"import os\n{text}")
    return project


def publish(index, name="alpha", **options):
    """Put a `buildable` project on the index as a source archive, with no metadata that can be trusted."""
    archive = index.folder / f"{name.replace('-', '_')}-1.0.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(buildable(Path("sources", name), name, **options), f"{name}-1.0")
    return index.publish(name, archive, **{"upload-time": "2020-01-01T00:00:00Z"})


def builds():
    """The name of each project that was built, in order."""
    return Path("builds").read_text().split() if Path("builds").exists() else []


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
    return subprocess.check_output(command, text=True).strip()


def commit(folder):
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "A change")
    return git(folder, "rev-parse", "HEAD")


def value(env, module="alpha"):
    return output(env, f"import {module}; print({module}.value)")


def drop_environments():
    """As `prune(all=True)`, but the built wheels stay."""
    shutil.rmtree(Path(os.environ["ENVKIT_STORE"], "v1", "entries"), ignore_errors=True)
