"""Recording what an environment is, and saying how two differ."""

from envkit.fingerprints.fingerprint import Fingerprint

__all__ = ["Fingerprint"]
