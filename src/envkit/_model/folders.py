"""Where envkit keeps its store and its caches, also for a job whose home folder is missing or read-only."""

import contextlib
import os
import stat
import sys

from envkit._model import caller
from envkit._model.errors import bad_input, failure


def home_folder() -> str | None:
    """The user's home, or None where there is none: a container's arbitrary uid, in a job that gets no HOME."""
    home = caller.expanduser("~")
    return home if os.path.isabs(home) else None


def default_store() -> str:
    """`envkit` in the user's cache folder or, with no home, a folder of the user's own among the temporary files."""
    try:
        return _user_cache() or _private_temporary_folder()
    except OSError as error:
        message = f"there is no home folder, and no temporary one will do for the store: {error}"
        raise failure("store-unwritable", "store", message, "name a folder with --store or ENVKIT_STORE") from None


def cache_folder(name: str) -> str:
    """The folder for the cache called `name`, created if need be.

    It lies in the first of these that can be written: the user's cache folder, `ENVKIT_STORE`, and a folder of the
    user's own among the temporary files. If none can, the first is returned all the same, to be read from.
    """
    roots = [root for root in (_user_cache(), caller.expanduser(caller.environ().get("ENVKIT_STORE", ""))) if root]
    folders = [caller.abspath(os.path.join(root, name)) for root in roots if not root.startswith("~")]
    if writable := next(filter(_can_write, folders), None):
        return writable
    try:
        spare = os.path.join(_private_temporary_folder(), name)
    except OSError:
        if not folders:
            raise
        return folders[0]
    return spare if _can_write(spare) or not folders else folders[0]


def config_folder(program: str) -> str | None:
    """Where the user's settings for another program are; None with no home folder."""
    if sys.platform == "linux":  # platformdirs would read the process's variables, and not the call's
        chosen, home = caller.environ().get("XDG_CONFIG_HOME", "").strip(), home_folder()
        return os.path.join(chosen, program) if chosen else home and os.path.join(home, ".config", program)
    else:  # noqa: RET505
        import platformdirs

        return platformdirs.user_config_dir(program, appauthor=False, roaming=True)


def searchable(folder: str) -> str:
    """A name for a folder of programs that PATH can hold: itself or, if it has PATH's separator, one through a link."""
    if os.pathsep not in folder:
        return folder
    import hashlib

    parent, name = os.path.split(folder)  # Python looks for its environment above the folder that it was started from
    linked, name = (folder, "") if os.pathsep in name else (parent, name)
    try:
        links = cache_folder("links")
        links = _private_temporary_folder() if os.pathsep in links else links
        link = os.path.join(links, hashlib.sha256(os.fsencode(linked)).hexdigest()[:24])
        if os.pathsep not in link:
            with contextlib.suppress(FileExistsError):
                os.symlink(linked, link, target_is_directory=True)
            return os.path.join(link, name)
    except OSError:
        pass
    problem = f"PATH cannot hold a folder with {os.pathsep!r} in its name, and there is no place for a link to it"
    raise bad_input(folder, problem, "rename the folder, or set XDG_CACHE_HOME to one that you can write")


def _user_cache() -> str | None:
    if sys.platform == "linux":  # platformdirs' answer: importing it would add a tenth to a reuse
        chosen, home = caller.environ().get("XDG_CACHE_HOME", "").strip(), home_folder()
        folder = caller.expanduser(chosen) or (home and os.path.join(home, ".cache"))
        return os.path.join(folder, "envkit") if folder and not folder.startswith("~") else None
    else:  # noqa: RET505 - mypy needs the branch to know that it is for other systems
        import platformdirs

        return platformdirs.user_cache_dir("envkit", appauthor=False)


def _can_write(folder: str) -> bool:
    if os.access(folder, os.W_OK) and os.path.isdir(folder):
        return True
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _private_temporary_folder() -> str:
    import tempfile

    if sys.platform == "win32":  # where the temporary folder is the user's own
        return os.path.join(tempfile.gettempdir(), "envkit")
    else:  # noqa: RET505
        folder = os.path.join(tempfile.gettempdir(), f"envkit-user-{os.geteuid()}")
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.lstat(folder)  # anyone could have taken the name first
        if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o022:
            raise PermissionError(13, "another user could write to it; set HOME or XDG_CACHE_HOME", folder)
        return folder
