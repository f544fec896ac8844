import subprocess
import tarfile
from pathlib import Path

from tests.support.packages import make_project


def buildable(folder, name="alpha", *, needs=(), value="''", on_build="", **options):
    """A project whose module holds `value`, an expression worked out by its build. Each build is noted in `builds`."""
    project = make_project(folder, name, on_build=on_build, **options)
    pyproject, backend = project / "pyproject.toml", project / "backend.py"
    pyproject.write_text(pyproject.read_text().replace("requires = []", f"requires = {list(needs)!r}"))
    note = f"    open({str(Path('builds').resolve())!r}, 'a').write({name!r} + '\\n')\n"
    text = backend.read_text().replace("metadata_directory=None):\n", f"metadata_directory=None):\n{note}")
    backend.write_text("import os\n" + text.replace(".read_text()}", f".read_text() + '\\nvalue = %r' % ({value},)}}"))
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
