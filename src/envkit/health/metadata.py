"""What is wrong with an environment by its own records: unmet requirements, and files with two owners."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._faults import wording
from envkit._faults.causes import Cause, KeepOne, Kind, Require
from envkit._faults.evidence import Package
from envkit._model.report import Finding, Severity
from envkit._model.text import join_some, join_words
from envkit.health.examination import Examination

_CODE = (".py", ".so", ".pyd")


def unmet_requirements(found: Examination) -> Iterator[Finding]:
    for user, requirements in sorted(found.requires.items()):
        # conda and a system's packagers resolve by records of their own, and often rename or drop a dependency.
        severity: Severity = "warning" if found.installers[user] in ("conda", "", "debian", "rpm") else "error"
        for needed in requirements:
            name = canonicalize_name(needed.name)
            installed = found.packages.get(name)
            if installed and (not needed.specifier or _satisfies(installed, needed.specifier)):
                continue
            state = f"{installed} is installed" if installed else "it is not installed"
            message = f"{found.packages[user]} requires {name}{needed.specifier}, and {state}"
            cause = Cause(Kind.REFUSED_VERSION, name, cures=(Require(name, str(needed.specifier)),))
            yield Finding("dependency-unmet", severity, name, message, tuple(wording.fixes(cause)))


def _satisfies(package: Package, specifier: SpecifierSet) -> bool:
    try:
        return specifier.contains(Version(package.version or ""), prereleases=True)
    except ValueError:  # a version of the system's own making cannot be held against anything
        return True


def clashes(found: Examination) -> Iterator[Finding]:
    """Twins, which overwrite each other's main module, are an error. Other shared code is a warning."""
    for names, files in sorted(found.clashes.items()):
        mains = [tuple(module.replace(".", "/") for module in found.main[name]) for name in names]
        code = [file for file in files if file.endswith(_CODE)]
        vital = [file for file in code if all(_inside(file, modules) for modules in mains)]
        if not vital and all(file.endswith("__init__.py") for file in code):  # of a namespace, or of stray tests
            continue
        packages = tuple(found.packages[name] for name in names)
        message = (
            f"{join_words(map(str, packages))} own the same files, and whichever is installed last wins\n"
            f"Their copies of {join_some(vital or code, 3)} differ."
        )
        fixes = wording.fixes(Cause(Kind.TWINS, names[0], cures=(KeepOne(names),))) if vital else []
        yield Finding("package-clash", "error" if vital else "warning", names[0], message, tuple(fixes))


def _inside(file: str, modules: tuple[str, ...]) -> bool:
    return any(file.startswith((f"{module}/", f"{module}.")) for module in modules)
