import ast
import os
import subprocess
import sys
import time
from datetime import date, datetime, timezone
from pathlib import Path

import pytest

from envkit.formats.reading import load_spec, site_spec
from tests.requirements.helpers import refusal, write


@pytest.fixture
def configure(monkeypatch):
    """Writes one of pip's configuration files."""
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(Path("machine").absolute()))
    places = {"machine": "machine/pip", "legacy": Path.home() / ".pip", "user": Path.home() / ".config/pip"}
    return lambda place, text: write(Path(places[place], "pip.conf").absolute(), text)


def test_files_overrule_each_other_as_they_do_for_pip(configure, monkeypatch):
    configure("machine", "[global]\nretries = 1\ntimeout = 1\nproxy = a.example.org:1\n[install]\npre = yes\n")
    configure("legacy", "[global]\nretries = 2\ntimeout = 2\n")
    configure("user", "\ufeff[global]\r\nretries = 7  # why\r\npre = no\r\n[download]\r\nno-index = true\r\n")
    settings = site_spec().indexes
    assert (settings.retries, settings.timeout, settings.pre, settings.no_index) == (7, 2, True, False)
    assert settings.proxy == "http://a.example.org:1"

    monkeypatch.setenv("PIP_CONFIG_FILE", write("chosen.conf", "[global]\ndefault_timeout = 9\n"))
    listing = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True, check=True
    )
    pips = dict(line.split("=", 1) for line in listing.stdout.splitlines())
    settings = site_spec().indexes
    assert (settings.retries, settings.timeout) == (int(ast.literal_eval(pips["global.retries"])), 9) == (1, 9)

    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert not site_spec().indexes.pre


def test_the_caller_overrules_the_spec_which_overrules_variables_and_files(configure, monkeypatch):
    def url(name):
        return f"https://example.org/{name}"

    configure("user", f"[global]\nindex-url = {url('file')}\nextra-index-url =\n  {url('a')}\n  {url('b')}\n")
    assert site_spec().indexes.index_url == url("file")
    monkeypatch.setenv("PIP_INDEX_URL", url("variable"))
    assert site_spec().indexes.index_url == url("variable")
    spec = [f"-i {url('spec')}", f"--extra-index-url {url('c')}"]
    assert load_spec(spec).indexes.index_url == url("spec")
    settings = load_spec(spec, index_url=url("caller"), extra_index_url=url("d")).indexes
    assert (settings.index_url, settings.extra_index_urls) == (url("caller"), tuple(map(url, "dc")))
    settings = load_spec(spec[1:], index_url=url("caller"), extra_index_url=url("d")).indexes
    assert settings.extra_index_urls == tuple(map(url, "dcab"))


def test_the_sites_constraints_are_kept_apart_and_their_files_watched(configure, monkeypatch):
    configuration = configure("user", f"[install]\nconstraint = {write('site.txt', 'numpy<2')}\n")
    spec = load_spec(["numpy"])
    assert [one.located for one in spec.site_constraints] == ["numpy<2 (site.txt:1)"]
    assert not spec.constraints
    assert {configuration, Path("site.txt").absolute(), Path.home() / ".pip/pip.conf"} <= set(spec.site_files)
    monkeypatch.setenv("PIP_CONSTRAINT", "gone.txt")
    assert "PIP_CONSTRAINT: cannot read `gone.txt`" in refusal(["numpy"])


def test_a_rotated_password_changes_nothing_that_is_noted(monkeypatch):
    noted = []
    for password in ("one", "two"):
        monkeypatch.setenv("PIP_INDEX_URL", f"https://ada:{password}@example.org/simple")
        noted.append(site_spec().variables)
    assert noted[0] == noted[1]
    assert noted[0]["PIP_INDEX_URL"] == "https://example.org/simple"


def test_the_certificate_comes_from_the_caller_then_pip_then_requests(monkeypatch):
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT"):
        monkeypatch.delenv(name, raising=False)
    assert site_spec().indexes.cert is None
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT"):
        monkeypatch.setenv(name, write(name, ""))
        assert site_spec().indexes.cert == os.path.abspath(name)
    os.remove("PIP_CERT")
    assert "PIP_CERT: the certificate file" in refusal([])
    assert site_spec(cert=Path(write("own.pem", ""))).indexes.cert == os.path.abspath("own.pem")


def test_later_binary_options_overrule_earlier_ones(monkeypatch):
    monkeypatch.setenv("PIP_ONLY_BINARY", ":all:")
    settings = load_spec(["--no-binary A_b"]).indexes
    assert (settings.allows_source("a-b"), settings.allows_source("c")) == (True, False)
    assert not load_spec(["--no-binary a-b"], only_binary=True).indexes.allows_source("a-b")
    assert load_spec(["--only-binary :none:"]).indexes.allows_source("c")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("index-url = https://ada:hunter2@example.org", "pip.conf:1: expected"),
        ("[global]\nhunter2\n", "pip.conf:2: expected"),
        ("[global]\ntimeout = soon", "(timeout): expected a number of seconds"),
        ("[global]\nno-index = maybe", "expected true or false"),
    ],
)
def test_a_faulty_configuration_file_is_named(configure, text, words):
    configure("user", text)
    message = refusal([])
    assert words in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("2024-06-30", (2024, 7, 1, 0)),
        (date(2024, 6, 30), (2024, 7, 1, 0)),
        ("2024-06-30T12:00:00Z", (2024, 6, 30, 12)),
        ("2024-06-30 12:00:00+02:00", (2024, 6, 30, 10)),
        (datetime(2024, 6, 30, 12), (2024, 6, 30, 12)),
    ],
)
def test_exclude_newer_means_the_same_in_every_time_zone(given, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "NZST-12")
        time.tzset()
        cutoff = site_spec(exclude_newer=given).indexes.exclude_newer
    time.tzset()
    assert cutoff == datetime(*expected, tzinfo=timezone.utc)


def test_wrong_arguments_are_refused():
    assert "01/02/2024 is not a date" in refusal([], exclude_newer="01/02/2024")
    assert "--index-url: an index is a URL" in refusal([], index_url="example.org/simple")
    with pytest.raises(TypeError, match="index"):
        load_spec([], index="https://example.org")
