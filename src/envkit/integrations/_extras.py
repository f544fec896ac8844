"""Importing a system that envkit does not depend on."""

from importlib import import_module
from typing import Any

from packaging.version import Version

from envkit._model.errors import failure


def import_extra(module: str, extra: str, oldest: str | None = None) -> Any:
    """The extras name no version, since that would upgrade a cluster. So `oldest` is held here."""
    try:
        imported = import_module(module)
    except ImportError as error:
        message = f"this needs {module}, which cannot be imported here: {error}"
        fix = f"install the cluster's version of {module} beside envkit; it is envkit's `{extra}` extra"
        raise failure("extra-missing", module, message, fix) from None
    if oldest and Version(imported.__version__).release < Version(oldest).release:
        message = f"this needs {module} {oldest} or later, and this process has {imported.__version__}"
        fixes = f"upgrade {module} here and on the cluster", "or reach its machines with --ssh or --via"
        raise failure("extra-too-old", module, message, *fixes)
    return imported
