"""The name that `integrations.batch` imports."""

from envkit.environments.comparing import Expected, compare_workers, fingerprint, ignored_codes, load_expected

__all__ = ["Expected", "compare_workers", "fingerprint", "ignored_codes", "load_expected"]
