"""Telling what a file is without loading it, or any library that could."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from offchip.base.storage import decoded

_HEAD_BYTES = 8192
_MOST_FIELDS = 16
_NUMBER, _SIZED = 0, 2  # protobuf's wire types
_FIXED_BYTES = {1: 8, 5: 4}  # of its other wire types

Buffer = bytes | mmap.mmap


class Field(NamedTuple):
    """One field of a protobuf message, and where its content lies."""

    number: int
    start: int
    end: int


class Clues(NamedTuple):
    """What the start of a file shows. A folder, or a file that cannot be read, shows nothing."""

    path: Path
    head: bytes = b""
    # The numbers of the first few fields, if it starts with a version as Core ML and ONNX do.
    fields: frozenset[int] = frozenset()

    @classmethod
    def of(cls, path: Path) -> Self:
        try:
            with mapped(path) as data:
                return cls.within(path, data)
        except (OSError, ValueError):
            return cls(path)

    @classmethod
    def within(cls, path: Path, data: Buffer) -> Self:
        first = zip(range(_MOST_FIELDS), fields(data, 0, len(data)), strict=False)
        numbers = (field.number for _, field in first) if data[:1] == b"\x08" else ()
        return cls(path, data[:_HEAD_BYTES], frozenset(numbers))

    @property
    def text(self) -> str:
        return decoded(self.head)


@contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    if not path.is_file():  # opening a pipe or a device could block for ever
        raise ValueError("it is not a regular file")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def fields(data: Buffer, start: int, end: int) -> Iterator[Field]:
    """The fields of the message in `data[start:end]`, up to any damage."""
    end = min(end, len(data))
    while start < end:
        key, start = _varint(data, start)
        number, wire_type = divmod(key, 8)
        if wire_type == _NUMBER:
            size = _varint(data, start)[1] - start
        elif wire_type == _SIZED:
            size, start = _varint(data, start)
        elif wire_type in _FIXED_BYTES:
            size = _FIXED_BYTES[wire_type]
        else:
            return
        yield Field(number, start, start + size)
        start += size


def _varint(data: Buffer, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends."""
    value, digits = 0, data[start : start + 10]
    for count, byte in enumerate(digits):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    return value, start + len(digits)
