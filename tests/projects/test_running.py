"""A folder or a script as the spec of `envkit run`, and what a reuse of it watches."""

from pathlib import Path

from tests.projects.helpers import envkit, project, uv

SHOW = "import alpha, app; print(alpha.__version__, app.__file__)"


def test_a_fresh_clone_runs_as_uv_would_and_says_what_it_chose(index):
    index.add("alpha", "1.0")
    project(".", "app", dependencies=["alpha"])
    uv("lock")
    index.add("alpha", "2.0")
    first, second = envkit("run", "--", "python", "-c", SHOW), envkit("run", "--", "python", "-c", SHOW, cwd="src")
    assert first.stdout.split() == second.stdout.split() == ["1.0", str(Path.cwd() / "src" / "app" / "__init__.py")]
    assert "Using uv.lock, as uv would" in first.stderr
    assert envkit("run", "--", "python", "-c", SHOW).stderr == ""
