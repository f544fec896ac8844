import shutil
from pathlib import Path

import pytest

from envkit import ensure_env, pack
from tests.packs.helpers import TINY
from tests.support.packages import make_project, make_wheel


@pytest.fixture(scope="session")
def _made(tmp_path_factory):
    return tmp_path_factory.mktemp("packs")


@pytest.fixture
def head(_made):
    """The digest of an environment of two layers, whose job.sh and env.tar.gz are in the working folder.

    They are made once. The store and the project that they came from are gone.
    """
    if not (_made / "digest").exists():
        make_wheel("head/wheels", "tiny", **TINY)
        project = make_project("head/my app", "app", requires=["tiny"], scripts={"app": "tiny.cli:main"})
        (project / "src/app/page.html").write_text("page")
        options = {"find_links": "head/wheels", "no_index": True, "store": "head/store"}
        with ensure_env(["-e './head/my app'"], **options) as env:
            for name in ("job.sh", "env.tar.gz"):
                pack(["-e './head/my app'"], _made / name, **options)
            (_made / "digest").write_text(env.fingerprint().digest)
        shutil.rmtree("head")
    shutil.copytree(_made, ".", dirs_exist_ok=True)
    return Path("digest").read_text()
