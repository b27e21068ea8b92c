"""A run of reshapes and transposes  ->  one transpose at most, between two reshapes

The Neural Engine wants [N, C, 1, T], which takes many.
"""

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import permutation, result
from offchip.graph.rewrites.ops import AnyReshape, Transpose
from offchip.graph.rewrites.patterns import Var
from offchip.graph.rewrites.rules import rule
from offchip.graph.sizes import nominal
from offchip.graph.value import Value
from offchip.graph.views import dense_strides, transposed_runs

x = Var("x")


@rule(AnyReshape(x, ...) | AnyReshape(AnyReshape(x, ...), ...))
def same_shape(node: ir.Node, x: Value) -> Value | None:
    return x if x.dims == result(node).dims else None


@rule(AnyReshape(AnyReshape(x, ...), ...))
def reshape_once(g: Builder, node: ir.Node, x: Value) -> Value | None:
    shape = result(node).static_shape
    return None if shape is None else g.reshape(x, shape)


@rule(Transpose(Transpose(x, ...).node("first"), ...))
def transpose_once(g: Builder, node: ir.Node, first: ir.Node, x: Value) -> Value:
    return g.Transpose(x, perm=[permutation(first)[axis] for axis in permutation(node)])


@rule(Transpose(x, ...))
def same_order(node: ir.Node, x: Value) -> Value | None:
    return x if permutation(node) == list(range(x.rank)) else None


@rule(Transpose(AnyReshape(Transpose(x, ...).node("first"), ...).named("middle"), ...))
def transpose_across_reshape(
    g: Builder, node: ir.Node, first: ir.Node, middle: Value, x: Value
) -> Value | None:
    """Two transposes are also one if the reshape between them only splits and joins axes."""
    before, between, after = x.static_shape, middle.static_shape, result(node).static_shape
    if before is None or between is None or after is None or 0 in after:
        return None
    strides = dense_strides(before)
    moved = [(before[axis], strides[axis]) for axis in permutation(first) if before[axis] != 1]
    if (target := transposed_runs(moved, between, permutation(node))) is None:
        return None
    source = sorted(target, key=lambda run: -nominal(run[1]))
    pieces = g.reshape(x, [nominal(size) for size, _ in source])
    if source:
        pieces = g.Transpose(pieces, perm=[source.index(run) for run in target])
    return g.reshape(pieces, after)


@rule(Transpose(x, ...))
def transpose_of_unit_axes(g: Builder, node: ir.Node, x: Value) -> Value | None:
    """One that moves only axes of size 1 is a reshape."""
    shape = result(node).static_shape
    moved = [axis for axis in permutation(node) if x.dims[axis] != 1]
    return g.reshape(x, shape) if shape is not None and moved == sorted(moved) else None


IN_A_ROW = (same_shape, reshape_once, transpose_once, same_order)
RULES = (*IN_A_ROW, transpose_across_reshape, transpose_of_unit_axes)
