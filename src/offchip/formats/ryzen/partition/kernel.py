"""An SD op that is on its way into a meta, and the weights that it will pack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.meta import Dim
from offchip.formats.ryzen.packing import Conv, Gemm, Part, Plain, divisors, round_up
from offchip.spec import Array

_DEEPEST_TILE, _WIDEST_TILE = 128, 64
_MOST_TILE_TAPS = 288  # a tile's input channels times the filter's area, as in AMD's 3x3 kernels


@dataclass(frozen=True)
class Piece:
    part: Part
    weight: Callable[[], Array]
    bias: Array | None = None

    @classmethod
    def plain(cls, values: Array) -> "Piece":
        return cls(Plain(values.shape), lambda: values)


@dataclass(frozen=True)
class Constant:
    """`dtype` is the label that AMD's files give it."""

    role: str
    dtype: str
    pieces: list[Piece]

    @classmethod
    def vector(cls, role: str, *parts: Array) -> "Constant":
        return cls(role, "bfloat16", [Piece.plain(part) for part in parts])

    @classmethod
    def dummy(cls, size: int) -> "Constant":
        """Some kernels want a constant, though they read none."""
        return cls.vector("dummy", np.zeros(size, np.float32))


@dataclass
class Kernel:
    type: str
    name: str
    attributes: dict[str, Dim | float | Sequence[Dim]]
    constants: list[Constant] = field(default_factory=list)
    weight_dtypes: Sequence[str] = ()  # these follow the inputs' in `in_dtypes`
    level: int = 0  # the number of its partition


def kernel_of(node: ir.Node | None) -> Kernel | None:
    kernel: Kernel | None = None if node is None else node.meta.get("kernel")
    return kernel


def gemm_part(rows: int, columns: int) -> Gemm:
    """How AMD chooses tiles is not public. These are of the sizes that its kernels use."""
    width = _largest(columns, 16, _WIDEST_TILE) or _largest(columns, 1, _WIDEST_TILE)
    return Gemm((rows, columns), (_largest(rows, 8, _DEEPEST_TILE), width))


def conv_part(shape: tuple[int, ...]) -> Conv:
    outputs, height, width, inputs = shape
    depth = max(min(_MOST_TILE_TAPS // (height * width), _DEEPEST_TILE), 8)
    tile = (
        _largest(round_up(inputs, 8), 8, depth),
        _largest(round_up(outputs, 16), 16, _WIDEST_TILE),
    )
    return Conv(shape, tile)


def _largest(size: int, multiple_of: int, limit: int) -> int:
    return max((d for d in divisors(size, multiple_of) if d <= limit), default=0)
