"""`pack`: a built environment as one file, for a worker that has nothing installed."""

import contextlib
import functools
import hashlib
import logging
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from envkit._model.errors import bad_input, failure
from envkit._model.files import StrPath, replacing
from envkit._model.lazy import Unpack
from envkit._model.options import TaskOptions
from envkit._model.secrets import redact
from envkit._model.target import Target
from envkit._model.temporary import temporary_folder
from envkit._model.urls import is_address
from envkit._remote import output_file
from envkit._store.inventory import FOLDER
from envkit.shipping.gathering import Source, open_portable
from envkit.shipping.portable.archives import GZIP_START, write_tar_gz
from envkit.shipping.portable.environment import Portable
from envkit.shipping.portable.layers import FORMAT
from envkit.shipping.portable.tree import Member
from envkit.shipping.portable.worker import shell_code

logger = logging.getLogger(__name__)

# The traps come first, so that a file which ends or is garbled within these very lines is refused too. A second shell
# reads the rest: each child of this one would close the file, which is a request to a shared disk's server.
# A closing # takes the carriage return that a copy in text mode adds.
_START = """\
#!/bin/sh
trap 'echo "error[download-incomplete]: $0 is cut off; copy it again" >&2; exit 78' 0 #
ek_sum={sha256}
"""
_CHECKED = """\
# envkit-pack {format}: a Python environment. Run `sh THIS_FILE -- COMMAND`, or `sh THIS_FILE --help`.
exec /bin/sh -c 'ek_end() {{ echo "error[$ek_code]: $0 $ek_said" >&2; exit 78; }} #
ek_code=hash-mismatch ek_said="was altered; copy it again, and not as text"; trap ek_end 0 #
for ek_name in stat dd tail sha256sum tar gzip; do
ek_code=command-not-found ek_said="needs $ek_name, which is not on the PATH"; command -v $ek_name >/dev/null || exit
done
ek_code=bad-input ek_said="is not the file: save the pack, and give sh its path"; [ -f "$0" ] || exit
ek_code=download-incomplete ek_said="is cut off, or has grown; copy it again"
[ "$(stat -Lc %s -- "$0")" -eq {size:<14} ] || exit
ek_code=hash-mismatch ek_said="was altered or damaged; copy it again"
ek_text=$(dd if="$0" bs={length:<6} count=1 status=none | tail -n +4)
[ "$(printf "%s\\n" "$ek_text" | sha256sum)" = "$1  -" ] || exit
trap - 0; set +euf; shift; eval "${{ek_text#*[#]code}}"' "$0" "$ek_sum" "$@"
#code
{code}ek_offsets='{offsets}'
{main}"""


def pack(
    spec: Source,
    output: StrPath,
    *,
    target: Target | None = None,
    python: StrPath | None = None,
    **options: Unpack[TaskOptions],
) -> Path:
    """Write the built environment as one file that needs no envkit, network or root, and return its path.

    Args:
        spec: What `ensure_env` takes, or a working environment: its folder, its Python or an `Env`.
        output: The file to write. `.sh` unpacks itself and runs a command, `.tar.gz` works wherever it is unpacked,
            and `.sqsh` wherever it is mounted. One that exists must be a pack, or empty. It may be an address.
        target: A Linux machine other than this one.
        python: As for `ensure_env`. Workers need the very version, unless this names only a minor one.
        **options: Those of `ensure_env`. Here `fetch_python` puts the Python itself in the file.

    Raises:
        EnvkitError: There is no such environment, it cannot be moved, or the file cannot be written.

    Example:
        >>> pack("requirements.txt", "job.sh", fetch_python=True)
        PosixPath('job.sh')
    """
    with output_file(output, "a pack", functools.partial(_holds, _kind(output).mark)) as path:
        if not os.access(path.absolute().parent, os.W_OK):  # say so before the work of building
            raise bad_input(path, "cannot write it: its folder is missing or read-only")
        with open_portable(spec, target=target, python=python, **options) as portable:
            write_pack(portable, path)
    return Path(redact(os.fspath(output)))


def write_pack(portable: Portable, output: StrPath) -> None:
    """Write the kind of pack that the name of `output` asks for, whole or not at all."""
    path = Path(output)
    logger.info("Writing %s", path.name)
    try:
        _kind(path).write(portable, path)
    except OSError as error:
        if error.filename and not os.path.exists(error.filename) and path.name[:48] not in str(error.filename):
            raise bad_input(error.filename, f"cannot read it: {error.strerror}") from None
        raise bad_input(path, f"cannot write it: {error.strerror}") from None


def _write_script(portable: Portable, path: Path) -> None:
    with replacing(path) as file:
        file.write(_header(portable, [0] * len(portable.layers), 0))
        offsets = []
        for layer in portable.layers:
            offsets.append(file.tell())
            layer.write(file)
        header = _header(portable, offsets, file.tell())
        file.seek(0)
        file.write(header)
    mode = path.stat().st_mode
    path.chmod(mode | (mode & 0o444) >> 2)


def _header(portable: Portable, offsets: Sequence[int], size: int) -> bytes:
    """Its length does not depend on the numbers."""
    places = "".join(f"{layer.id}:{offset:<15}" for layer, offset in zip(portable.layers, offsets, strict=True))

    def checked(length: int) -> bytes:
        parts = {"code": portable.shell(), "offsets": places, "main": shell_code("job")}
        return os.fsencode(_CHECKED.format(format=FORMAT, size=size, length=length, **parts))

    text = checked(len(_START.format(sha256="0" * 64)) + len(checked(0)))
    return _START.format(sha256=hashlib.sha256(text).hexdigest()).encode() + text


def _write_archive(portable: Portable, path: Path) -> None:
    with replacing(path) as file:
        write_tar_gz(portable.flat(), file)


def _write_image(portable: Portable, path: Path) -> None:
    """From a folder, since mksquashfs reads an archive only from version 4.5 on."""
    with temporary_folder(path.resolve().parent) as scratch:
        folder, image = Path(scratch, "env"), Path(scratch, "image")
        folder.mkdir()
        folder.chmod(0o755)
        for name, member in portable.flat():
            _put(member, folder / name)
        options = ["-noappend", "-all-root", "-no-xattrs", "-no-progress", "-no-recovery", "-mem", "64M"]
        result = subprocess.run(["mksquashfs", folder, image, *options], capture_output=True, text=True, check=False)
        if result.returncode:
            raise bad_input(path, f"cannot write it: mksquashfs failed\n{result.stderr.strip()}")
        os.replace(image, path.resolve())


def _put(member: Member, path: Path) -> None:
    if member.kind == "link":
        path.symlink_to(member.content)
        return
    if member.kind == FOLDER:
        path.mkdir()
    elif isinstance(member.source, bytes):
        path.write_bytes(member.source)
    else:
        shutil.copy2(member.source, path)
    path.chmod(0o644 if member.kind == "file" else 0o755)


class _Kind(NamedTuple):
    endings: tuple[str, ...]
    mark: bytes  # within the first lines of such a file
    write: Callable[[Portable, Path], None]


_KINDS = (
    _Kind((".sh",), b"\n# envkit-pack ", _write_script),
    _Kind((".tar.gz", ".tgz"), GZIP_START[:-2], _write_archive),
    _Kind((".sqsh", ".sqfs", ".squashfs"), b"hsqs", _write_image),
)


def _kind(output: StrPath) -> _Kind:
    name = urlsplit(str(output)).path if is_address(output) else os.fspath(output)
    kind = next((kind for kind in _KINDS if name.lower().endswith(kind.endings)), None)
    if kind is None:
        raise bad_input(output, "the name does not say what kind of pack to write", "end it in .sh, .tar.gz or .sqsh")
    if kind.write is _write_image and not shutil.which("mksquashfs"):
        fixes = ("install the package squashfs-tools", "or write a .tar.gz or a .sh")
        raise failure("command-not-found", "mksquashfs", "a .sqsh is made by mksquashfs, which is not on PATH", *fixes)
    return kind


def _holds(mark: bytes, path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return mark in file.read(300)
    return False
