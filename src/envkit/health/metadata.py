"""What is wrong with an environment by its own records: unmet requirements, and files with two owners."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._faults import reporting
from envkit._faults.causes import Cause, KeepOne, Kind, Require
from envkit._faults.evidence import Package
from envkit._model.report import Finding, Severity
from envkit._model.text import join_some, join_words
from envkit.health.examination import Examination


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
            yield Finding("dependency-unmet", severity, name, message, tuple(reporting.fixes(cause)))


def _satisfies(package: Package, specifier: SpecifierSet) -> bool:
    try:
        return specifier.contains(Version(package.version or ""), prereleases=True)
    except ValueError:  # a version of the system's own making cannot be held against anything
        return True


def clashes(found: Examination) -> Iterator[Finding]:
    """It is an error where two packages overwrite each other's modules with different code."""
    for names, files in sorted(found.clashes.items()):
        packages = [found.packages[name] for name in names]
        differing = sorted(file for file, differs in files.items() if differs)
        mains = {module for name in names for module in found.main[name]}
        vital = any("/" in file or file.partition(".")[0] in mains for file in differing)
        if not differing and any({each.name, *each.requires}.issuperset(names) for each in found.packages.values()):
            continue  # the parts of one project
        message = f"{join_words(map(str, packages))} own the same files, "
        if differing:
            message += f"and whichever is installed last wins\nTheir copies of {join_some(differing, 3)} differ."
        else:
            message += f"so removing one breaks the other\nThey share {join_some(sorted(files), 3)}."
        fixes = reporting.fixes(Cause(Kind.TWINS, names[0], cures=(KeepOne(names),))) if vital else []
        yield Finding("package-clash", "error" if vital else "warning", names[0], message, tuple(fixes))
