"""The weights of a network as constants of a program, which stay as narrow as they are stored."""

import math
from collections.abc import Sequence

import numpy as np

from offchip.formats.coreml.mil.editing import literal
from offchip.formats.coreml.mil.program import Literal, TensorType
from offchip.formats.coreml.mil.tensors import byte_count, to_bytes
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.graph.compression import Compressed, Reader, in_blocks
from offchip.graph.weight import Weight
from offchip.spec import Array, show_shape

USUAL_OPSET = 16  # the first with compressed weights
SCALED_OPSET = 18  # the first whose offsets may be fractions, as those of `scaled` are


def scaled(
    codes: Reader, bits: int, signed: bool, shape: tuple[int, ...], scale: Array, bias: Array
) -> Weight:
    """code * scale + bias. The last two have an element for each box of the tensor."""
    block = tuple(size // count for size, count in zip(shape, scale.shape, strict=True))
    with np.errstate(all="ignore"):
        offset = -bias / scale
    is_flat = ~np.isfinite(offset)  # all its values are the bias, which is (0 - -1) * bias

    def kept_codes() -> Array:
        boxes = in_blocks(codes(), block) * in_blocks(~is_flat, [1] * len(shape))
        return boxes.reshape(shape)

    return _decoded(
        Compressed(
            shape,
            block,
            bits,
            signed,
            codes=kept_codes if is_flat.any() else codes,
            scale=lambda: np.where(is_flat, bias, scale),
            offset=(lambda: np.where(is_flat, np.float32(-1), offset)) if bias.any() else None,
        )
    )


def per_channel(values: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Scales or biases, for `scaled`: one in all, or one for each output channel."""
    groups, left_over = divmod(values.size, shape[axis])
    # The weight of a grouped deconvolution is [in, out / groups], a group after another.
    is_grouped = axis == 1 and groups > 0 and shape[0] % groups == 0
    if values.size != 1 and (left_over or not (groups == 1 or is_grouped)):
        raise ValueError(f"{values.size} scales do not fit a weight of {show_shape(shape)}")
    grid = [1] * len(shape)
    if values.size != 1:
        grid[0], grid[axis] = groups, shape[axis]
    return values.reshape(grid)


def palettized(codes: Reader, bits: int, shape: tuple[int, ...], table: Array) -> Weight:
    if table.size != 2**bits:
        raise ValueError(f"codes of {bits} bits need a table of {2**bits}, not {table.size}")
    whole = table.reshape(*[1] * len(shape), -1)
    return _decoded(Compressed(shape, shape, bits, False, codes, table=lambda: whole))


def transposed(matrix: Weight) -> Weight:
    if matrix.compressed:
        return _decoded(matrix.compressed.transposed([1, 0]))
    return Weight(lambda: matrix.stored().T, matrix.dims[::-1], matrix.stored_dtype)


def constant(mb: MilBuilder, weight: Weight) -> Var:
    """A float32 tensor."""
    result = TensorType("fp32", weight.dims)
    if weight.compressed and weight.compressed.table:
        return mb.op("constexpr_lut_to_dense", _palette(mb, weight.compressed), [result])[0]
    if weight.compressed:
        return mb.op("constexpr_blockwise_shift_scale", _scales(mb, weight.compressed), [result])[0]
    if weight.stored_dtype != np.float16:
        return mb.const(weight)
    narrow = Literal(TensorType("fp16", weight.dims), weight)
    attributes = {"source_val": narrow, "output_dtype": literal("fp32", "string")}
    return mb.op("constexpr_cast", {}, [result], attributes=attributes)[0]


def _decoded(compressed: Compressed) -> Weight:
    return Weight(compressed.decoded, compressed.shape, np.float32, compressed=compressed)


def _scales(mb: MilBuilder, weight: Compressed) -> dict[str, object]:
    assert weight.scale is not None
    dtype = f"{'int' if weight.signed else 'uint'}{_width(weight.bits, (4, 8))}"
    return {
        "data": mb.const(Weight(weight.codes, weight.shape, weight.code_dtype), dtype),
        "scale": weight.scale(),
        "offset": weight.offset and weight.offset(),
    }


def _palette(mb: MilBuilder, weight: Compressed) -> dict[str, object]:
    assert weight.table is not None
    bits = _width(weight.bits, (1, 2, 3, 4, 6, 8) if mb.opset >= 18 else (1, 2, 4, 6, 8))
    dtype, table = f"uint{bits}", np.pad(weight.table().ravel(), (0, 2**bits - 2**weight.bits))
    if mb.opset >= 18:
        indices = mb.const(Weight(weight.codes, weight.shape, np.uint8), dtype)
        return {"indices": indices, "lut": table.reshape(*weight.grid, -1, 1)}
    length = byte_count(dtype, math.prod(weight.shape))
    packed = Weight(lambda: to_bytes(weight.codes(), dtype), (length,), np.uint8)
    return {"indices": packed, "lut": table, "shape": mb.const(weight.shape, "uint32")}


def _width(bits: int, allowed: Sequence[int]) -> int:
    return next(width for width in allowed if width >= bits)
