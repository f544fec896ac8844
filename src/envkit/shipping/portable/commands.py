"""Commands that start the Python beside them, and the files of an environment that stand in for a venv's own."""

import os
import posixpath
import re
import shlex
from collections.abc import Mapping

from envkit._layer.commands import interpreter_of
from envkit._store.inventory import FOLDER
from envkit.shipping.portable.tree import Member, Tree, is_interpreter
from envkit.shipping.portable.worker import assignments, shell_code

MOVED_PTH = "_envkit_moved.pth"  # the probe knows this name

# Python reads a line that starts with a form feed and # as a comment, and sh as a command that fails. Unlike the usual
# string, that leaves the script its docstring and its __future__ imports. The probe knows this form.
# An upper layer links to the command, and has its own envkit-run and its own Python.
_START = (
    '#!/bin/sh\n\f#/ 2>/dev/null; p=$0; [ -e "${{p%/*}}/envkit-run" ] || p=$(readlink -f -- "$0"); '
    'exec "${{p%/*}}/{python}"{options} "$0" "$@"{coding}\n'
)
_ACTIVATORS = re.compile(r"(?i)bin/((de)?activate(\.\w+|_this\.py)?|pydoc\.bat|\.python-\d)")
_AFTER_LAUNCHER = (
    "import os, sys; e = sys.executable; e[:-1].endswith('/.python-') and (os.close(int(e[-1])),"
    " setattr(sys, 'executable', e[:-9] + 'python'), getattr(sys, '_base_executable', e) == e"
    " and setattr(sys, '_base_executable', os.path.realpath('/proc/self/exe')))\n"
)
# conda's OpenSSL looks for certificates in the folder where it was installed.
_CERTIFICATES = (
    "import os, sys; c = os.path.join(sys.base_prefix, 'ssl', 'cacert.pem');"
    " os.path.exists(c) and os.environ.setdefault('SSL_CERT_FILE', c)\n"
)


def move_commands(tree: Tree) -> None:
    """Rewrite each script that names one of the environment's programs by its full path."""
    scripts = [path for path, one in tree.items() if one.is_file and path.startswith(("bin/", "libexec/", "sbin/"))]
    for path in scripts:
        member = tree[path]
        if member.read(2) != b"#!" or not (named := interpreter_of(text := member.read())):
            continue
        (program, *options), rest = named[0], text[named[1] :]
        inside = tree.inside(program) if os.path.isabs(program) else None
        if inside and is_interpreter(inside):
            coding = re.match(rb"[ \t]*#.*?(coding[:=][ \t]*[-\w.]+)", rest)  # it must stay within two lines
            start = _START.format(
                python=posixpath.relpath("bin/python", posixpath.dirname(path)),
                options="".join(f" {shlex.quote(option)}" for option in options),
                coding=f" # {coding[1].decode()}" if coding else "",
            )
            tree.rewrite(path, os.fsencode(start) + rest)
        elif inside and inside.startswith("bin/"):
            words = [*["-S"] * bool(options), inside.removeprefix("bin/"), *options]
            tree.rewrite(path, os.fsencode(f"#!/usr/bin/env {' '.join(words)}\n") + rest)


def remove_scaffold(tree: Tree) -> None:
    """Take out what makes the folder a venv of this machine's Python."""
    if not tree.is_conda:
        tree.remove(path for path in tree.children("bin") if is_interpreter(path) or _ACTIVATORS.fullmatch(path))
    tree.remove(["pyvenv.cfg", "bin/activate", "bin/envkit-run", f"{tree.site}/{MOVED_PTH}"])


def activation(variables: Mapping[str, str], prefix: str, *, conda: bool) -> dict[str, Member]:
    """bin/activate and bin/envkit-run. Where one of the `variables` names `prefix`, it will name the new folder."""
    settings = {"CONDA_PREFIX": prefix, "PYTHONNOUSERSITE": "1"} if conda else {"VIRTUAL_ENV": prefix}
    text = shell_code("activate")
    for name, value in {**variables, **settings}.items():
        parts = '"$_envkit_env"'.join(part and shlex.quote(part) for part in value.split(prefix))
        text += f"export {name}={parts}\n" if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else ""
    if conda:
        text += 'for _envkit_file in "$_envkit_env"/etc/conda/activate.d/*.sh; do\n'
        text += '[ ! -e "$_envkit_file" ] || . "$_envkit_file"\ndone\n'
    run = "#!/bin/sh\n" + shell_code("fail", "owners", "run")
    return {
        "bin/activate": Member.of(text + "unset _envkit_env _envkit_file\n"),
        "bin/envkit-run": Member.of(run, "program"),
    }


def venv_files(tree: Tree, python: str, command: str, *, system_site: bool) -> dict[str, Member]:
    """All of a venv but bin/python. Its settings name no `home`, so Python goes by where that link leads."""
    settings = f"version_info = {python}\ninclude-system-site-packages = {str(system_site).lower()}\n"
    members = {"pyvenv.cfg": Member.of(settings)}
    if not tree.is_conda:
        members |= {f"bin/{name}": Member("link", "python") for name in ("python3", command)}
        members |= {"bin": Member(FOLDER)} | ({} if "lib64" in tree else {"lib64": Member("link", "lib")})
    return members


def launcher(site: str, variables: Mapping[str, object]) -> dict[str, Member]:
    """A bin/python that looks for the worker's Python at each start."""
    text = "#!/bin/sh\n" + assignments(variables) + shell_code("fail", "python", "machine", "launcher")
    links = {f"bin/.python-{number}": Member("link", f"/proc/self/fd/{number}") for number in range(3, 10)}
    return {"bin/python": Member.of(text, "program"), f"{site}/{MOVED_PTH}": Member.of(_AFTER_LAUNCHER), **links}


def certificates(site: str) -> dict[str, Member]:
    return {f"{site}/{MOVED_PTH}": Member.of(_CERTIFICATES)}
