"""From what the probe prints to a fingerprint."""

import json
from collections.abc import Mapping
from typing import Any

from envkit._model.files import MEGABYTE
from envkit.fingerprints.fingerprint import SIZE_LIMIT, Fingerprint, misfit

# A worker's fingerprint, or the reason that it gave none.
Answer = Fingerprint | str

SEEDS = ("pip", "setuptools", "wheel")
TOO_LARGE = f"its answer is larger than the limit of {SIZE_LIMIT // MEGABYTE} MB"


def read_answer(output: str) -> Answer:
    """Find the answer among whatever else the interpreter printed as it started and ended."""
    if len(output) > SIZE_LIMIT:
        return TOO_LARGE
    start = output.rfind('{"identity":')
    if start < 0:
        return last_words(output) or "it printed no answer"
    try:
        answer, _ = json.JSONDecoder().raw_decode(output, start)
    except (ValueError, RecursionError):
        return "its answer is cut off or garbled"
    if place := misfit(answer):
        return f"its answer is garbled at {place.strip('/')}"
    _leave_out_seeds(answer["identity"], answer["context"])
    return Fingerprint(answer["identity"], answer["context"])


def last_words(output: str) -> str:
    """The end of what a failed command printed, on one line."""
    lines = [line.strip() for line in output[-2000:].splitlines() if line.strip()]
    return " / ".join(lines[-3:])[-400:]


def applies(marker: str, markers: Mapping[str, str]) -> bool:
    """Whether a requirement holds on a machine. One that cannot be read is taken to."""
    if not marker:
        return True
    from packaging.markers import Marker, UndefinedEnvironmentName

    try:
        return Marker(marker).evaluate(dict(markers))
    except (ValueError, UndefinedEnvironmentName, RecursionError):
        return True


def _leave_out_seeds(identity: dict[str, Any], context: dict[str, Any]) -> None:
    """pip, setuptools and wheel that nothing requires tell only how the environment was made."""
    markers = context["machine"]["markers"]
    others = [package for name, package in context["packages"].items() if name not in SEEDS]
    for seed in SEEDS:
        if any(applies(marker, markers) for package in others for marker in package["requires"].get(seed, ())):
            continue
        for part in ("packages", "conda", "shadows", "duplicates"):
            identity[part].pop(seed, None)
        identity["overlaps"] = {pair: files for pair, files in identity["overlaps"].items() if seed not in pair.split()}
