"""Temporary folders, and removing them as far as the system allows."""

import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path


def scratch() -> Path:
    """A new temporary folder."""
    return Path(tempfile.mkdtemp(prefix="offchip-"))


def discard(path: Path) -> int:
    """Remove a folder, as far as that is allowed, and return the bytes freed."""
    size = bytes_in(path)
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()  # if something other than a folder has taken the name
    return size - bytes_in(path)


def discard_with(owner: object, path: Path) -> None:
    """Remove a folder when its owner goes, but not when a forked copy of the owner does."""
    maker = os.getpid()
    weakref.finalize(owner, lambda: os.getpid() == maker and discard(path))


def bytes_in(folder: Path) -> int:
    try:
        return sum(path.stat().st_size for path in folder.rglob("*") if not path.is_dir())
    except OSError:
        return 0
