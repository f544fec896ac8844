"""Having uv run a project's build backend once."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import subprocess
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._model.builds import Recipe
from envkit._model.errors import EnvkitError, failure
from envkit._model.files import MEGABYTE, StrPath, parse_toml, read_text
from envkit._model.indexes import IndexSettings
from envkit._model.process import run_engine
from envkit._model.spec import name_in
from envkit._model.temporary import remove_tree
from envkit._uv import messages
from envkit._uv.builds.cache import Against
from envkit._uv.builds.git import OTHER_REPOSITORY
from envkit._uv.builds.python import Python
from envkit._uv.builds.sources import Source
from envkit._uv.command import run_uv, uv_environment
from envkit._uv.layout import EDITABLE_WHEELS
from envkit._uv.progress import BuildOutput

if TYPE_CHECKING:
    from envkit._faults.causes import Cause

_LEGACY = {"requires": ["setuptools", "wheel"], "build-backend": "setuptools.build_meta:__legacy__"}
_UNTOLD_FIXES = ("install what the build's output asks for", "or choose a release that has a wheel")


def concurrent_builds() -> int:
    """As many as uv itself would run at once."""
    limit = caller.environ().get("UV_CONCURRENT_BUILDS", "")
    return (limit.isdecimal() and int(limit)) or os.cpu_count() or 1


class UnexplainedError(EnvkitError):
    """uv failed, and neither the index, the disk nor a package's build is to blame. A damaged cache may be."""


class BuildError(EnvkitError):
    """A build backend failed. `package` names what it was building, and `cause` is what its output shows."""

    package = ""
    cause: "Cause | None" = None


class MissingModuleError(BuildError):
    """A build imported a module that it did not have."""


@dataclass(frozen=True)
class Builder:
    """`python` is an interpreter or an environment. uv holds `locks`."""

    python: Path
    settings: IndexSettings
    locks: Sequence[int] = ()
    use_cache: bool = True  # uv's, of the build dependencies


class Backend:
    """One run for the project in `folder`. `scratch` is an empty folder, in which the result is left."""

    def __init__(
        self, source: Source, folder: Path, recipe: Recipe, builder: Builder, python: Python, scratch: Path
    ) -> None:
        self._source, self._folder, self._recipe, self._builder = source, folder, recipe, builder
        self._python, self._scratch = python, scratch
        self._out, self._inside = scratch / "out", scratch / "inside"
        self._out.mkdir()
        environ = {key: value for key, value in uv_environment(builder.settings).items() if key not in OTHER_REPOSITORY}
        self._environ = environ | dict(variable.split("=", 1) for variable in recipe.variables)
        if source.project is None:  # or its version could come from a repository that holds the cache
            self._environ["GIT_CEILING_DIRECTORIES"] = str(scratch.parent)
        # uv's cache would keep the token in an index's address.
        use_cache = builder.use_cache and not any("${" in index.url for index in builder.settings.sources())
        if not use_cache or environ.get("UV_NO_CACHE", "0").lower() not in ("", "0", "false", "no", "off"):
            self._environ |= {"UV_CACHE_DIR": str(scratch / "cache"), "UV_NO_CACHE": "0"}
        self._common = ["--python", str(python.executable), *["--no-index"] * (not builder.settings.index_urls())]
        self._offer_dependencies()

    def wheel(self) -> Path:
        """Build a wheel, which for an editable source is an editable one."""
        options = [*self._common, *self._constraints("--build-constraints")]
        options += [f"--config-setting={setting}" for setting in self._recipe.config_settings]
        options += ["--no-build-isolation"] * (not self._recipe.isolated)
        options += ["--no-sources"] * (self._source.project is None and not self._source.vcs)
        if self._source.editable:
            return self._editable_wheel(options)
        return self._project_wheel(options) if self._source.project else self._plain_wheel(options)

    def metadata(self) -> Path | None:
        """The METADATA of a project that is built against its environment, if its backend gives that alone."""
        system, settings = self._build_system(), defaultdict(list)
        for key, _, value in (setting.partition("=") for setting in self._recipe.config_settings):
            settings[key].append(value)
        prepared = self._scratch / "prepared"
        prepared.mkdir()
        program = (self._inside / "sitecustomize.py", prepared, system["build-backend"], *system["backend-path"])
        result = run_engine(
            "the build",
            [self._python.executable, *program],
            self._environ | {"PATH": os.pathsep.join([str(self._python.executable.parent), self._environ["PATH"]])},
            stdin=json.dumps({key: values if values[1:] else values[0] for key, values in settings.items()}),
            cwd=self._folder,
            follower=BuildOutput(self._source.name, logged=False),
        )
        if result.returncode:
            raise self._build_failed(result.stderr)
        found = next(prepared.glob("*.dist-info/METADATA"), None)
        return found and found.rename(self._out / "METADATA")

    def against(self) -> Against:
        """What the result depends on in the environment."""
        if self._recipe.isolated:
            return {}
        notes = (self._inside / f"{kind}.txt" for kind in ("imported", "missed"))
        return self._python.used(*(note.read_text("utf-8").split() if note.exists() else () for note in notes))

    def _offer_dependencies(self) -> None:
        """Put beside the build what it needs and uv would not give it. The environment itself gains nothing."""
        wanted, present = list(self._recipe.extra_dependencies), set[str]()
        if self._recipe.isolated and not wanted:
            return
        if not self._recipe.isolated:
            present = self._python.packages()
            wanted = [line for line in (*wanted, *self._build_system()["requires"]) if name_in(line) not in present]
        packages = self._inside / "packages"
        packages.mkdir(parents=True)
        if wanted:
            Path(self._scratch, "present.txt").write_text("\n".join(present), encoding="utf-8")
            arguments: tuple[StrPath, ...] = (
                "--target",
                packages,
                *self._constraints("--constraints"),
                *["--excludes", "present.txt"] * bool(present),
            )
            self._uv("pip", "install", *self._common, *arguments, "--requirements", "-", stdin="\n".join(wanted))
        shutil.copyfile(Path(__file__).with_name("_inside.py"), self._inside / "sitecustomize.py")
        path = self._environ.get("PATH", os.defpath)
        self._environ |= {"PYTHONPATH": str(self._inside), "PATH": os.pathsep.join([str(packages / "bin"), path])}

    def _build_system(self) -> dict[str, Any]:
        path = self._folder / "pyproject.toml"
        document = parse_toml(read_text(path, limit=10 * MEGABYTE), path) if path.is_file() else {}
        system = document.get("build-system")
        system = {**_LEGACY, "backend-path": [], **(system if isinstance(system, dict) else {})}
        lists = (system["requires"], system["backend-path"], [system["build-backend"]])
        if not all(isinstance(items, list) and all(isinstance(item, str) for item in items) for items in lists):
            raise self._build_failed("the [build-system] table of its pyproject.toml is malformed")
        return system

    def _constraints(self, flag: str) -> list[str]:
        """An extra dependency also binds the copy of it that the project itself asks for."""
        extra = (_as_constraint(line) for line in self._recipe.extra_dependencies)
        lines = [*self._recipe.constraints, *filter(None, extra)]
        Path(self._scratch, "constraints.txt").write_text("\n".join(lines), encoding="utf-8")
        return [flag, "constraints.txt"] if lines else []  # uv would split a whole path at its spaces

    def _editable_wheel(self, options: Sequence[str]) -> Path:
        """`uv build` makes none. An install does, and leaves it in uv's cache."""
        target = self._scratch / "target"
        line = f"--editable={self._folder.as_uri()}"
        self._uv("pip", "install", "--no-deps", "--reinstall", "--target", target, *options, line)
        record = next(target.glob("*.dist-info/RECORD"))
        installed = {row.partition(",")[0]: row for row in record.read_text("utf-8").splitlines()}
        prefix = canonicalize_name(record.parent.name.partition("-")[0])
        cached = Path(self._environ["UV_CACHE_DIR"]).glob(EDITABLE_WHEELS)
        named = (wheel for wheel in cached if canonicalize_name(wheel.name.partition("-")[0]) == prefix)
        for wheel in sorted(named, key=os.path.getmtime, reverse=True):
            with contextlib.suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(wheel) as archive:
                rows = archive.read(f"{record.parent.name}/RECORD").decode().splitlines()
                if all(
                    installed.get(row.partition(",")[0]) == row for row in rows if "," in row and ".data/" not in row
                ):
                    return Path(shutil.copy(wheel, self._out))
        raise self._build_failed("uv built it, and its cache does not hold the wheel")

    def _plain_wheel(self, options: Sequence[str]) -> Path:
        self._uv("build", "--wheel", "--no-create-gitignore", "--out-dir", self._out, *options, self._folder)
        return next(self._out.glob("*.whl"))

    def _project_wheel(self, options: Sequence[str]) -> Path:
        """setuptools packs all that earlier builds left in `build/lib`, and copies a file only if its date is newer."""
        build, own = self._folder / "build", f"envkit-{os.urandom(4).hex()}"
        existed, leftovers = build.exists(), any(build.glob("lib*"))
        theirs = self._environ.get("DIST_EXTRA_CONFIG", "")
        config = read_text(theirs, limit=MEGABYTE) if os.path.isfile(theirs) else ""
        # Relative, since the builds of build dependencies read it too.
        config += "" if "[build]" in config else f"\n[build]\nbuild_base = build/{own}\n"
        Path(self._scratch, "setup.cfg").write_text(config, encoding="utf-8")
        self._environ["DIST_EXTRA_CONFIG"] = str(self._scratch / "setup.cfg")
        try:
            wheel = self._plain_wheel(options)
            if not (build / own).exists() and any(build.glob("bdist.*")) and _by_setuptools(wheel):
                # One before 65.2 takes no such setting, so its own output has to go.
                for folder in (*build.glob("lib"), *build.glob("lib.*")):
                    remove_tree(str(folder))
                if leftovers:
                    wheel.unlink()
                    wheel = self._plain_wheel(options)
            return wheel
        finally:
            with contextlib.suppress(OSError):
                remove_tree(str(build / own))
                if not existed:
                    build.rmdir()

    def _uv(self, *arguments: StrPath, stdin: str = "") -> None:
        builder = self._builder
        result = run_uv(
            arguments,
            self._environ,
            stdin=stdin,
            cwd=self._scratch,
            pass_fds=builder.locks,
            follower=BuildOutput(self._source.name, logged=arguments[0] != "build"),
        )
        if result.returncode:
            raise self._explain(result)

    def _explain(self, result: subprocess.CompletedProcess[str]) -> EnvkitError:
        subject, output = self._source.subject, result.stderr
        messages.raise_if_disk_full(output, f"the build of {subject}")
        if not messages.BACKEND_FAILED.search(output):
            words = messages.uv_words(output)
            if messages.OFFLINE.search(output):
                message = f"building {subject} needs a file that is not cached, and --offline is set\n{words}"
                return failure("offline", subject, message, "build once without --offline, or use a bundle")
            if messages.NOT_FETCHED.search(output):
                return failure("undetermined", subject, f"could not fetch what building {subject} needs\n{words}")
            if messages.NO_BUILD_DEPENDENCIES.search(output):
                fix = "offer them with --find-links or an index, within any --build-constraints and --exclude-newer"
                return failure("build-failed", subject, f"what building {subject} needs cannot be had\n{words}", fix)
            return UnexplainedError(self._build_failed(output).report)
        return self._build_failed(output)

    def _build_failed(self, output: str) -> EnvkitError:
        from envkit._faults import reporting  # which an install of wheels does without
        from envkit._faults.builds import judge_build
        from envkit._faults.causes import Upgrade
        from envkit._faults.evidence import Package

        subject, name = self._source.subject, self._source.name
        cause = judge_build(output, Package(name or subject), isolated=self._recipe.isolated)
        if cause and self._source.project:  # the user's own code has no other release
            cause = dataclasses.replace(cause, cures=tuple(one for one in cause.cures if one != Upgrade(name)))
        told = f": {reporting.describe(cause)}" if cause else ""
        message = f"{subject} could not be built from source{told}\n{messages.uv_words(output)}"
        fixes = reporting.fixes(cause) if cause else _UNTOLD_FIXES
        report = failure("build-failed", subject, message, *fixes).report
        error = MissingModuleError(report) if "ModuleNotFoundError" in output else BuildError(report)
        error.package, error.cause = name, cause
        return error


def _by_setuptools(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        described = (archive.read(name) for name in archive.namelist() if name.endswith(".dist-info/WHEEL"))
        return any(re.search(b"(?m)^Generator: (bdist_wheel|setuptools)", text) for text in described)


def _as_constraint(line: str) -> str | None:
    with contextlib.suppress(InvalidRequirement):
        parsed = Requirement(line)
        marker = parsed.marker
        return f"{parsed.name}{parsed.specifier}{f' ; {marker}' if marker else ''}" if parsed.specifier else None
    return None
