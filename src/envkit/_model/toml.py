"""An older name of `_model.files`."""

from envkit._model.files import parse_toml

__all__ = ["parse_toml"]
