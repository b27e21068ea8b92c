"""Writing files so that they appear whole or not at all."""

import errno
import os
import re
import secrets
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from offchip.errors import InputError

StrPath = str | os.PathLike[str]


_PARTIAL = re.compile(r"\.(.*)\.[0-9a-f]{8}\.partial", re.DOTALL)
_LONGEST_STEM = 200  # in bytes; most file systems allow a name of 255


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once the block has finished without an error."""
    partial = path.parent / f".{_stem(path)}.{secrets.token_hex(4)}.partial"
    try:
        with writing(path):
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A path of the same name, in a hidden folder on the same disk."""
    real = path.resolve()
    with writing(path):
        folder = tempfile.TemporaryDirectory(".partial", ".offchip-", real.parent, True)
    with folder as name:
        draft = Path(name, real.name)
        try:
            yield draft
        except InputError as error:
            if isinstance(error.__cause__, OSError) and error.file == str(draft):
                with writing(path):  # which names the user's path, not the hidden one
                    raise error.__cause__ from None
            raise


def remove_partials(paths: Iterable[Path]) -> None:
    """Remove what `whole_file` left of these files in a process that was killed."""
    stems: dict[Path, set[str]] = {}
    for path in paths:
        stems.setdefault(path.parent, set()).add(_stem(path))
    for folder, own in stems.items():
        for file in folder.glob(".*.partial"):
            if (name := _PARTIAL.fullmatch(file.name)) and name[1] in own:
                with suppress(OSError):
                    file.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Word a failure of the system as one to write `path`."""
    try:
        yield
    except OSError as error:
        has_folder = os.path.isdir(path.parent)  # noqa: PTH112 (this one never raises)
        cause = error.strerror if has_folder else f"there is no folder {path.parent}"
        raise InputError(f"cannot write {path}: {cause or error}.", file=path) from error


def opened_while_in_use(path: Path) -> BinaryIO:
    """Open for reading even a `NamedTemporaryFile` that is still open, as Windows refuses to."""
    if sys.platform != "win32":
        return path.open("rb")
    else:  # noqa: RET505 (mypy passes over only a whole branch)
        import ctypes
        import msvcrt

        read, share_all, existing = 0x80000000, 7, 3
        create = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
        create.restype = ctypes.c_ssize_t
        handle = create(str(path), read, share_all, None, existing, 0, None)
        if handle == -1:
            raise ctypes.WinError(ctypes.get_last_error())
        return os.fdopen(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb")


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def require_room(folder: Path, size: int) -> None:
    """Raise the OSError of a full disk now, and not after filling it."""
    if 0 < (free := shutil.disk_usage(folder).free) < size:  # some file systems always say 0
        unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6)
        needed, left = (f"{count / scale:,.1f} {unit}" for count in (size, free))
        raise OSError(errno.ENOSPC, f"it needs {needed}, and the disk has {left} free")


def writable_path(name: StrPath) -> Path:
    """The path of a file to write later. What would make that fail is refused now."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on an unknown ~user)
    with writing(path):
        if path.is_dir() or os.fspath(name).endswith(("/", os.sep)):
            raise InputError(f"cannot write {name}: it is a folder.", remedy="Name a file in it.")
        tempfile.TemporaryFile(dir=path.parent).close()
    return path


def _stem(path: Path) -> str:
    name = os.fsencode(path.name)
    return path.name if len(name) <= _LONGEST_STEM else f"{path.name[:32]}~{zlib.crc32(name):08x}"
