"""Reading the binary files of a compiled bundle."""

import struct
from typing import Any

import numpy as np

from offchip.errors import ModelError
from offchip.spec import Array, Labels

STRING_LABELS, INTEGER_LABELS = 100, 101


class Cursor:
    """Little-endian fields, in order."""

    def __init__(self, data: bytes, origin: str) -> None:
        self._data = data
        self._position = 0
        self.origin = origin

    @property
    def left(self) -> int:
        return len(self._data) - self._position

    def damaged(self) -> ModelError:
        return ModelError(
            f"{self.origin} is truncated or damaged.",
            remedy="Copy or download it again.",
            file=self.origin,
        )

    def take(self, count: int) -> bytes:
        if count > self.left:
            raise self.damaged()
        self._position += count
        return self._data[self._position - count : self._position]

    def align(self, size: int) -> None:
        self.take(-self._position % size)

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def number(self, layout: str) -> int:
        return self.numbers(layout)[0]

    def array(self, dtype: Any, count: int) -> Array:
        return np.frombuffer(self.take(count * np.dtype(dtype).itemsize), dtype)

    def sized(self) -> bytes:
        return self.take(self.number("<Q"))

    def string(self) -> str:
        return self.sized().decode(errors="replace")

    def labels(self, kind: int) -> Labels:
        """A count, and then so many strings or integers."""
        count = self.number("<Q")
        if kind == STRING_LABELS:
            return tuple(self.string() for _ in range(count))
        if kind == INTEGER_LABELS:
            return tuple(self.array("<i8", count).tolist())
        raise self.damaged()
