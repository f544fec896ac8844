"""One kind of drift at a time, on real environments."""

import os
import shutil
import sys

import pytest

from envkit import compare, fingerprint
from tests.fingerprints.environments import CERTIFICATE, Venv, altered, call, found, program, usual_wheels
from tests.support.machine import PYTHONS, require
from tests.support.packages import make_project, make_wheel


def differences(head, worker):
    report = compare(head, worker)
    assert not report.ok
    assert all(finding.fixes for finding in report.findings)
    return found(report), str(report)


def test_missing_extra_and_other_version(head):
    worker = Venv("other", make_wheel("w", "alpha", "2.0"), make_wheel("w", "Extra_One"))
    findings, text = differences(head, worker)
    assert findings == [("package-version", "alpha"), ("package-missing", "certifi"), ("package-extra", "extra-one")]
    assert "alpha is 1.0 on the head and 2.0 on the worker" in text


def test_same_version_from_another_wheel(head, venv):
    venv.install("--reinstall", make_wheel("w", "alpha", tag="py2.py3-none-any", files={"alpha/core.py": "pass"}))
    findings, text = differences(head, venv)
    assert findings == [("package-content", "alpha")]
    assert "another wheel" in text
    assert "alpha/core.py: different bytes" in text
    assert "py2.py3-none-any on the worker" in text


@pytest.mark.parametrize(
    "file", ["alpha/core.py", "../../../bin/alpha", "../../../bin/alpha-tool", "../../../share/alpha/notes.txt"]
)
def test_edit_that_keeps_size_and_time(head, venv, file):
    path = venv.site / file
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-2] + b"##")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    findings, text = differences(head, venv)
    assert findings == [("package-content", "alpha")]
    assert f"{path.name}: different bytes" in text
    assert "changed after it was installed on the worker" in text


def test_deleted_file(head, venv):
    (venv.site / "alpha/core.py").unlink()
    assert "alpha/core.py: missing on the worker" in differences(head, venv)[1]


def test_quick_trusts_the_records(head, venv):
    venv.write("alpha/core.py", "edited")
    assert fingerprint(venv, quick=True).digest == head.digest
    venv.write("helper.py")
    assert found(compare(head, venv, quick=True)) == [("stray-file", "helper.py")]


def test_certificate_appended_to_certifi(head, venv):
    venv.write("certifi/cacert.pem", CERTIFICATE, "a")
    findings, text = differences(head, venv)
    assert findings == [("package-content", "certifi"), ("ca-bundle", "certifi")]
    assert "certificates: 2" in text
    assert found(compare(head, venv, quick=True)) == [("ca-bundle", "certifi")]


@pytest.mark.parametrize("copy", ["alpha.py", "alpha/__init__.py", "installed"])
def test_shadowed_through_pythonpath(head, venv, copy, tmp_path, monkeypatch):
    if copy == "installed":
        venv.install(make_wheel("w", "alpha", "0.5"), target="early")
    else:
        venv.write(tmp_path / "early" / copy)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "early"))
    findings, text = differences(head, venv)
    assert findings == [("package-shadowed", "alpha"), ("env-var", "PYTHONPATH")]
    assert f"`import alpha` finds the copy in {tmp_path / 'early'}" in text


def test_shadowed_through_the_user_site(tmp_path):
    # An installation of its own: a venv puts its packages ahead of the user's.
    prefix, version = tmp_path / "system", f"python3.{sys.version_info.minor}"
    (prefix / "lib" / version / "site-packages").mkdir(parents=True)
    for entry in os.scandir(os.path.dirname(os.__file__)):
        if entry.name != "site-packages":
            (prefix / "lib" / version / entry.name).symlink_to(entry.path)
    python = program("python", f'PYTHONHOME={prefix} exec {sys._base_executable} "$@"')
    helper = Venv("helper")
    site = call(python, "-c", "import site; print(site.getsitepackages()[0])").strip()  # Debian has its own
    helper.install(make_wheel("w", "alpha"), target=site)
    head = fingerprint(python)
    helper.install(make_wheel("w", "alpha", "2.0"), target=call(python, "-m", "site", "--user-site").strip())
    findings, text = differences(head, python)
    assert findings == [("package-shadowed", "alpha")]
    assert ".local" in text
    assert "which has version 2.0" in text


@pytest.mark.parametrize("file", ["helper.py", "hook.pth", "sitecustomize.py", "alpha/patch.py", "loose/sub/mod.py"])
def test_stray_file(head, venv, file):
    venv.write(file, "import os\n")
    assert differences(head, venv)[0] == [("stray-file", file)]
    assert "only on the head" in differences(venv, head)[1]


@pytest.mark.parametrize("leftover", ["0.9", "1.1"])
def test_leftover_metadata(head, venv, leftover):
    old = Venv("old", make_wheel("w", "alpha", leftover))
    shutil.copytree(old.site / f"alpha-{leftover}.dist-info", venv.site / f"alpha-{leftover}.dist-info")
    findings, text = differences(head, venv)
    assert findings == [("package-duplicate", "alpha")]
    assert leftover in text
    assert fingerprint(venv, quick=True).digest == fingerprint(venv).digest


def test_two_packages_that_own_one_file():
    twins = [make_wheel("w", name, package=False, files={"cv2/cv2.py": name}) for name in ("opencv", "opencv-headless")]
    one, other = Venv("one", twins[0]), Venv("other", twins[1])
    head = fingerprint(one)
    one.install(twins[1])
    other.install(twins[0])
    findings, text = differences(head, one)
    assert ("package-duplicate", "opencv, opencv-headless") in findings
    assert "cv2/cv2.py" in text
    assert fingerprint(one, quick=True).digest == fingerprint(one).digest != fingerprint(other).digest


def test_other_python(head):
    minor = next((minor for minor in ("3.9", "3.12") if minor in PYTHONS and minor != sys.version[:4]), None)
    require(minor, "no second Python under pyenv")
    assert differences(head, Venv("other", *usual_wheels(), python=PYTHONS[minor]))[0] == [("python-version", "python")]


def git(folder, *arguments):
    return call("git", "-c", "user.name=t", "-c", "user.email=t@example.org", "-C", folder, *arguments)


@pytest.mark.integration
def test_editable_install(tmp_path):
    origin = make_project(tmp_path / "origin", "mine")
    (origin / "settings.yaml").write_text("rate: 1")
    (origin / ".gitignore").write_text("__pycache__")
    for step in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(origin, *step)
    clone = tmp_path / "another clone"
    git(tmp_path, "clone", origin, clone)
    git(clone, "remote", "set-url", "origin", "https://user:hunter2secret@example.org/mine.git")
    head, worker = fingerprint(Venv("head", "-e", origin)), Venv("worker", "-e", clone)
    (clone / "train.log").write_text("what a run leaves")
    same = fingerprint(worker, quick=True)
    assert same.digest == head.digest
    commit = git(clone, "rev-parse", "HEAD").strip()
    assert same.context["packages"]["mine"]["editable"] == {
        "path": str(clone),
        "commit": commit,
        "remote": "https://example.org/mine.git",
        "subdirectory": "",
        "dirty": False,
    }

    for file in ("src/mine/new.py", "src/mine/__init__.py", "settings.yaml"):
        (clone / file).write_text("changed = 1")
        findings, text = differences(head, worker)
        assert findings == [("editable-source", "mine")]
        assert f"{file}: " in text
        assert "with uncommitted changes" in text
    git(clone, "stash", "--include-untracked")
    git(clone, "commit", "--allow-empty", "-m", "Second")
    findings, text = differences(head, worker)
    assert findings == [("editable-source", "mine")]
    assert commit[:12] in text
    assert "uncommitted" not in text

    worker.install("--reinstall", make_wheel("w", "mine"))
    assert "worker: not an editable install" in differences(head, worker)[1]


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("PYTHONHASHSEED", "7", "env-var"),
        ("https_proxy", "http://proxy.example.org", "env-var"),
        ("LC_ALL", "C", "locale"),
        ("SSL_CERT_FILE", os.devnull, "ca-bundle"),
        ("REQUESTS_CA_BUNDLE", "/no/such/bundle", "ca-bundle"),
    ],
)
def test_surroundings_only_warn(head, venv, monkeypatch, name, value, code):
    monkeypatch.setenv(name, value)
    worker = fingerprint(venv)
    assert worker.digest == head.digest
    report = compare(head, worker)
    assert report.ok
    assert [(finding.code, finding.severity) for finding in report.findings] == [(code, "warning")]
    assert compare(head, worker, strict=True).exit_status == 1
    assert compare(head, worker, strict=True, ignore=[code]).findings == ()


def test_commands_not_on_path(head, venv, monkeypatch):
    monkeypatch.setenv("PATH", f"{venv.path / 'bin'}:{os.environ['PATH']}")
    activated = fingerprint(venv)
    assert found(compare(activated, head)) == [("command-not-on-path", "alpha, alpha-tool and python")]
    assert found(compare(head, activated)) == []


def test_debians_own_sitecustomize_is_no_difference_until_it_is_edited():
    require(os.path.exists("/etc/debian_version") and os.path.exists("/usr/bin/python3"), "no Debian Python")
    debian = fingerprint(Venv("debian", python="/usr/bin/python3"))
    plain = altered(debian, lambda identity, _: identity["strays"].pop("sitecustomize.py"))
    edited = altered(debian, lambda identity, _: identity["strays"].update({"sitecustomize.py": "x" * 22}))
    for report in (compare(debian, plain, strict=True), compare(plain, debian, strict=True)):
        assert (report.ok, report.summary) == (True, "the environments match")
    for other in (debian, plain):
        assert compare(other, edited).exit_status == 1
