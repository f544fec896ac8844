"""What the benchmarks install."""

from envkit import ensure_env
from tests.benchmarks.harness import UV, run
from tests.support.machine import python
from tests.support.packages import make_wheel


class Workload:
    """One spec and its folder of wheels, as envkit and uv are each told them."""

    def __init__(self, spec, wheels, name):
        self.spec, self.wheels, self.name, self.python = spec, wheels, name, python("3.11")
        self.lines = spec.read_text().split()
        self.flags = ["--python", self.python, "--no-index", "--find-links", wheels]
        self.options = {"python": str(self.python), "no_index": True, "find_links": str(wheels)}
        self.program = f"from envkit import ensure_env; ensure_env({str(spec)!r}, **{self.options!r})"

    def ensure(self, **options):
        with ensure_env(self.spec, **self.options, **options) as env:
            return env

    def uv_run(self):
        flags = ["--offline", "--no-project", *self.flags, "--with-requirements", self.spec]
        run(UV, "run", *flags, "python", "-c", "pass")

    def uv_sync(self):
        run(UV, "pip", "sync", "--python", "peer", *self.flags[2:], "--link-mode", "copy", self.spec)

    def uv_build(self):
        run(UV, "venv", "--python", self.python, "peer")
        self.uv_sync()


def generated(folder, packages):
    for number in range(packages):
        files = {f"p{number}/part{n // 10}/m{n}.py": f"value = {n}\n" for n in range(200)}
        make_wheel(folder / "wheels", f"p{number}", files=files)
    (folder / "spec.txt").write_text("".join(f"p{number}\n" for number in range(packages)))
    return Workload(folder / "spec.txt", folder / "wheels", f"{packages} generated packages")
