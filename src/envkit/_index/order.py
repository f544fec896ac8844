"""Which indexes are asked, and in what order."""

from envkit._model.indexes import IndexSettings, default_index

__all__ = ["default_index", "index_urls"]

index_urls = IndexSettings.index_urls
