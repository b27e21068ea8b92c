"""Writing files so that they appear whole or not at all."""

import os
import secrets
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
