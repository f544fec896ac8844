"""An older name of `_model.indexes`."""

from envkit._model.indexes import default_index

__all__ = ["default_index"]
