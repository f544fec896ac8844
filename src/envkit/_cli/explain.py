"""`envkit explain`."""

import os
import shlex
import sys
from typing import TYPE_CHECKING

import click

from envkit._cli.command import command
from envkit._cli.options import ANY_PATH, SPEC_SUFFIXES, json_option, spec_options
from envkit._cli.output import finish, working
from envkit._cli.targets import declared_targets, target_options
from envkit._model.options import SpecOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


@command("explain", "envkit explain -r requirements.txt --python 3.12", "envkit explain --log failed-install.txt")
@click.argument("lines", nargs=-1, metavar="[REQUIREMENT|WHEEL]...")
@click.option(
    "-r",
    "--requirement",
    "specs",
    multiple=True,
    type=ANY_PATH,
    metavar="SPEC",
    help="A requirements file, project or lock.",
)
@click.option(
    "--log", type=ANY_PATH, metavar="FILE", help="Explain pip's or uv's failure in this log; - is standard input."
)
@click.option("--matrix", is_flag=True, help="Show where there are wheels, by Python and platform.")
@target_options
@spec_options
@json_option
def explain_command(
    lines: tuple[str, ...],
    specs: tuple[str, ...],
    log: str | None,
    matrix: bool,
    pythons: tuple[str, ...],
    platforms: tuple[str, ...],
    pip: str | None,
    cuda_driver: str | None,
    gpu: str | None,
    fingerprints: tuple[str, ...],
    as_json: bool,
    **options: "Unpack[SpecOptions]",
) -> None:
    """Say why an install fails, with fixes that were tried.

    With no --python, --platform or --target, it is for this machine. With nothing to explain, it is for the project
    in this folder.
    """
    if log is not None and (lines or specs or matrix):
        raise click.UsageError("--log takes no requirements, -r or --matrix")
    if log is None and not (lines or specs):
        specs = (os.curdir,)
    if len(lines) == 1 and not specs and os.path.isdir(lines[0]) and (lines[0][0] == "." or os.path.dirname(lines[0])):
        lines, specs = (), lines  # a bare name is a package, even beside a folder of that name
    files = [line for line in lines if _names_a_spec(line)]  # -r was forgotten
    lines, specs = tuple(line for line in lines if line not in files), (*specs, *files)
    alone = len(specs) == 1 and not lines
    spec = specs[0] if alone else [*lines, *(f"-r {shlex.quote(path)}" for path in specs)]
    with working(as_json=as_json):
        if log is not None:
            from envkit.diagnosis.logs.verdict import explain_log

            known = declared_targets(pythons, platforms, pip, cuda_driver, gpu, fingerprints)
            facts = {"python": bool(pythons or fingerprints), "platform": bool(platforms or fingerprints)}
            if len(known) > 1:
                raise click.UsageError("a log comes from one machine: give one --python and one --platform")
            told = {name: getattr(known[0], name) for name, given in facts.items() if given}
            report = explain_log(_read_log(log), pip=pip, **told, **options)
        elif matrix:
            from envkit.diagnosis.matrix import wheel_matrix

            targets = declared_targets(pythons, platforms, pip, cuda_driver, gpu, fingerprints)
            rows = [target.python for target in targets] if pythons or fingerprints else []
            columns = [target.platform for target in targets] if platforms or fingerprints else []
            report = wheel_matrix(spec, pythons=rows, platforms=columns, pip=pip, **options)
        else:
            from envkit._model.target import Target
            from envkit.diagnosis.explanation import explain
            from envkit.formats.reading import read_spec

            # A file may name its Python, which a --platform then goes with.
            read = read_spec(spec, **options) if alone and not specs[0].endswith(".whl") else None
            default = read.python_on(Target(platform=next(iter(platforms), ""))) if read else None
            targets = declared_targets(pythons, platforms, pip, cuda_driver, gpu, fingerprints, default_python=default)
            report = explain(read or spec, targets=targets, **options)
    is_for_here = not (matrix or platforms or fingerprints)  # repair runs what it tries
    finish(report, as_json=as_json, spec=(specs[0] if alone else "SPEC") if is_for_here else None)


def _names_a_spec(line: str) -> bool:
    if line.startswith(("https://", "http://", "s3://")):
        return line.partition("?")[0].endswith(SPEC_SUFFIXES)
    return line.endswith(SPEC_SUFFIXES) and os.path.isfile(line)


def _read_log(path: str) -> str:
    from envkit._model.files import decode, read_text
    from envkit.diagnosis.logs.verdict import LARGEST_LOG

    return decode(sys.stdin.buffer.read(LARGEST_LOG + 1)) if path == "-" else read_text(path, limit=LARGEST_LOG)
