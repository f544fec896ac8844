"""Which parts of a project the caller chose. The names and their meanings are uv's."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit._model.options import SpecOptions
from envkit.formats.lock import EVERY
from envkit.formats.settings import as_strings
from envkit.formats.variables import Variables

_TRUE = ("1", "true", "t", "yes", "y", "on")


@dataclass(frozen=True)
class Parts:
    """Names are normalised, and `EVERY` among `extras` or `groups` stands for all. `no_groups` overrule the rest."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    no_groups: tuple[str, ...] = ()
    no_default_groups: bool = False
    package: str | None = None
    all_packages: bool = False
    no_install_project: bool = False

    @classmethod
    def of(cls, options: SpecOptions) -> "Parts":
        if options.get("package") and options.get("all_packages"):
            raise bad_input("--package", "it chooses one member, and --all-packages every one", "give only one of them")
        return cls(
            _names([*as_strings(options.get("extras")), *[EVERY] * bool(options.get("all_extras"))]),
            _names([*as_strings(options.get("groups")), *[EVERY] * bool(options.get("all_groups"))]),
            _names([*as_strings(options.get("no_groups")), *["dev"] * bool(options.get("no_dev"))]),
            bool(options.get("no_default_groups")),
            canonicalize_name(options.get("package") or "") or None,
            bool(options.get("all_packages")),
            bool(options.get("no_install_project")),
        )

    def with_uv_variables(self, variables: Variables) -> "Parts":
        """As images set them for `uv sync`."""

        def is_set(name: str) -> bool:
            return (variables.get(name) or "").lower() in _TRUE

        left_out = [*(variables.get("UV_NO_GROUP") or "").split(), *["dev"] * is_set("UV_NO_DEV")]
        return replace(
            self,
            no_groups=_names([*self.no_groups, *(name for name in left_out if name not in self.groups)]),
            no_default_groups=is_set("UV_NO_DEFAULT_GROUPS") or self.no_default_groups,
            no_install_project=is_set("UV_NO_INSTALL_PROJECT") or self.no_install_project,
        )

    def chosen_groups(self, defaults: Iterable[str], offered: Iterable[str]) -> tuple[str, ...]:
        """The groups to install, by name. One that was asked for is among them even if it is not offered."""
        wanted = {*self.groups, *(() if self.no_default_groups else _names(defaults))}
        wanted |= set(_names(offered)) if EVERY in wanted else set()
        return tuple(sorted(wanted - {EVERY, *self.no_groups}))


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(canonicalize_name, names))))
