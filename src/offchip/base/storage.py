"""The files of a bundle, by their names within it. No name leads out of the bundle."""

import codecs
import json
import posixpath
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from offchip.base import limits
from offchip.errors import ModelError

HEAD_BYTES = 1024  # enough to tell what a file is

_LFS_POINTER = re.compile(r"\s*version https://\S*(git-lfs|hawser)")
_HTML = re.compile(r"\s*<(!doctype html|html|head|body|!--|\?xml)", re.IGNORECASE)
_ROOTED = re.compile(r"/|\w+:")  # absolute, or on a drive, or a URL
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Storage(ABC):
    """A folder or an archive. Names are relative, with forward slashes, as `confined` gives."""

    @abstractmethod
    def shown(self, name: str) -> str:
        """The file as messages name it."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """The file's length, or None if there is no such file."""

    @abstractmethod
    def head(self, name: str, count: int = HEAD_BYTES) -> bytes:
        """The first `count` bytes of a file that exists."""

    @abstractmethod
    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """A file with this one's content, in which seeking is cheap."""

    def span(self, name: str, start: int, size: int) -> NDArray[np.uint8]:
        """Part of a file. It is read, not mapped, so that the user's file does not stay open."""
        data = np.empty(size, np.uint8)
        with reading(self.shown(name)), self.open(name) as file:
            file.seek(start)
            if file.readinto(data.data) != size:  # type: ignore[attr-defined]
                raise ValueError("it changed while it was being read")
        return data

    def exists(self, name: str) -> bool:
        return self.size(name) is not None

    def missing(self, name: str) -> ModelError:
        return ModelError(
            f"{self.shown(name)} is missing.",
            remedy="Copy or download the whole model.",
            file=self.shown(name),
        )

    def require(self, name: str, what: str) -> int:
        """Return the size of a file, having checked that nothing else stands in its place."""
        size = self.size(name)
        if size is None:
            raise self.missing(name)
        if fault := failed_download(self.shown(name), self.head(name), size, what):
            raise fault
        return size

    def read(self, name: str, what: str, limit: int) -> bytes:
        size = self.require(name, what)
        if size > limit:
            raise ModelError(
                f"{self.shown(name)} has {size:,} bytes, past the limit of {limit:,} for {what}.",
                file=self.shown(name),
            )
        return self.head(name, size)

    def text(self, name: str, what: str) -> str:
        return decoded(self.read(name, what, limits.TEXT_BYTES))

    def json(self, name: str, what: str) -> Any:
        try:
            return json.loads(self.text(name, what))
        except json.JSONDecodeError as error:
            raise ModelError(
                f"this is not valid JSON: {error.msg}.", file=self.shown(name), place=error.lineno
            ) from None
        except (RecursionError, ValueError):
            raise ModelError(
                f"{self.shown(name)} nests too deeply, or holds too long a number.",
                file=self.shown(name),
            ) from None


class Folder(Storage):
    """A bundle on disk. Symbolic links are followed, as long as they end at a regular file."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def shown(self, name: str) -> str:
        return str(self.root / name)

    def size(self, name: str) -> int | None:
        with reading(self.shown(name)):
            try:
                status = self.on_disk(name).stat()
            except (FileNotFoundError, NotADirectoryError):
                return None
        if not stat.S_ISREG(status.st_mode):  # opening a pipe or a device could block for ever
            raise ModelError(f"{self.shown(name)} is not a regular file.", file=self.shown(name))
        return status.st_size

    def head(self, name: str, count: int = HEAD_BYTES) -> bytes:
        with reading(self.shown(name)), self.open(name) as file:
            return file.read(count)

    def open(self, name: str) -> BinaryIO:
        return self.on_disk(name).open("rb")

    def on_disk(self, name: str) -> Path:
        return self.root / name


@contextmanager
def reading(shown: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # ValueError: a name that the system cannot spell
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot read {shown}: {cause}.", file=shown) from error


def confined(base: str, relative: str) -> str | None:
    """Join two names, or return None if the result would leave the bundle on any system."""
    name = posixpath.normpath(posixpath.join(base, relative))
    if _ROOTED.match(relative) or _ROOTED.match(name) or "\\" in relative or "\0" in relative:
        return None
    # Windows drops trailing dots and spaces, so there ".. " is a parent too.
    return name if name == "." or all(part.strip(". ") for part in name.split("/")) else None


def encoding_of(head: bytes) -> str:
    """UTF-8, 16 or 32, by the first bytes of a text."""
    encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), "utf-8-sig")
    if encoding == "utf-8-sig" and 0 in head[:2]:
        return "utf-16-le" if head[0] else "utf-16-be"
    return encoding


def decoded(data: bytes) -> str:
    """Text as any editor may have saved it: UTF-8, 16 or 32, with any line ending."""
    text = data.decode(encoding_of(data), errors="replace").lstrip("\ufeff").rstrip("\0\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_lfs_pointer(head: bytes) -> bool:
    return _LFS_POINTER.match(decoded(head)) is not None


def failed_download(file: str, head: bytes, size: int, what: str) -> ModelError | None:
    """Say what a failed download left in a file's place, if that is what this is."""
    if size == 0:
        cause, remedy = f"is empty, and should hold {what}", "Copy or download it again."
    elif is_lfs_pointer(head):
        cause, remedy = f"is a Git LFS pointer ({size} bytes), not {what}", "Run `git lfs pull`."
    elif _HTML.match(decoded(head)):
        cause = f"is an HTML page, not {what}"
        remedy = "Download the raw file, not the page that shows it."
    else:
        return None
    return ModelError(f"{file} {cause}.", remedy=remedy, file=file)
