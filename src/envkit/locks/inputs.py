"""What a caller gave as a spec, which may be a lock."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from envkit._index.fetch import fetch_include
from envkit._model.conda import CondaSpec
from envkit._model.files import StrPath
from envkit._model.options import SpecOptions
from envkit._model.spec import Spec
from envkit.formats.loading import load_spec, site_spec
from envkit.locks.lock import Lock, parse_lock
from envkit.locks.table import checked_table

if TYPE_CHECKING:
    from typing_extensions import Unpack


def read_input(given: StrPath | Sequence[str] | Lock, **options: "Unpack[SpecOptions]") -> tuple[Spec, Lock | None]:
    """The spec with the settings that apply to it, and the lock that it is, if it is one."""
    if isinstance(given, Lock):
        return site_spec(fetch=fetch_include, **options), given
    spec = load_spec(given, fetch=fetch_include, conda=True, **options)
    if spec.path and isinstance(spec, CondaSpec) and spec.lock_text is not None:
        return spec, parse_lock(spec.lock_text, str(spec.path), spec.path.parent)
    if spec.path and spec.pylock:
        checked_table(spec.pylock, str(spec.path))
        return spec, Lock(spec.pylock, spec.path.parent)
    return spec, None
