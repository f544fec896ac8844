"""What runs inside a build's own Python, which may be as old as 3.7. envkit copies this file, and never imports it.

As `sitecustomize`, it offers the build dependencies that envkit fetched, and notes which modules the build imports.
As a program, it asks the project's backend for its metadata, which spares compiling it.
"""

import atexit
import importlib
import os
import site
import sys

HERE = os.path.dirname(__file__)


def note(kind: str, names: "list[str]") -> None:
    with open(os.path.join(HERE, kind + ".txt"), "a", encoding="utf-8") as file:
        file.write(" ".join(names) + "\n")


class LastFinder:
    """Sees the modules that nothing provides. A project that looks for one is built otherwise where it is there."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        frame = sys._getframe(1)
        while frame.f_back and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        asker = frame.f_code.co_filename
        library = "site-packages" in asker or asker.startswith((HERE, os.path.dirname(os.__file__), "<frozen"))
        if path is None and not library:
            note("missed", [name])


def write_metadata(folder: str, reference: str, *backend_path: str) -> None:
    import json

    sys.path[:1] = map(os.path.abspath, backend_path)
    module, _, attributes = reference.partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    if hasattr(backend, "prepare_metadata_for_build_wheel"):
        backend.prepare_metadata_for_build_wheel(folder, json.load(sys.stdin))


if __name__ == "__main__":
    write_metadata(*sys.argv[1:])
elif __name__ == "sitecustomize":
    site.addsitedir(os.path.join(HERE, "packages"))
    sys.meta_path.append(LastFinder())
    atexit.register(lambda: note("imported", [name for name in list(sys.modules) if "." not in name]))
