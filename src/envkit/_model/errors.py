"""Making the error for one finding."""

from envkit._model.exceptions import EnvkitError, InputError, UndeterminedError, error_for

__all__ = ["EnvkitError", "InputError", "UndeterminedError", "bad_input", "error_for", "failure"]


def failure(code: str, subject: str, message: str, *fixes: str) -> EnvkitError:
    """Return the error for a single finding, ready to raise."""
    from envkit._model.report import Finding, Report  # dataclasses is too slow an import for the reuse path

    return error_for(Report([Finding(code, "error", subject, message, fixes)]))


def bad_input(subject: object, problem: str, *fixes: str) -> EnvkitError:
    """Return the error for unreadable input; `subject` is the file, `file:line` or value at fault."""
    return failure("bad-input", str(subject), f"{subject}: {problem}", *fixes)
