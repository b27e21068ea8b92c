"""model.espresso.weights: a count, an index and a size for each blob, and then the blobs."""

import math
from typing import Any

import numpy as np

from offchip.base.storage import Storage
from offchip.errors import ModelError
from offchip.formats.coreml.mil.tensors import check_size
from offchip.graph.weight import Weight
from offchip.spec import show_shape

_COUNT_BYTES, _ENTRY_BYTES = 8, 16
_MOST_BLOBS = 2**20


class Blobs:
    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self._name = storage, name
        self._extents: dict[int, tuple[int, int]] = {}  # start and size, by index
        length = storage.require(name, "the weights")
        count = int.from_bytes(storage.head(name, _COUNT_BYTES), "little")
        end = _COUNT_BYTES + count * _ENTRY_BYTES
        if end <= length and count <= _MOST_BLOBS:
            table = storage.span(name, _COUNT_BYTES, count * _ENTRY_BYTES).view("<u8")
            for index, size in table.reshape(-1, 2).tolist():
                self._extents[index] = end, size
                end += size
        if end > length or count > _MOST_BLOBS:
            raise ModelError(
                f"{storage.shown(name)} is truncated or damaged: it has {length:,} bytes, and its"
                f" table asks for {end:,}.",
                remedy="Copy or download it again.",
                file=storage.shown(name),
            )

    def weight(self, index: int, dtype: Any, shape: tuple[int, ...], spare: bool = False) -> Weight:
        """It is read only when it is needed. With `spare`, the blob may go on past it."""
        if index not in self._extents:
            raise ValueError(f"the weights have no blob {index}")
        if min(shape) < 1:
            raise ValueError(f"a weight cannot have the shape {show_shape(shape)}")
        check_size(shape)
        (start, size), needed = self._extents[index], math.prod(shape) * np.dtype(dtype).itemsize
        if size < needed or (size > needed and not spare):
            raise ValueError(
                f"a weight of {show_shape(shape)} needs {needed:,} bytes, but blob {index} has"
                f" {size:,}"
            )
        return Weight(
            lambda: self._storage.span(self._name, start, needed).view(dtype).reshape(shape),
            shape,
            dtype,
        )
