"""Source code in, wheel out: `wheels.build` is the one way that envkit runs a package's build."""

from envkit._uv.builds.metadata import built_metadata, declared_metadata, packagers_metadata, stated_metadata

__all__ = ["built_metadata", "declared_metadata", "packagers_metadata", "stated_metadata"]
