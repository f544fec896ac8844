from tests.builds.helpers import publish
from tests.environments.helpers import ensured, output


def value(env, module="alpha"):
    return output(env, f"import {module}; print({module}.value)")


def test_the_date_holds_for_the_build_that_reads_metadata(index):
    index.add("tool", "1.0", files={"tool/old.py": ""})
    index.add("tool", "2.0", uploaded="2024-01-01T00:00:00Z")
    publish(index, needs=["tool"], on_build="import tool.old", value="tool.__version__")
    assert value(ensured(["alpha"], exclude_newer="2022-01-01")) == "1.0"
