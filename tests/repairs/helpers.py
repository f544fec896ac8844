"""Generated projects with a history, in which a dependency breaks its user."""

from pathlib import Path


def release(index, name, version, day, code="", **options):
    module = name.replace("-", "_")
    files = {f"{module}/__init__.py": f"__version__ = {version!r}\n{code}\n", **options.pop("files", {})}
    return index.add(name, version, uploaded=f"{day}T00:00:00Z", files=files, **options)


def removing_a_name(index, app="app", lib="lib"):
    """`app` 1.0 imports `old` from `lib`, which lost it in 2.0."""
    release(index, app, "1.0", "2020-06-01", f"from {lib} import old", requires=[lib])
    for version, day in [("1.0", "2020-01-01"), ("1.5", "2021-01-01"), ("2.0", "2022-01-01"), ("2.1", "2023-01-01")]:
        release(index, lib, version, day, "old = 1" * (version < "2"))


def one_bad_among(index, count, bad):
    """`app` needs `count` libraries that have all moved on, and fails with no hint of which one broke it, in 1.3."""
    names = [f"lib{number:03}" for number in range(count)]
    check = "import importlib\nassert not any(importlib.import_module(name).broken for name in {!r})"
    release(index, "app", "1.0", "2020-06-01", check.format(names), requires=names)
    for number, name in enumerate(names):
        for minor in range(6) if number in bad else (0, 5):
            release(index, name, f"1.{minor}", f"202{minor}-01-01", f"broken = {number in bad and minor >= 3}")


def spec_file(text, name="requirements.txt"):
    Path(name).write_text(text)
    return name


def lines(report):
    assert report.ok, str(report)
    return report.details["requirements"]
