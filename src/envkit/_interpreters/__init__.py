"""Finding a Python, and never another."""

from envkit._interpreters.finding import find_interpreter, local_target, named_version, version_of
from envkit._interpreters.interpreter import Interpreter

__all__ = ["Interpreter", "find_interpreter", "local_target", "named_version", "version_of"]
