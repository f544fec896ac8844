"""Arguments in; text, JSON and exit status out."""

import atexit
import gc
import sys


def main() -> None:
    gc.set_threshold(200_000)  # listings and fingerprints are many small objects with no cycles
    atexit.register(gc.freeze)  # and need no collecting on the way out
    if sys.argv[1:2] == ["run"]:
        from envkit._cli.quick_run import run_if_ready

        run_if_ready(sys.argv[2:])
    from envkit._cli.program import program

    program(prog_name="envkit")
