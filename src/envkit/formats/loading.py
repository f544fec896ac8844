"""A spec together with the settings that apply to it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from envkit._model.conda import CondaSpec
from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.indexes import IndexSettings
from envkit._model.options import SpecOptions, reject_unknown
from envkit._model.spec import Spec
from envkit._model.text import usable_url
from envkit.formats.formats import normalised, read_spec
from envkit.formats.problems import Problems
from envkit.formats.settings import as_strings, caller_layer, merge
from envkit.formats.site import read_site
from envkit.formats.textfiles import Reader, Source
from envkit.formats.variables import Variables

if TYPE_CHECKING:
    from typing_extensions import Unpack

Fetch = Callable[[str, IndexSettings], bytes]


def load_spec(
    spec: StrPath | Sequence[str], *, fetch: Fetch | None = None, conda: bool = False, **options: "Unpack[SpecOptions]"
) -> Spec:
    """Read a requirements file, pyproject.toml, script, pylock.toml or list of lines, with the site's pip settings.

    Raises an `InputError` that lists every bad line. `fetch` downloads an include that is a URL; without it, such
    an include is refused. So are conda's files, unless the caller says with `conda` that it can handle them.
    """
    reject_unknown(options)
    variables, problems = Variables(), Problems()
    caller, site = caller_layer(options), read_site(variables, with_cert=not options.get("cert"))

    def settings() -> IndexSettings:
        return merge([caller, own.layer, imposed.layer, site.layer])

    download = None if fetch is None else lambda url: fetch(url, settings())
    own, imposed = Reader(variables, problems, download), Reader(variables, problems, download)
    written = read_spec(spec, own, problems, as_strings(options.get("extras")), as_strings(options.get("groups")))
    if isinstance(written, CondaSpec) and not conda:
        fix = "`envkit lock` says why an environment.yml cannot be solved; ensure, run, check and bundle take one too"
        raise bad_input(written.path, "this takes pip's requirements, and not conda's", fix)
    for reference, origin in site.constraints:
        try:
            imposed.include(reference, Source(), constraint=True)
        except ValueError as error:
            problems.add(origin, reference, error)
    problems.raise_any()
    imposed.layer.values.pop("require_hashes", None)
    urls = [item.url for item in (*written.requirements, *written.constraints, *imposed.constraints) if item.url]
    if isinstance(written, CondaSpec):  # for their logins
        urls += [usable_url(channel) for channel in written.channels if channel.startswith("http")]
    return dataclasses.replace(
        written,
        site_constraints=tuple(imposed.constraints),
        indexes=dataclasses.replace(settings(), direct_urls=tuple(urls)),
        site_files=(*site.files, *imposed.files),
        variables=variables.used,
    )


def site_spec(*, fetch: Fetch | None = None, **options: "Unpack[SpecOptions]") -> Spec:
    """The site's and the caller's settings, with no requirements."""
    extras, groups = as_strings(options.pop("extras", ())), as_strings(options.pop("groups", ()))
    spec = load_spec([], fetch=fetch, **options)
    return dataclasses.replace(spec, extras=normalised(extras), groups=normalised(groups))
