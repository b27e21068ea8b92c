"""The tiled byte layouts of packed weights, as AMD's public packer of March 2025 writes them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from offchip.formats.ryzen import bfp
from offchip.formats.ryzen.bfp import BLOCK, BLOCK_BYTES, Rounding
from offchip.spec import Array

_OUTPUT_GROUP = 16  # a convolution's output channels go in groups of this many
_BIAS_COPIES = 4


@dataclass(frozen=True)
class Part(ABC):
    """One weight within a constant. `tile` is (inputs, outputs), where it is known."""

    kind: ClassVar[str]
    shape: tuple[int, ...]
    tile: tuple[int, int] = (0, 0)

    @property
    @abstractmethod
    def size(self) -> int:
        """In bytes."""

    @abstractmethod
    def pack(self, weight: Array, bias: Array | None, rounding: Rounding) -> Array: ...

    @abstractmethod
    def weight(self, data: Array) -> Array: ...

    def bias(self, data: Array) -> Array | None:
        return None

    def tilings(self) -> Iterator[Self]:
        """This part with each tile that could be its own."""
        yield self

    def could_be(self, data: Array) -> bool:
        """Whether a packer could have written these bytes with this tile."""
        return True


class Plain(Part):
    """bfloat16 values in order: a norm's parameters, or something to add."""

    kind = "bfloat16"

    @property
    def size(self) -> int:
        return 2 * math.prod(self.shape)

    def pack(self, weight: Array, bias: Array | None, rounding: Rounding) -> Array:
        return bfp.to_bfloat16(weight).ravel()

    def weight(self, data: Array) -> Array:
        return bfp.from_bfloat16(data).reshape(self.shape)


class MatMul(Plain):
    """A bfloat16 matrix [K, N], in the order [N tile][K tile][k][n]."""

    kind = "matmul"

    def pack(self, weight: Array, bias: Array | None, rounding: Rounding) -> Array:
        (rows, columns), (tk, tn) = self.shape, self.tile
        tiles = weight.reshape(rows // tk, tk, columns // tn, tn).transpose(2, 0, 1, 3)
        return bfp.to_bfloat16(tiles).ravel()

    def weight(self, data: Array) -> Array:
        rows, tn = self.shape[0], self.tile[1]
        return bfp.from_bfloat16(data).reshape(-1, rows, tn).transpose(1, 0, 2).reshape(self.shape)

    def tilings(self) -> Iterator[Self]:
        rows, columns = self.shape
        return (replace(self, tile=(k, n)) for k in divisors(rows) for n in divisors(columns))


class _Blocks(Part):
    """Tiles of BFP blocks, output tile outermost. Each starts with its biases."""

    @property
    @abstractmethod
    def _extent(self) -> tuple[int, int]:
        """The inputs and outputs that the tiles cover."""

    @property
    @abstractmethod
    def _header_bytes(self) -> int: ...

    @property
    def size(self) -> int:
        return math.prod(self._grid) * (self._header_bytes + self._block_count * BLOCK_BYTES)

    def could_be(self, data: Array) -> bool:
        headers, blocks = self._split(data)
        # A wrong tile nearly always shows at once, so a little is tried before the whole.
        return all(
            self._biases_repeat(headers[:outputs]) and _look_encoded(blocks[:outputs, :inputs])
            for outputs, inputs in ((2, 2), self._grid)
        )

    @property
    def _grid(self) -> tuple[int, int]:
        return self._extent[1] // self.tile[1], self._extent[0] // self.tile[0]

    @property
    def _block_count(self) -> int:
        return math.prod(self.tile) * math.prod(self.shape[1:-1]) // BLOCK

    def _biases_repeat(self, headers: Array) -> bool:
        return bool((headers == headers[:, :1]).all())

    def _split(self, data: Array) -> tuple[Array, Array]:
        tiles = data.reshape(*self._grid, -1)
        blocks = tiles[..., self._header_bytes :].reshape(*self._grid, -1, BLOCK_BYTES)
        return tiles[..., : self._header_bytes], blocks

    def _joined(self, headers: Array, blocks: Array) -> Array:
        repeated = np.broadcast_to(headers[:, None], (*self._grid, self._header_bytes))
        return np.concatenate([repeated, blocks.reshape(*self._grid, -1)], axis=-1).ravel()


class Gemm(_Blocks):
    """A matrix [K, N] with bfloat16 biases. A block holds 8 rows of one column."""

    kind = "gemm"

    def pack(self, weight: Array, bias: Array | None, rounding: Rounding) -> Array:
        (rows, columns), tn = self.shape, self.tile[1]
        ordered = weight.reshape(rows // BLOCK, BLOCK, columns // tn, tn).transpose(2, 0, 3, 1)
        biases = bfp.to_bfloat16(np.zeros(columns) if bias is None else bias, rounding)
        headers = biases.reshape(columns // tn, -1)[:, : self._header_bytes]
        return self._joined(headers, bfp.encode(ordered, rounding))

    def weight(self, data: Array) -> Array:
        values = bfp.decode(self._split(data)[1])
        ordered = values.reshape(self._grid[0], -1, self.tile[1], BLOCK)
        return ordered.transpose(1, 3, 0, 2).reshape(self.shape)

    def bias(self, data: Array) -> Array | None:
        return bfp.from_bfloat16(self._split(data)[0][:, 0]).ravel()

    def tilings(self) -> Iterator[Self]:
        rows, columns = self.shape
        depths = divisors(rows, BLOCK)
        return (replace(self, tile=(k, n)) for k in depths for n in divisors(columns))

    @property
    def _extent(self) -> tuple[int, int]:
        return self.shape[0], self.shape[1]

    @property
    def _header_bytes(self) -> int:
        return 2 * self.tile[1]


class UnbiasedGemm(Gemm):
    kind = "gemm without bias"

    def bias(self, data: Array) -> None:
        return None

    @property
    def _header_bytes(self) -> int:
        return 0


class Conv(_Blocks):
    """Filters [O, height, width, I] with float32 biases. A block holds 8 input channels."""

    kind = "conv"

    def pack(self, weight: Array, bias: Array | None, rounding: Rounding) -> Array:
        (outputs, height, width, inputs), (all_inputs, all_outputs) = self.shape, self._extent
        padded = np.zeros((all_outputs, height, width, all_inputs), np.float32)
        padded[:outputs, :, :, :inputs] = weight
        biases = np.zeros(all_outputs, "<f4")
        biases[:outputs] = 0 if bias is None else bias
        headers = biases.reshape(-1, 1, BLOCK).repeat(_BIAS_COPIES, axis=1).view(np.uint8)
        ordered = padded.reshape(self._axes).transpose(_CONV_ORDER)
        return self._joined(headers.reshape(self._grid[0], -1), bfp.encode(ordered, rounding))

    def weight(self, data: Array) -> Array:
        outputs, height, width, inputs = self.shape
        ordered = bfp.decode(self._split(data)[1]).reshape([self._axes[i] for i in _CONV_ORDER])
        padded = ordered.transpose(np.argsort(_CONV_ORDER))
        return padded.reshape(self._extent[1], height, width, -1)[:outputs, :, :, :inputs]

    def bias(self, data: Array) -> Array:
        headers = np.ascontiguousarray(self._split(data)[0][:, 0]).view("<f4")
        return headers.reshape(-1, _BIAS_COPIES, BLOCK)[:, 0].ravel()[: self.shape[0]]

    def tilings(self) -> Iterator[Self]:
        inputs, outputs = divisors(self._extent[0], BLOCK), divisors(self._extent[1], _OUTPUT_GROUP)
        return (replace(self, tile=(i, o)) for i in inputs for o in outputs)

    @property
    def _extent(self) -> tuple[int, int]:
        return round_up(self.shape[3], BLOCK), round_up(self.shape[0], _OUTPUT_GROUP)

    @property
    def _header_bytes(self) -> int:
        return 4 * _BIAS_COPIES * self.tile[1]

    @property
    def _axes(self) -> tuple[int, ...]:
        """The padded filters, with each channel axis as tile, group and member."""
        outputs = self._grid[0], self.tile[1] // _OUTPUT_GROUP, _OUTPUT_GROUP
        return *outputs, *self.shape[1:3], self._grid[1], self.tile[0] // BLOCK, BLOCK

    def _biases_repeat(self, headers: Array) -> bool:
        copies = headers[:, 0].reshape(-1, _BIAS_COPIES, 4 * BLOCK)
        return super()._biases_repeat(headers) and bool((copies == copies[:, :1]).all())


# Output tile, input tile, output group, input group, y, x, output, input.
_CONV_ORDER = (0, 5, 1, 6, 3, 4, 2, 7)
KINDS: dict[str, type[Part]] = {k.kind: k for k in (Plain, MatMul, Gemm, UnbiasedGemm, Conv)}


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def divisors(number: int, multiple_of: int = 1) -> list[int]:
    low = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return [d for d in sorted({*low, *(number // d for d in low)}) if d % multiple_of == 0]


def _look_encoded(blocks: Array) -> bool:
    """An encoder uses the top bit of some mantissa in each block, and weights are not huge."""
    exponents = blocks[..., 0]
    mantissas = blocks[..., 1:].view(np.int8)
    full = ((mantissas >= 64) | (mantissas <= -64)).any(axis=-1)
    if not ((exponents <= 150) & (full | (exponents == 0))).all():
        return False
    # Tiny blocks do occur, in channels that training let die, but not as most of a weight.
    tiny = (exponents < 64) & mantissas.any(axis=-1)
    return bool(tiny.mean() <= 0.5)
