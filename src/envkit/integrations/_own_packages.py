"""The packages that a head has only because envkit is installed there. Its workers need none of them."""

from collections.abc import Collection, Iterable

from envkit.fingerprints import Fingerprint
from envkit.fingerprints.probing import applies

# A fingerprint does not record what an extra requires, so those of envkit's that no worker uses are named here.
_ROOTS = ("envkit", "conda-lock", "py-rattler")


def envkits_own(head: object) -> Collection[str]:
    """envkit and all that it requires, less what another package requires too. Nothing for a lock."""
    if not isinstance(head, Fingerprint) or "envkit" not in head.context["packages"]:
        return ()
    packages, markers = head.context["packages"], head.context["machine"]["markers"]

    def with_requirements(names: Iterable[str]) -> set[str]:
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) in packages and name not in found:
                found.add(name)
                requires = packages[name]["requires"]
                pending += [other for other in requires if any(applies(marker, markers) for marker in requires[other])]
        return found

    own = with_requirements(_ROOTS)
    return own - with_requirements(packages.keys() - own)
