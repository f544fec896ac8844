"""Source code in, wheel out: `wheels.build` is the one way that envkit runs a package's build."""
