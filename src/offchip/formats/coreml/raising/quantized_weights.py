"""Integer weights that are scaled only after they are used  ->  compressed weights of floats

    float(matmul_integer(x, w)) * (x_scale * w_scale)  ->  (x * x_scale) @ (w * w_scale)
    (float(gather(table, i)) - zero) * scale           ->  gather((table - zero) * scale, i)

ONNX Runtime's dynamic quantiser writes the left sides. Its sums of codes would overflow fp16, and
MIL would hold its table as int32.
"""

import numpy as np
import onnx_ir as ir

from offchip.formats.coreml.ops.operands import along, axis_of
from offchip.formats.coreml.raising.shapes import real
from offchip.graph.builder import Builder
from offchip.graph.compression import Compressed
from offchip.graph.nodes import attributes, operands
from offchip.graph.rewrites.ops import Cast, ConvInteger, Gather, MatMulInteger
from offchip.graph.rewrites.patterns import Const, Var
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value
from offchip.graph.weight import Weight

_PRODUCT = (MatMulInteger | ConvInteger)(Var("x"), Const("weight"), ...).node("core")
_X_SCALE = Var("x_scale").where(lambda scale: scale.size == 1)


@rule(Cast(_PRODUCT, ...) * _X_SCALE * Const("weight_scale"))
def scaled_integer_product(
    g: Builder, core: ir.Node, x: Value, weight: Value, x_scale: Value, weight_scale: Value
) -> Value | None:
    is_conv = core.op_type == "ConvInteger"
    by_channel = (weight.dims[0], *[1] * (weight.rank - 2)) if is_conv else weight.dims[-1:]
    if weight_scale.size != 1 and weight_scale.dims != by_channel:
        return None
    if max(x_scale.rank, weight_scale.rank) > x.rank or x_scale.element.kind != "f":
        return None
    x_zero, weight_zero = operands(core, 4)[2:]
    x = dequantized(g, x, x_scale, x_zero, 1 if is_conv else -2)
    weight = dequantized(
        g, weight, g.reshape(weight_scale, [-1]), weight_zero, 0 if is_conv else -1
    )
    return g.Conv(x, weight, **attributes(core)) if is_conv else g.MatMul(x, weight)


_ROWS = Cast(Gather(Const("table"), Var("indices"), axis=Var("axis")), ...)


@rule((_ROWS - Const("zero") | _ROWS) * Const("scale"))
def scaled_rows(
    g: Builder, table: Value, indices: Value, axis: int, scale: Value, zero: Value | None = None
) -> Value | None:
    assert table.weight is not None
    if (kind := table.weight.stored_dtype) not in (np.int8, np.uint8) or scale.element.kind != "f":
        return None
    shift = np.zeros(()) if zero is None else zero.known
    if scale.rank or shift is None or shift.ndim or shift != shift.astype(kind):
        return None
    return g.Gather(dequantized(g, table, scale, zero, 0), indices, axis=axis)


RULES = [scaled_integer_product, scaled_rows]


def dequantized(g: Builder, x: Value, scale: Value | None, zero: Value | None, axis: int) -> Value:
    """(x - zero) * scale. Where either of those is a vector, it lies along `axis`."""
    parts = [each for each in (scale, zero) if each is not None]
    is_constant = all(each.weight for each in (x, *parts))
    if is_constant and x.rank > 1 and x.size and all(each.rank <= 1 for each in parts):
        return g.constant(_compressed(x, scale, zero, axis_of(x, axis)))

    def spread(each: Value) -> Value:
        if each.size == 1:
            return g.reshape(real(g, each), [])
        return real(g, along(g, each, axis_of(x, axis), x.rank) if each.rank == 1 else each)

    y = real(g, x) if zero is None else real(g, x) - spread(zero)
    return y if scale is None else y * spread(scale)


def _compressed(x: Value, scale: Value | None, zero: Value | None, axis: int) -> Weight:
    codes = x.weight
    assert codes is not None
    scales, zeros = (
        each.weight.numpy() if each and each.weight else None for each in (scale, zero)
    )
    count = max(np.size(scales), np.size(zeros))  # type: ignore[arg-type]
    grid = tuple(count if each == axis else 1 for each in range(x.rank))
    block = tuple(1 if n > 1 else size for n, size in zip(grid, codes.dims, strict=True))
    signed = x.element == np.int8 or codes.stored_dtype == np.int8
    kind = np.int8 if signed else np.uint8
    compressed = Compressed(
        codes.dims,
        block,
        8,
        signed,
        codes=lambda: codes.stored().astype(kind, copy=False),
        scale=None if scales is None else lambda: np.resize(scales, grid),
        offset=None if zeros is None else lambda: np.resize(zeros, grid).astype(kind),
    )
    return Weight(compressed.decoded, codes.dims, np.float32, compressed=compressed)
