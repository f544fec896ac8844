"""What an action raises. Every error carries a report."""

import envkit


class EnvkitError(Exception):
    """An action failed; `report` says why.

    Example:
        >>> try:
        ...     ensure_env(["no-such-project"])
        ... except EnvkitError as error:
        ...     print(error.report.findings[0].code)
        no-such-project
    """

    def __init__(self, report: "envkit.Report") -> None:
        super().__init__(report)
        self.report = report


class InputError(EnvkitError):
    """An argument or a file could not be read."""


class UndeterminedError(EnvkitError):
    """envkit could not find out: an index, an interpreter or a worker did not answer."""


class Stopped(BaseException):
    """The call was cancelled, or its time ran out. Like `KeyboardInterrupt`, it passes every handler of errors."""


def error_for(report: "envkit.Report") -> EnvkitError:
    return {2: InputError, 3: UndeterminedError}.get(report.exit_status, EnvkitError)(report)
