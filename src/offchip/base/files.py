"""Writing files so that they appear whole or not at all."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from offchip.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once the block has finished without an error."""
    partial = path.parent / f".{path.name[:64]}.{secrets.token_hex(4)}.partial"
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        cause = error.strerror if path.parent.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"cannot write {path}: {cause or error}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def require_room(folder: Path, size: int) -> None:
    """Raise the OSError of a full disk now, and not after filling it."""
    if 0 < (free := shutil.disk_usage(folder).free) < size:  # some file systems always say 0
        cause = f"it needs {size / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} GB free"
        raise OSError(errno.ENOSPC, cause)


def writable_path(name: StrPath) -> Path:
    """The path of a file to write later. What would make that fail is refused now."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on an unknown ~user)
    try:
        if path.is_dir() or os.fspath(name).endswith(("/", os.sep)):
            raise InputError(f"cannot write {name}: it is a folder.", remedy="Name a file in it.")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {path.parent}.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from error
    return path
