"""Every chore, the same locally and in CI. The sessions run in environments from envkit's own store."""

import nox

from envkit.integrations.nox import use_env

nox.options.default_venv_backend = "none"
nox.options.sessions = ["tests", "lint", "types"]

PROJECT = nox.project.load_toml("pyproject.toml")
ALL_EXTRAS = ",".join(PROJECT["project"]["optional-dependencies"])


def use(session, *groups, extras="nox"):
    use_env(session, [f"-e .[{extras}]", *nox.project.dependency_groups(PROJECT, *groups)], compile_bytecode=True)


@nox.session
def tests(session):
    """The everyday tests, which use no registry."""
    use(session, "test")
    session.run("pytest", "-q", "-n", "auto", "-m", "not integration", *session.posargs)


@nox.session
def integration(session):
    """Real registries, conda, old pips, Ray, Dask, Slurm, sshd and ClearML."""
    use(session, "integration", "types", extras=ALL_EXTRAS)
    selection = ["-m", "integration and not trial", "--ignore", "tests/test_installs.py"]
    session.run("pytest", "-q", "-n", "auto", "--dist", "loadfile", *selection, *session.posargs)


@nox.session
def trials(session):
    """Runs that are too large for CI: public projects, torch and a real HTCondor pool."""
    use(session, "integration", "types", extras=ALL_EXTRAS)
    session.run("pytest", "-q", "--timeout", "7200", "-m", "trial", *session.posargs)


@nox.session
def installs(session):
    """Install envkit from a wheel and from git, outside the checkout, and run its main job."""
    use(session, "test")
    session.run("pytest", "-q", "-n", "auto", "tests/test_installs.py", *session.posargs)


@nox.session
def lint(session):
    """ruff on all code, and the floors of the package."""
    use(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache")


@nox.session
def types(session):
    """Strict mypy on the source, as Linux and as Windows see it."""
    use(session, "integration", "types", extras=ALL_EXTRAS)
    for platform in ("linux", "win32"):
        session.run("mypy", "--platform", platform)


@nox.session
def benchmarks(session):
    """Every benchmark as a ratio to its peer. Run it on an idle machine."""
    use(session, "integration", "types", extras=ALL_EXTRAS)
    session.run("pytest", "-q", "--timeout", "3600", "tests/benchmarks", *session.posargs)
