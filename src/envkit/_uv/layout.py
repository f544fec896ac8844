"""Where uv keeps things without promising to. Tests hold each of these against the real program."""

LOCK_FILE = ".lock"  # in an environment
EDITABLE_WHEELS = "sdists-*/editable/*/*/**/*.whl"  # in its cache
