"""Environments that are adopted, reused or built, and never handed out broken."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from envkit._store.pruning import StoredEnv, list_envs, prune
    from envkit.environments.comparing import compare, fingerprint
    from envkit.environments.ensure import ensure_env
    from envkit.environments.env import Env
    from envkit.shipping.bundles import bundle

__all__ = ["Env", "StoredEnv", "bundle", "compare", "ensure_env", "fingerprint", "list_envs", "prune"]

if not TYPE_CHECKING:
    from envkit._model.lazy import lazy_exports

    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            ".shipping.bundles": ["bundle"],
            "comparing": ["compare", "fingerprint"],
            "ensure": ["ensure_env"],
            "env": ["Env"],
            "._store.pruning": ["StoredEnv", "list_envs", "prune"],
        },
    )
