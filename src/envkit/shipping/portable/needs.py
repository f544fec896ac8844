"""What an environment needs of a worker, as the variables that the worker's shell checks."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envkit._model.target import Platform, PythonVersion
from envkit._probe import CPU_LEVELS
from envkit.shipping.portable.tree import Tree

_CONDAS_OLDEST_GLIBC = 17


class Needs(NamedTuple):
    """`python` is the version to look for; with `any_patch`, another patch of it will do if that is not there.

    `path` is where the head has it. `system` has the oldest libc that will do, or none if any will.
    """

    python: PythonVersion
    system: Platform
    any_patch: bool = False
    path: str = ""
    cpu_level: int = 0

    @property
    def command(self) -> str:
        """The Python's versioned name."""
        kind = "pypy" if self.python.implementation == "pypy" else "python"
        return f"{kind}3.{self.python.minor}{'t' * self.python.free_threaded}"

    @property
    def pattern(self) -> str:
        """The versions that will do, as a shell matches them."""
        if not self.any_patch:
            return str(self.python)
        minor = self.python._replace(patch=None, free_threaded=False)
        return f"{minor}.*{'t' if self.python.free_threaded else '[0-9]'}"

    def variables(self, *, brings_python: bool) -> dict[str, object]:
        return {
            "arch": self.system.arch,
            "libc": self.system.libc or "",
            "libc_minor": self.system.version[1] if self.system.version else 0,
            "cpu_flags": " ".join(CPU_LEVELS[1 : self.cpu_level]),
            "python": self.python,
            "python_like": "" if brings_python else self.pattern,
            "python_name": self.command,
            "python_path": "" if brings_python else self.path,
        }


def oldest_system(tree: Tree, built_on: Platform, conda_depends: Iterable[str] | None) -> Platform:
    """The oldest libc that the installed wheels and conda packages allow. One that was compiled here needs this one."""
    newest = built_on.version[1] if built_on.version else 0
    minors = [min(newest, minor) for minor in _wheel_minors(tree, newest)]
    if conda_depends is not None:
        floors = (re.match(r"__glibc *>= *2\.(\d+)", line) for line in conda_depends)
        minors += [_CONDAS_OLDEST_GLIBC, *(int(floor[1]) for floor in floors if floor)]
    if not (minors and built_on.version):
        return built_on._replace(libc=None, version=None)
    return built_on._replace(version=(built_on.version[0], max(minors)))


def _wheel_minors(tree: Tree, here: int) -> Iterator[int]:
    for path, member in tree.items():
        if path.endswith(".dist-info/WHEEL") and member.is_file and path.count("/") == 4:
            installer = tree.get(path.replace("/WHEEL", "/INSTALLER"))
            tags = re.findall(r"(?m)^Tag: *\S+-(\S+)", member.read().decode(errors="replace"))
            platforms = [Platform.parse(name) for tag in tags for name in tag.split(".")]
            if tags and "any" not in tags and not (installer and installer.read().strip() == b"conda"):
                yield min((one.version[1] for one in platforms if one and one.version), default=here)
