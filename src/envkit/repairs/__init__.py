"""The search for the smallest change that makes a spec run."""

from envkit.repairs.repairing import repair

__all__ = ["repair"]
