from tests.fingerprints.environments import Venv
from tests.support.packages import make_wheel


def wheel(name, code="", version="1.0", files=None, **options):
    """A wheel whose package runs `code`."""
    return make_wheel("wheels", name, version, files={f"{name}/__init__.py": code, **(files or {})}, **options)


def environment(*wheels, **options):
    return Venv("env", *wheels, **options)


def found(report):
    return [(finding.code, finding.subject) for finding in report.findings]


def actions(finding):
    """The fixes, without their notes."""
    return [fix.removeprefix("or ").partition(" (")[0] for fix in finding.fixes]


def publish_a_break(index):
    """app 1.0 came out beside kit 1.1. kit 2.0 removed `old`, and kit 3.0 an argument of `Client`."""
    client = "class Client:\n    def __init__(self{}): pass\n"
    days = {
        "0.9": "2019",
        "1.0": "2020-01",
        "1.1": "2020-03",
        "1.2": "2021",
        "2.0": "2022",
        "2.1": "2023",
        "3.0": "2024",
    }
    for version, day in days.items():
        code = "def old(): pass\n" * (version < "2") + "def new(): pass\n" * (version > "1.1")
        code += client.format(", proxies=None" * (version < "3"))
        uploaded = f"{day}{'-01-01'[len(day) - 4 :]}T00:00:00Z"
        index.add("kit", version, files={"kit/__init__.py": code}, uploaded=uploaded)
    index.add("bystander", "1.0", uploaded="2019-01-01T00:00:00Z")
    index.add("bystander", "9.0", uploaded="2024-01-01T00:00:00Z")
    files = {
        "app/__init__.py": "",
        "app/legacy.py": "from kit import old\n",
        "app/calls.py": "import bystander\nimport kit as k\nclass Wrapped(k.Client): pass\nWrapped(proxies=1)\n",
    }
    index.add("app", files=files, requires=["bystander", "kit"], uploaded="2020-06-01T00:00:00Z")
    return [index.folder / f"{stem}-py3-none-any.whl" for stem in ("app-1.0", "kit-3.0", "bystander-9.0")]
