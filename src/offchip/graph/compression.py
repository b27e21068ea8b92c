"""The structure of a compressed weight, whatever format it came from or goes to."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from offchip.spec import Array

Reader = Callable[[], Array]


@dataclass(frozen=True)
class Compressed:
    """A tensor of small integers, the codes, and what turns them into values.

    The tensor is cut into boxes of the shape `block`, and `grid` counts those along each axis.
    The last box along an axis may be cut short. Each box has either a table, or a scale and
    perhaps an offset:

        value = table[code]    or    value = (code - offset) * scale

    So a scale for each row of a [64, 256] matrix has the block (1, 256), and one for the whole
    matrix has the block (64, 256).

    The structure is known without reading anything. Each array is read when it is called.
    """

    shape: tuple[int, ...]
    block: tuple[int, ...]
    bits: int  # of a code
    signed: bool
    codes: Reader  # of `shape`, one to an element of `code_dtype`
    scale: Reader | None = None  # of `grid`
    offset: Reader | None = None  # of `grid`: integers, or floats
    table: Reader | None = None  # of (*grid, 2**bits)

    @property
    def grid(self) -> tuple[int, ...]:
        return _grid(self.shape, self.block)

    @property
    def code_dtype(self) -> np.dtype[np.integer]:
        return np.dtype(f"{'int' if self.signed else 'uint'}{8 if self.bits <= 8 else 16}")

    @property
    def code_range(self) -> tuple[int, int]:
        """The lowest and the highest code that `bits` can hold."""
        lowest = -(2 ** (self.bits - 1)) if self.signed else 0
        return lowest, lowest + 2**self.bits - 1

    def decoded(self) -> Array:
        """The values: float32 if they are scaled, and else of the table's type."""
        codes = in_blocks(self.codes(), self.block)
        one_each = (1,) * len(self.shape)
        if self.table is not None:
            boxes = [in_blocks(x, one_each) for x in np.indices(self.grid, sparse=True)]
            values = self.table()[(*boxes, codes)]
        else:
            values = codes.astype(np.float32)
            for apply, part in ((np.subtract, self.offset), (np.multiply, self.scale)):
                if part is not None:
                    apply(values, in_blocks(part().astype(np.float32), one_each), out=values)
        padded = values.reshape(np.multiply(self.grid, self.block))
        return np.asarray(padded[tuple(map(slice, self.shape))])

    def loaded(self) -> Compressed:
        """The same, with arrays that are read only once, for a caller that takes many slices."""
        readers = {name: getattr(self, name) for name in ("codes", "scale", "offset", "table")}
        once: dict[str, Any] = {name: cache(read) for name, read in readers.items() if read}
        return replace(self, **once)

    def transposed(self, order: Sequence[int]) -> Compressed:
        def move(x: Array) -> Array:
            return x.transpose([*order, *range(len(order), x.ndim)])  # a table's entries stay last

        shape = tuple(self.shape[axis] for axis in order)
        return self._moved(shape, tuple(self.block[axis] for axis in order), move, move)

    def sliced(self, axis: int, part: slice) -> Compressed:
        """A slice that starts inside a box, or skips elements, has smaller boxes."""
        boxes = np.arange(self.shape[axis])[part] // self.block[axis]
        borders = np.flatnonzero(np.diff(boxes)) + 1
        length = math.gcd(*borders.tolist()) or len(boxes)
        return self._moved(
            _with(self.shape, axis, len(boxes)),
            _with(self.block, axis, length),
            lambda codes: codes[(*[slice(None)] * axis, part)],
            lambda each: each.take(boxes[::length], axis),
        )

    def reshaped(self, shape: tuple[int, ...]) -> Compressed:
        """The new boxes are as large as they can be while each lies within an old one.

        At worst they have one element, and nothing is gained by keeping the codes.
        """
        block = _block_after_reshape(self.shape, self.block, shape)
        grid = _grid(shape, block)

        def regridded(each: Array) -> Array:
            if math.prod(grid) == math.prod(self.grid):
                return each.reshape(*grid, *each.shape[len(self.shape) :])
            corners = np.ix_(*(np.arange(0, n, b) for n, b in zip(shape, block, strict=True)))
            old = np.unravel_index(np.ravel_multi_index(corners, shape), self.shape)
            return each[tuple(at // b for at, b in zip(old, self.block, strict=True))]

        return self._moved(shape, block, lambda codes: codes.reshape(shape), regridded)

    def _moved(
        self,
        shape: tuple[int, ...],
        block: tuple[int, ...],
        move_codes: Callable[[Array], Array],
        move_grid: Callable[[Array], Array],
    ) -> Compressed:
        def moved(part: Reader | None) -> Reader | None:
            return None if part is None else lambda: move_grid(part())

        return replace(
            self,
            shape=shape,
            block=block,
            codes=lambda: move_codes(self.codes()),
            scale=moved(self.scale),
            offset=moved(self.offset),
            table=moved(self.table),
        )


def in_blocks(x: Array, block: Sequence[int]) -> Array:
    """Split each axis in two: which box, and where in it. Short boxes are filled with zeros."""
    grid = _grid(x.shape, block)
    missing = [
        count * length - size for count, length, size in zip(grid, block, x.shape, strict=True)
    ]
    if any(missing):
        x = np.pad(x, [(0, n) for n in missing])
    return x.reshape([n for pair in zip(grid, block, strict=True) for n in pair])


def _grid(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // length) for size, length in zip(shape, block, strict=True))


def _with(sizes: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _block_after_reshape(
    old_shape: tuple[int, ...], old_block: tuple[int, ...], shape: tuple[int, ...]
) -> tuple[int, ...]:
    """Read a flat index as digits. A new box may span digits that never lead out of an old one."""
    kept: dict[tuple[int, int], int] = {}  # by an old axis's stride and size: its block
    spans: list[tuple[int, int]] = []  # of such digits: the lowest one's place value, and the end
    for stride, size, length in zip(_strides(old_shape), old_shape, old_block, strict=True):
        kept[stride, size] = length
        end = stride * math.gcd(length, size)
        if spans and spans[-1][0] == end:
            end = spans.pop()[1]
        spans.append((stride, end))
    block = []
    for stride, size in zip(_strides(shape), shape, strict=True):
        room = [end // stride for low, end in spans if stride % low == 0 and end % stride == 0]
        block.append(kept.get((stride, size)) or math.gcd(size, max(room, default=1)))
    return tuple(block)
