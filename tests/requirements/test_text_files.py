import os
from pathlib import Path

import pytest

from envkit.formats.reading import load_spec
from tests.requirements.helpers import SHA, lines, refusal, write
from tests.support.machine import REPOSITORY


def test_each_requirement_keeps_its_file_and_line():
    write("deps/base.txt", "# shared\nNumPy == 1.26.4  # why\n")
    write("deps/more.txt", "rich\n")
    write("limits.txt", "urllib3<2\n-r deps/limits.txt\n")
    write("deps/limits.txt", "idna<4\n")
    write("r.txt", "-r deps/base.txt -r deps\\more.txt\n-c limits.txt\n\nDask[Distributed]>=2021, \\\n  <2030\n")
    spec = load_spec("r.txt")
    assert [one.origin for one in spec.requirements] == ["deps/base.txt:2", "deps/more.txt:1", "r.txt:4"]
    assert [str(one) for one in spec.requirements] == ["numpy==1.26.4", "rich", "dask[distributed]<2030,>=2021"]
    assert [one.located for one in spec.constraints] == ["urllib3<2 (limits.txt:1)", "idna<4 (deps/limits.txt:1)"]
    assert len(spec.files) == 5


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-16", "\r\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n"), ("utf-8", "\r")]
)
def test_a_file_saved_on_windows_reads_as_a_clean_one(encoding, newline):
    text = f"six==1.16.0 \\ \n\t--hash={SHA}\n# café\nrich\xa0>=13\t# é\n"
    text = text.replace("\xa0", " ") if encoding == "cp1252" else text
    spec = load_spec(write("r.txt", text.replace("\n", newline).encode(encoding)))
    assert [one.located for one in spec.requirements] == ["six==1.16.0 (r.txt:1)", "rich>=13 (r.txt:4)"]
    assert spec.requirements[0].hashes == {SHA}
    assert spec.indexes.require_hashes


@pytest.mark.parametrize(
    ("line", "expected", "editable"),
    [
        ("a @ https://example.org/a.zip ; os_name == 'nt'", "a @ https://example.org/a.zip", False),
        ("https://example.org/A-1%2Bcu1-py3-none-any.whl", "a @ https://example.org/A-1%2Bcu1-py3-none-any.whl", False),
        ("a-1.0+cu102-cp38-cp38-linux_x86_64.whl", "a @ HERE/a-1.0%2Bcu102-cp38-cp38-linux_x86_64.whl", False),
        ("wheels\\a-1.0-py3-none-any.whl[x]", "a[x] @ HERE/wheels/a-1.0-py3-none-any.whl", False),
        ("a-1.0.tar.gz", "HERE/a-1.0.tar.gz", False),
        ("six @ file:///home/conda/six_1/work", "six @ file:///home/conda/six_1/work", False),
        ("a @ ./my%20a", "a @ HERE/my%20a", False),
        ("./my project", "HERE/my%20project", False),
        ('-e ".[dev]"', "HERE[dev]", True),
        ("--editable=lib", "HERE/lib", True),
        ("-e file:../up#egg=up", "up @ PARENT/up", True),
        ("-e a @ git+https://example.org/a.git@v1", "a @ git+https://example.org/a.git@v1", False),
        (
            "git+ssh://git@example.org/a@v1#egg=a[x]&subdirectory=s",
            "a[x] @ git+ssh://git@example.org/a@v1#subdirectory=s",
            False,
        ),
    ],
)
def test_paths_and_urls(line, expected, editable):
    (requirement,) = load_spec([line]).requirements
    expected = expected.replace("HERE", Path.cwd().as_uri()).replace("PARENT", Path.cwd().parent.as_uri())
    assert (str(requirement), requirement.editable) == (expected, editable)


def test_a_hash_in_a_url_is_kept_without_demanding_hashes_of_the_rest():
    spec = load_spec([f"https://example.org/a-1-py3-none-any.whl#{SHA.replace(':', '=')}"])
    assert (spec.requirements[0].hashes, spec.indexes.require_hashes) == ({SHA}, False)


def test_a_relative_path_starts_where_pip_starts_it_or_else_beside_the_file():
    write("pyproject.toml", "")
    write("deps/lib/setup.py", "")
    spec = load_spec(write("deps/r.txt", "-e .\n./lib\n"))
    assert [one.url for one in spec.requirements] == [Path.cwd().as_uri(), Path("deps/lib").absolute().as_uri()]


def test_index_options_count_even_on_a_requirements_line():
    os.makedirs("sub/my wheels")
    text = 'torch==1.12.0+cu102 --extra-index-url https://example.org/cu102\n-f "my wheels"\n--pre\n--only-binary=A_b\n'
    spec = load_spec(write("sub/r.txt", text))
    assert [str(one) for one in spec.requirements] == ["torch==1.12.0+cu102"]
    assert spec.indexes.extra_index_urls == ("https://example.org/cu102",)
    assert spec.indexes.find_links == (Path("sub/my wheels").absolute().as_uri(),)
    assert (spec.indexes.pre, spec.indexes.only_binary) == (True, {"a-b"})


@pytest.mark.parametrize(
    ("header", "python"),
    [
        ("# Python 3.8.13 | packaged by conda-forge | (default, Mar 25 2022, 06:04:18) [GCC 10.3.0]", "3.8"),
        ("\n# Python\xa03.10.4 (main, Jun 29 2022, 12:14:53) [GCC 11.2.0]", "3.10"),
        ("# Python 3.8.1 or later", None),
        ("six\n# Python 3.8.13 (default)", None),
    ],
)
def test_clearmls_header_asks_for_its_minor_version(header, python):
    text = f"{header}\n\nPyYAML == 5.4.1\n"
    assert load_spec(write("task.txt", text)).python == load_spec([text]).python == python


def test_all_bad_lines_are_reported_at_once_with_their_cause():
    text = "numpy=1.2\nok\npip install six\nsix 1.16.0\n-r missing.txt\na==${UNSET}\n--hash=md5:1\nb --hash=sha256:1\n"
    message = refusal(write("r.txt", text))
    assert [number for number in range(1, 9) if f"r.txt:{number}: " in message] == [1, 3, 4, 5, 6, 7, 8]
    for words in ("== in place of =", "leave out the command", "pip list", "No such file", "UNSET is not set"):
        assert words in message


@pytest.mark.parametrize(
    "line",
    [
        "--target=/tmp/x",
        "-numpy",
        "six --python /bin/sh",
        "six --install-option=--x",
        "six; touch pwned",
        "six && touch pwned",
        "$(touch pwned)",
        "`touch pwned`",
        "a @ git+ssh://-oProxyCommand=x/a",
        "a @ git+https://example.org/a@--upload-pack=x",
        "a @ ext://example.org/a",
        "--index-url --no-index",
        "--trusted-host=-x",
        "six\x1b[2J",
        "a @ https://example.org/b-1-py3-none-any.whl",
        "git@example.org:a/b.git",
        "six; os_name ~= 'posix'",
        "-e",
    ],
)
def test_what_is_no_requirement_is_refused_and_never_acted_on(line):
    message = refusal([line])
    assert "line 1: cannot read" in message
    assert "\x1b" not in message
    assert not os.listdir()


def test_an_include_cycle_is_named():
    write("b.txt", "-r ./a.txt\n")
    assert "cycle: a.txt -> b.txt -> a.txt" in refusal(write("a.txt", "-r b.txt\n"))


def test_includes_may_nest_32_deep_and_are_read_once_each():
    for depth in range(33):
        write(f"{depth}.txt", f"-r {depth + 1}.txt\n" * 2)
    write("33.txt", "six\n")
    assert lines("1.txt") == ["six (33.txt:1)"]
    assert "limit of 32" in refusal("0.txt")


def test_the_size_limit_covers_includes():
    assert "limit of 10 MB" in refusal(write("big.txt", "#" * 10_000_001))
    for name in "ab":
        write(name, "#" * 1000 + "\n" * 5 + ("#" * 99_999 + "\n") * 60)
    assert "limit of 10 MB" in refusal(["-r a", "-r b"])
    assert "limit of 200,000 characters" in refusal(["a" * 200_001])


def test_a_file_of_nothing_but_bad_lines_is_cut_short():
    assert refusal(["not a requirement"] * 5000).endswith("Stopped after 100 bad lines.")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("r.txt", "six\n".encode("utf-16-le"), "zero bytes"),
    ],
)
def test_another_kind_of_file_is_named_as_such(name, content, words):
    assert words in refusal(write(name, content))


def test_a_string_is_always_a_path():
    assert "list of lines" in refusal("numpy==1.26")
    assert "the folder has no lock" in refusal(".")


def test_an_include_that_is_a_url_needs_a_fetcher():
    pages = {"https://example.org/a/c.txt": b"six<2\n-c d.txt\n", "https://example.org/a/d.txt": b"idna<4"}
    spec = load_spec(["-c https://example.org/a/c.txt"], fetch=lambda url, settings: pages[url])
    assert [one.origin for one in spec.constraints] == ["example.org/a/c.txt:1", "example.org/a/d.txt:1"]
    assert "save the file" in refusal(["-c https://example.org/a/c.txt"])
    assert "local one" in refusal(["-r https://example.org/r"], fetch=lambda *_: b"-r file:///etc/hostname")


def test_variables_are_filled_in_and_noted_without_their_secrets(monkeypatch):
    values = {"WHO": "ada", "PW": "s3/cr@t", "HOST": "example.org", "V": "1.2", "Q": "hush", "MY_TOKEN": "0123456789"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    spec = load_spec(
        ["-i https://${WHO}:${PW}@${HOST}/${MY_TOKEN}/", "a==${V}", "b @ https://${HOST}/b.zip?token=${Q}"]
    )
    assert spec.indexes.index_url == "https://ada:s3%2Fcr%40t@example.org/${MY_TOKEN}/"
    assert str(spec.requirements[0]) == "a==1.2"
    assert {name: spec.variables[name] for name in values if name in spec.variables} == {
        "HOST": "example.org",
        "V": "1.2",
        "Q": "****",
        "MY_TOKEN": "****",
    }
    assert not any(secret in repr(spec) for secret in ("ada", "cr%40t", "hush", "0123456789"))


@pytest.mark.parametrize(
    "line",
    [
        "-i https://ada:hunter2@example.org/ extra",
        "-i https://ada:hunter2/x@example.org/",
        "a @ https://ada:hunter2@example.org/a.zip nonsense",
        "a @ https://ada:${PW}@example.org/a.zip nonsense",
        "-r https://ada:hunter2@example.org/r.txt",
        "-i ada:hunter2@example.org/simple",
    ],
)
def test_a_bad_line_shows_no_password(line, monkeypatch):
    monkeypatch.setenv("PW", "hunter2")
    assert "hunter2" not in refusal([line])


def test_the_manuals_example_is_read(monkeypatch):
    monkeypatch.setenv("INDEX_USER", "ada")
    monkeypatch.setenv("INDEX_TOKEN", "hush")
    write("base.txt", "six")
    write("constraints.txt", "")
    example = (REPOSITORY / "docs/specs.md").read_text().partition("```text\n")[2].partition("```")[0]
    assert [one.name for one in load_spec([example]).requirements] == ["six", "numpy", "torch", "tool", "lib", ""]
