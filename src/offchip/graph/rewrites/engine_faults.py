"""Respells what ONNX Runtime would get wrong without a word. Exported graphs need this too."""

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, attributes, operands
from offchip.graph.rewrites.ops import (
    AveragePool,
    Conv,
    Gather,
    LpPool,
    Max,
    MaxPool,
    Pad,
    Range,
    Reshape,
)
from offchip.graph.rewrites.patterns import Const, Ints, Maybe, Var
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

x, y = Var("x"), Var("y")
_ALREADY_CHECKED = Reshape(x, Max(...), ...)


@rule(x @ y)
def vector_as_matrix(g: Builder, x: Value, y: Value) -> Value | None:
    """It fuses a transpose into a product, and is then wrong if the other operand is a vector."""
    if y.rank == 1:
        return g.Squeeze(g.MatMul(x, g.Unsqueeze(y, [1])), [-1])
    if x.rank == 1:
        return g.Squeeze(g.MatMul(g.Unsqueeze(x, [0]), y), [-2])
    return None


@rule(Gather(x, Range(...).named("indices"), axis=Var("axis")))
def range_is_no_slice(g: Builder, x: Value, indices: Value, axis: int) -> Value:
    """It takes a gather of a range for a slice, which differs if a bound is negative or too far."""
    return g.Gather(x, g.Max(indices, np.iinfo(indices.element).min), axis=axis)


@rule(Const("one") / x)
def integer_reciprocal(g: Builder, one: Value, x: Value) -> Value | None:
    """It turns 1 / x * y into y / x, even for integers."""
    if one.element.kind != "i" or one.size != 1 or one.known != 1:
        return None
    return g.Neg(-one / x)


@rule(Pad(x, Var("widths"), Maybe(Var("fill")), Ints("axes"), mode=Var("mode")))
def pad_every_axis(
    g: Builder, x: Value, widths: Value, axes: list[int], mode: str, fill: Value | None = None
) -> Value:
    """It misreads `axes` as it moves a transpose past."""
    count = len(axes)
    source = np.full((2, x.rank), 2 * count)  # of each width: its place among those given, or a 0
    source[:, axes] = np.arange(2 * count).reshape(2, count)
    return g.Pad(x, g.Gather(g.vector(widths, 0), source.ravel()), fill, mode=mode)


@rule((Conv | MaxPool | AveragePool | LpPool)(...))
def window_must_fit(g: Builder, node: ir.Node) -> Value | None:
    """It counts places by rounding toward zero, so a stride hides an axis that is too short.

    A reshape to the least size that fits costs no copy, and fails unless it changes nothing.
    """
    x, *rest = operands(node)
    count = x.rank - 2
    if _ALREADY_CHECKED.match(x) or len(node.outputs) > 1:
        return None
    if attribute(node, "auto_pad", "NOTSET").startswith("SAME") or attribute(node, "ceil_mode"):
        return None
    kernel = rest[0].dims[2:] if rest else attribute(node, "kernel_shape")
    strides, dilations = (attribute(node, name, [1] * count) for name in ("strides", "dilations"))
    pads, least = attribute(node, "pads", [0] * 2 * count), [0] * x.rank
    for i, (size, taps) in enumerate(zip(x.dims[2:], kernel, strict=True)):
        if isinstance(size, str) and isinstance(taps, int) and strides[i] > 1:
            least[2 + i] = (taps - 1) * dilations[i] + 1 - pads[i] - pads[count + i]
    if max(least) <= 1:
        return None
    origin = g.origin
    g.origin = origin and origin._replace(kind=f"fitting one window of {origin.kind}")
    checked = g.Reshape(x, g.Max(g.Shape(x), least), allowzero=1)
    checked.shape, g.origin = x.shape, origin
    return g.node(node.op_type, [checked, *rest], attributes(node))[0]


RULES = (vector_as_matrix, range_is_no_slice, integer_reciprocal, pad_every_axis, window_must_fit)
