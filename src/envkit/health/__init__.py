"""Whether an environment loads and, if not, whose fault that is."""

from envkit.health.checkup import doctor

__all__ = ["doctor"]
