"""From the evidence of a failed import or command to its cause."""

import dataclasses
import re
import signal

from envkit._faults import dependencies, interpreter, native
from envkit._faults.causes import Advice, Cause, Kind, Rebuild, Reinstall
from envkit._faults.evidence import Evidence, Package
from envkit._faults.scene import Scene
from envkit._faults.suspects import likeliest
from envkit._faults.tables import OLDER_CPUS
from envkit._faults.tracebacks import Raised, read_chains

_RULES = [*native.RULES, dependencies.known_break, *interpreter.RULES, *dependencies.RULES]
_ILLEGAL = re.compile(
    r"(?i:illegal instruction)|illegal hardware instruction|SIGILL|compiled to use \w+ instructions, but"
)
_CRASH = re.compile(r"Segmentation fault|SIGSEGV|Bus error")
_TAIL = 100_000


def judge_run(evidence: Evidence) -> Cause | None:
    """The cause of the failure that ended a process. Of one that passed, what its warnings show, if anything."""
    chain = (read_chains(evidence.output) or [[_bare(evidence)]])[-1]
    if evidence.ending == "passed":  # torch, for one, only warns that NumPy is unusable
        cause = native.numpy_abi(Scene(evidence, _bare(evidence)))
        return cause if cause and not cause.guess else None
    return _by_ending(Scene(evidence, chain[-1])) or _by_exception(evidence, chain)


def judge_log(evidence: Evidence) -> list[Cause]:
    """The cause of each failure in a log, where it can be told. Each culprit comes once."""
    causes = []
    for chain in read_chains(evidence.output) or [[_bare(evidence)]]:
        cause = _by_ending(Scene(evidence, chain[-1])) or _by_exception(evidence, chain)
        if cause.kind is not Kind.UNKNOWN or cause.user:
            causes.append(cause)
    # NumPy, for one, prints several tracebacks for one fault; a package's last words may hide the first.
    known = [cause for cause in causes if cause.kind is not Kind.UNKNOWN] or causes[-1:]
    return list({cause.culprit: cause for cause in known}.values())


def running_files(evidence: Evidence) -> dict[Package, str]:
    """The packages in the last traceback, innermost first, each with its innermost file."""
    files: dict[Package, str] = {}
    for raised in (read_chains(evidence.output) or [[]])[-1]:
        for frame in reversed(raised.frames):
            if owner := evidence.owner(frame.path):
                files.setdefault(owner, frame.path)
    return files


def _bare(evidence: Evidence) -> Raised:
    """Output with no traceback in it, as from the loader or a shell."""
    return Raised("", evidence.output[-_TAIL:])


def _by_exception(evidence: Evidence, chain: list[Raised]) -> Cause:
    first = len(chain) - 1
    while first and chain[first].deliberate:
        first -= 1
    # An exception that was caught and wrapped has only the frames from the `try` inwards.
    whole = [
        raised._replace(frames=(*(f for later in chain[:index:-1] for f in later.frames[:-1]), *raised.frames))
        for index, raised in enumerate(chain)
    ]
    scenes = [Scene(evidence, raised) for raised in whole[first:]]
    causes = (_blamed(cause, scene) for scene in scenes for rule in _RULES if (cause := rule(scene)))
    return next(causes, None) or _blamed(likeliest(scenes[0]), scenes[0])


def _blamed(cause: Cause, scene: Scene) -> Cause:
    return dataclasses.replace(cause, error=scene.raised.headline if scene.raised.type else "")


def _by_ending(scene: Scene) -> Cause | None:
    evidence, user = scene.evidence, scene.user()
    name, suspects = user.name if user else evidence.module or "a compiled package", (user,) if user else ()
    frames = [frame for frame in scene.raised.frames if not frame.path.startswith("<")]
    facts = {"path": frames[-1].path if frames else "", "level": evidence.cpu_level or ""}
    said = scene.text if scene.raised.type in ("", "Fatal Python error") or evidence.status is None else ""
    is_illegal = evidence.status == -signal.SIGILL or _ILLEGAL.search(said)
    if (is_illegal or evidence.ending == "signal") and (shadowed := native.shadowed(scene)):
        return shadowed
    if is_illegal:
        other = Advice("run it on a newer processor, or give the virtual machine the host's")
        cures = (*([OLDER_CPUS.get(name) or Rebuild(name)] if user else []), other)
        return Cause(Kind.ILLEGAL_INSTRUCTION, name, user, cures, suspects, facts=facts)
    crash = _CRASH.search(said)
    if evidence.ending == "signal" or crash:
        if not scene.raised.frames and (cause := native.library_missing(scene)):  # it said why, and aborted
            return cause
        facts["signal"] = crash[0] if crash else _signal_name(-(evidence.status or 0))
        return Cause(Kind.CRASHED, name, user, (Reinstall(name),) if user else (), suspects, facts=facts)
    if evidence.ending == "hung":
        return Cause(Kind.HUNG, name, user, (Advice("allow more time with --timeout"),), suspects, facts=facts)
    if evidence.ending == "flooded":
        return Cause(Kind.FLOODED, name, user, (), suspects)
    if evidence.ending == "exited":
        error = evidence.output.strip().rpartition("\n")[2][-400:]
        return Cause(
            Kind.EXITED,
            name,
            user,
            (),
            suspects,
            error=error,
            facts={"status": "" if evidence.status is None else str(evidence.status)},
        )
    return None


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")
