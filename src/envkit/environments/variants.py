"""Environments of one plan that differ in the variables under which their source code was compiled.

A variable that is set has to match. One that is not set asks for nothing, since a job seldom has the variables of the
shell that built its environment; only a refresh takes it as meant. So the first build takes the plan's own key, where
any caller finds it, and a caller whom it does not serve gets a key of their own.
"""

from collections.abc import Callable, Mapping, Sequence

from envkit._model.builds import build_variables
from envkit._store.entries import Entry
from envkit._store.inventory import Inventory, digest_of
from envkit._store.store import Draft
from envkit.environments.request import Request

_RECORDED = "build-variables"


def obtain_variant(
    request: Request,
    key: str,
    build: Callable[[Draft], Inventory],
    details: Mapping[str, object],
    needs: Sequence[Entry] = (),
) -> Entry:
    """`Request.obtain`, for a plan with source code in it."""
    wanted = {name: digest_of(value) for name, value in build_variables().items()}
    own, details = digest_of(key, sorted(wanted.items())), {**details, _RECORDED: wanted}
    if entry := request.store.find(own, request.verify):
        return entry
    entry = request.obtain(key, build, details, needs)
    recorded = entry.details.get(_RECORDED)  # which the first release did not keep
    if not request.build or (
        recorded == wanted if request.refresh else recorded is None or wanted.items() <= recorded.items()
    ):
        return entry
    entry.close()
    return request.obtain(own, build, details, needs)
