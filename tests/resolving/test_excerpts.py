"""A page that is cut down to one release must give the files that the whole page gives for it."""

import json

import pytest
from packaging.version import Version

from envkit._index.excerpts import excerpt
from envkit._index.pages import group_releases, parse_html, parse_json

BASE = "https://example.org/simple/lib-2/"
SPELLINGS = ["0", "0.0.1", "0.1", "1", "1.0.0", "1.0+cpu", "1.0.1", "1.0rc1", "1.02", "1.2.0", "1.20", "v2.0", "12.1"]
NAMES = [name for v in SPELLINGS for name in (f"lib_2-{v}-py3-none-any.whl", f"lib-2-{v}.tar.gz")]


def json_page(yanked=False, **style):
    files = [
        {"core-metadata": {"sha256": "0"}, "filename": name, "url": name, "upload-time": "2020-12-01", "yanked": yanked}
        for name in NAMES
    ]
    page = {"files": files, "meta": {"api-version": "1.4"}, "project-status": {"status": "quarantined", "reason": "é"}}
    return json.dumps(page, **style).encode()


def html_page(between="<br/>\n"):
    links = between.join(f'<a href="{name}#sha256=0" data-requires-python="&gt;=3">{name}</a>' for name in NAMES)
    return f'<meta name="pypi:project-status" content="quarantined"><base href="/files/">{links}</html>'.encode()


USUAL = {
    "json": json_page(),
    "tight": json_page(separators=(",", ":"), ensure_ascii=False),
    "indented": json_page(indent=2),
    "html": html_page(),
}
UNUSUAL = {
    "braces": json_page(yanked='see {}, {"filename": 1}, {lib-1.0'),
    "comment": html_page('<!-- <a href="lib_2-1.0-py2-none-any.whl">gone</a> -->'),
    "dates": html_page(" 01-01-2020 "),
    "capitals": html_page().replace(b"<a ", b"<A ", 9),
}


@pytest.mark.parametrize("name", [*USUAL, *UNUSUAL])
def test_an_excerpt_has_every_file_of_its_release(name):
    body = {**USUAL, **UNUSUAL}[name]
    parse = parse_json if body.startswith(b"{") else parse_html
    whole = parse(body, BASE)
    for version in {Version(Version(spelling).public) for spelling in SPELLINGS}:
        part = excerpt(body, version, parse is parse_json)
        assert part or name in UNUSUAL
        cut = parse(part or body, BASE)
        expected = group_releases("lib-2", BASE, whole.files, only=version)
        assert expected
        assert (group_releases("lib-2", BASE, cut.files, only=version), cut.quarantine) == (expected, whole.quarantine)


@pytest.mark.parametrize("name", USUAL)
def test_an_excerpt_leaves_out_the_other_releases(name):
    part = excerpt(USUAL[name], Version("1.20"), name != "html")
    files = (parse_html if name == "html" else parse_json)(part, BASE).files
    assert [file.filename for file in files] == [NAMES[0], "lib_2-1.20-py3-none-any.whl", "lib-2-1.20.tar.gz"]
