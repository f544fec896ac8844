"""What goes into a pack: working environments, editable code, other targets, and no secret."""

import gzip
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import InputError, Target, compare, ensure_env, fingerprint, pack
from envkit.shipping.gathering import open_portable
from tests.layers.conftest import WHOLE, install, published  # noqa: F401
from tests.packs.helpers import TINY, job, probed, unpacked, work
from tests.support.machine import envkit
from tests.support.packages import make_project, make_wheel, metadata

pytestmark = pytest.mark.integration

HERE = Target().system
FINDER = """\
import importlib.util, sys
MAPPING = {{"hooked": {path!r}}}
class Finder:
    def find_spec(name, *_):
        return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py") if name in MAPPING else None
sys.meta_path.append(Finder)
"""


def write(files):
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)


def git(*arguments):
    settings = ["-c", "user.name=Tests", "-c", "user.email=tests@example.org"]
    subprocess.run(["git", *settings, "-C", "checkout", *arguments], check=True, capture_output=True)


def test_a_working_environment_goes_with_its_code_and_without_its_secrets(caplog):
    hook = {"_hook.py": FINDER.format(path=os.path.abspath("checkout/hooked")), "hook.pth": "import _hook\n"}
    venv = install("my venv", make_wheel(".", "tiny", **TINY), make_wheel(".", "hooked", files=hook, package=False))
    (site,) = venv.glob("lib/*/site-packages")
    origin = {"url": Path("checkout").absolute().as_uri(), "dir_info": {"editable": True}}
    private = ["checkout/.env", "checkout/hooked/.env", "checkout/hooked/local.json", "checkout/hooked/secrets.yml"]
    write(
        {
            **dict.fromkeys([*private, venv / "pip.conf", venv / "bin/activate"], "hunter2"),
            **dict.fromkeys(["checkout/hooked/__init__.py", "checkout/hooked/table.csv", "loose/loose.py"], ""),
            "checkout/.gitignore": "local.json",
            "old/old/__init__.py": "",
            "old/old.egg-info/PKG-INFO": metadata("old", "0.1"),
            site / "old.egg-link": os.path.abspath("old") + "\n.",
            site / "easy-install.pth": os.path.abspath("old") + "\n",
            site / "mine.pth": os.path.abspath("loose") + "\n",
            site / "hooked-1.0.dist-info/direct_url.json": json.dumps(origin),
            site / "tiny-1.0.dist-info/direct_url.json": '{"url": "https://me:hunter2@example.org/tiny.whl"}',
        }
    )
    for step in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(*step)
    write({"checkout/.env": "hunter2, edited", "checkout/hooked/table.csv": "edited", site / "tiny/patch.py": ""})
    expected = fingerprint(venv)
    assert expected.identity["packages"]["hooked"]["commit"]

    pack(venv, "job.sh")
    pack(venv / "bin/python", "env.tar.gz")
    assert "Leaving out 2 files" in caplog.text
    assert fingerprint(venv).digest == expected.digest
    for folder in ("checkout", "loose", "old", venv):
        shutil.rmtree(folder)
    assert b"hunter2" not in gzip.decompress(Path("env.tar.gz").read_bytes())
    code = "import hooked, loose, old, tiny.patch; print(open(hooked.__path__[0] + '/table.csv').read())"
    for python in (["sh", "job.sh", "python"], [unpacked() / "bin/python"]):
        assert work(*python, "-c", code).stdout == "edited\n"
        assert probed(*python).identity == expected.identity


@pytest.mark.usefixtures("published")
def test_layers_show_as_one_and_an_edit_changes_only_the_top():
    project, arguments = make_project("app", "app"), ["runner", "-e ./app"]
    pack(arguments, "job.sh", with_packages="plugin")
    assert job("runner").stdout == WHOLE
    assert job("runner-tool").stdout == "whole\n"
    with open_portable(arguments, with_packages="plugin") as before:
        assert probed("sh", "job.sh", "python").digest == before.head.fingerprint().digest
        ids = [layer.id for layer in before.layers]
    (project / "src/app/__init__.py").write_text("edited = True")
    with open_portable(arguments, with_packages="plugin", store="another store") as after:
        assert [layer.id in ids for layer in after.layers] == [True, True, False]


def test_another_target_gets_its_own_wheels_and_the_same_digest_for_the_same_ones():
    options = {"find_links": "wheels", "no_index": True}
    for minor in (5, 17):
        files = {**TINY["files"], "tiny/minor.py": f"print({minor})"}
        make_wheel("wheels", "tiny", tag=f"py3-none-manylinux_2_{minor}_{HERE.arch}", **TINY | {"files": files})
    make_project("app", "app", requires=["tiny"])
    pack(["-e ./app"], "job.sh", target=Target(platform=f"manylinux_2_12_{HERE.arch}"), **options)
    assert job("python", "-c", "import app, tiny.minor").stdout == "5\n"
    pack(["-e ./app"], "job.sh", target=Target(platform=f"manylinux_2_17_{HERE.arch}"), **options)
    assert job("tiny-tool").stdout == "Its own docstring. 1.0\n"
    with ensure_env(["-e ./app"], **options) as env:
        assert probed("sh", "job.sh", "python").identity == env.fingerprint().identity


@pytest.mark.parametrize(
    ("python", "platform", "said"),
    [
        ("", "manylinux_2_17_s390x", f"wrong-arch]: the environment is for s390x, and this machine is {HERE.arch}"),
        ("", f"musllinux_1_2_{HERE.arch}", "wrong-libc]: the environment is for musl, and this machine has glibc"),
        ("", f"manylinux_2_99_{HERE.arch}", f"needs glibc 2.99, and this machine has 2.{HERE.version[1]}"),
        ("3.9.99", f"manylinux_2_17_{HERE.arch}", "python-not-found]: the environment needs Python 3.9.99"),
    ],
)
def test_a_pack_for_another_machine_is_refused_here(python, platform, said):
    make_wheel("wheels", "tiny")
    pack(["tiny"], "job.sh", target=Target(python, platform), find_links="wheels", no_index=True)
    assert said in job(status=78).stderr


def test_a_pack_for_this_machine_needs_only_the_libc_of_its_wheels():
    make_wheel("wheels", "tiny", tag=f"py3-none-manylinux_2_17_{HERE.arch}.manylinux2010_{HERE.arch}")
    Path("requirements.txt").write_text("--no-index\n-f wheels\ntiny")
    written = json.loads(envkit("pack", "-o", "job.sh", "--json").stdout)
    assert written == {"path": os.path.abspath("job.sh"), "size": os.path.getsize("job.sh")}
    assert b"\nek_libc_minor=12\n" in Path("job.sh").read_bytes()
    work("./job.sh", "python", "-c", "import tiny")


@pytest.mark.parametrize(
    ("spec", "output", "options", "said"),
    [
        ([], "job.zip", {}, "end it in .sh"),
        ([], "mine.sh", {}, "it exists, and is not a pack"),
        ([], "absent/job.sh", {}, "its folder is missing"),
        ([], "job.sh", {"target": Target("3.11", "win_amd64")}, "only to Linux"),
        ([], "job.sh", {"target": Target("3.11", "linux_s390x"), "imports": True}, "runs the environment's Python"),
        (sys._base_executable, "job.sh", {}, "only a venv or a conda environment"),
        (sys.prefix, "job.sh", {"extras": ["more"]}, "taken as it is"),
    ],
)
def test_what_cannot_be_done_is_refused_and_nothing_is_lost(spec, output, options, said):
    Path("mine.sh").write_text("#!/bin/sh\n")
    with pytest.raises(InputError) as raised:
        pack(spec, output, **options)
    assert said in str(raised.value)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("mine.sh", "#!/bin/sh\n")]


@pytest.mark.parametrize("name", ["job.sh", "env.tar.gz"])
def test_a_pack_is_no_spec_and_no_data_of_a_project(head, name):
    with pytest.raises(InputError, match="a pack, not a spec"):
        ensure_env(name)
    with pytest.raises(InputError, match="unpack it"):
        compare(name, name)
    venv = install("venv", make_wheel(".", "tiny"))
    (site,) = venv.glob("lib/*/site-packages")
    write({site / "mine.pth": os.path.abspath("loose"), "loose/lib/main.py": "", "loose/lib/other.sh": "#!/bin/sh"})
    shutil.copy(name, "loose/lib")
    with open_portable(venv) as portable:
        copied = [path for path, _ in portable.flat() if path.startswith("code/loose/lib/")]
    assert copied == ["code/loose/lib/main.py", "code/loose/lib/other.sh"]


def test_a_linked_package_brings_its_data_and_a_linked_folder_of_data_is_named(caplog):
    venv = install("venv", make_wheel(".", "tiny"))
    write({next(venv.glob("lib/*/site-packages")) / "mine.pth": os.path.abspath("src")})
    write(dict.fromkeys(["src/app/main.py", "common/util.py", "common/a.csv", "common/secrets.yml", "data/b.csv"], ""))
    for name in ("common", "data"):
        os.symlink(f"../../{name}", f"src/app/{name}")
    with open_portable(venv) as portable:
        copied = [path for path, member in portable.flat() if path.startswith("code/") and member.is_file]
    assert copied == [f"code/src/app/{name}" for name in ("common/a.csv", "common/util.py", "main.py")]
    assert "src/app/data: it is a link" in caplog.text
    assert "such as secrets.yml" in caplog.text


def test_what_would_hold_for_the_build_alone_is_refused():
    with pytest.raises(TypeError, match="'cwd': give it to ensure_env"):
        pack([], "job.sh", cwd=".")


def test_what_stands_on_system_packages_says_so(caplog):
    venv = install("venv", make_wheel(".", "tiny"))
    settings = (venv / "pyvenv.cfg").read_text()
    (venv / "pyvenv.cfg").write_text(settings.replace("site-packages = false", "site-packages = true"))
    pack(venv, "job.sh")
    assert "cannot be moved: workers must have them" in caplog.text
    assert job("python", "-c", "import site, sys, tiny; print(sys.base_prefix in site.PREFIXES)").stdout == "True\n"


def test_a_base_stays_behind_and_is_found_where_it_was(caplog):
    base = install("base", make_wheel(".", "tiny", **TINY))
    pack([str(make_wheel(".", "upper"))], "job.sh", base=base, store="head")
    assert "cannot be moved: workers must have them" in caplog.text
    shutil.rmtree("head")
    assert job("python", "-c", "import upper, tiny; print(tiny.__file__)").stdout.startswith(str(base))
    assert job("tiny").stdout == job().stdout


def test_an_editable_meson_project_is_refused():
    hook = {"_loader.py": "class MesonpyMetaFinder: ...", "loader.pth": "import _loader\n"}
    venv = install("venv", make_wheel(".", "built", files=hook, package=False))
    origin = {"url": Path("checkout").absolute().as_uri(), "dir_info": {"editable": True}}
    write({"checkout/built.py": "", next(venv.glob("lib/*/*/*.dist-info")) / "direct_url.json": json.dumps(origin)})
    with pytest.raises(InputError, match="runs meson at each import"):
        pack(venv, "job.sh")


@pytest.mark.parametrize("installer", ["conda", "micromamba"])
def test_a_conda_environment_learns_its_new_folder(installer):
    """A stand-in, with the records that each installer writes. test_bare_worker.py has real ones."""
    prefix, placeholder = install("prefix", make_wheel(".", "tiny")), "/" + "p" * 254
    (prefix / "pyvenv.cfg").unlink()
    (prefix / "bin/python").unlink()
    (prefix / "bin/python").symlink_to(sys._base_executable)
    originals = {"lib/libdata.so": f"\0{placeholder}/share/data\0next\0", "lib/data.pc": f"prefix={placeholder}\n"}
    entries = []
    for path, text in originals.items():
        installed = text.replace(placeholder, str(prefix))
        installed = installed.replace("\0next", "\0" * (len(text) - len(installed)) + "\0next")
        write({prefix / path: installed})
        hashes = [hashlib.sha256(one.encode()).hexdigest() for one in (text, installed)]
        said = {"prefix_placeholder": placeholder, "file_mode": "binary" if "\0" in text else "text"}
        entries.append({"_path": path, "sha256": hashes[0], "sha256_in_prefix": hashes[1]})
        entries[-1] |= said if installer == "conda" else {}
    url = "https://me:hunter2@conda.example.org/t/hunter2/main/linux-64/data-1-0.conda"
    write(
        {
            prefix / "conda-meta/data-1-0.json": json.dumps(
                {"name": "data", "url": url, "files": [*originals], "paths_data": {"paths": entries}}
            ),
            prefix / "conda-meta/state": json.dumps({"env_vars": {"API_TOKEN": "hunter2", "ONE": f"{prefix}/1"}}),
            prefix / "etc/conda/activate.d/mine.sh": f'export TWO="{prefix}/2"\nexport PASSWORD=hunter2\n',
            **dict.fromkeys([prefix / "conda-meta/history", prefix / ".condarc"], "hunter2"),
        }
    )
    pack(prefix, "job.sh")
    folder = Path(job().stdout.strip())
    assert job("sh", "-c", "echo $ONE $TWO").stdout == f"{folder}/1 {folder}/2\n"
    assert (folder / "lib/data.pc").read_text() == f"prefix={folder}\n"
    library = (folder / "lib/libdata.so").read_text()
    assert library == f"\0{folder}/share/data".ljust(originals["lib/libdata.so"].index("next"), "\0") + "next\0"
    assert hashlib.sha256(library.encode()).hexdigest() in (folder / "conda-meta/data-1-0.json").read_text()
    assert not any(b"hunter2" in path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert "choose a shorter ENVKIT_STORE" in job(store="long/" * 50, status=78).stderr
    (prefix / "conda-meta/data-1-0.json").write_text("{")
    with pytest.raises(InputError, match="the record is damaged"):
        pack(prefix, "job.sh")


@pytest.mark.skipif(HERE.arch != "x86_64", reason="only x86_64 has levels")
def test_a_processor_below_the_level_of_conda_packages_is_refused():
    prefix = install("prefix", make_wheel(".", "tiny"))
    (prefix / "pyvenv.cfg").unlink()
    record = {"name": "fast", "files": [], "depends": ["_x86_64-microarch-level >=3"]}
    write({prefix / "conda-meta/fast-1-0.json": json.dumps(record), "old": "flags\t: sse4_2 avx\n"})
    with open_portable(prefix) as portable:
        shell = portable.shell() + "ek_check_machine"
    assert "cpu-unsupported" in work("sh", "-c", shell.replace("/proc/cpuinfo", "old"), status=78).stderr
    Path("new").write_text(f"flags\t: {work('sh', '-c', portable.shell() + 'echo $ek_cpu_flags').stdout}")
    assert "avx2" in Path("new").read_text()
    work("sh", "-c", shell.replace("/proc/cpuinfo", "new"))
