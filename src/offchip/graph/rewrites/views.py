"""Fewer reshapes and transposes. The Neural Engine wants [N, C, 1, T], which takes many."""

import math
from collections.abc import Sequence
from itertools import pairwise

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, operands, producer, result
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


@rule(*_RESHAPES)
def reshape_once(g: Builder, node: ir.Node) -> Value | None:
    """Of reshapes in a row only the last matters, and none does if the shape ends as it began."""
    x: Value = operands(node)[0]
    y = result(node)
    if x.dims == y.dims:
        return x
    if not (inner := producer(x, *_RESHAPES)):
        return None
    source: Value = operands(inner)[0]
    if source.dims == y.dims:
        return source
    return None if y.static_shape is None else g.reshape(source, y.static_shape)


@rule("Transpose")
def transpose_once(g: Builder, node: ir.Node) -> Value | None:
    """Transposes in a row are one. One that moves only axes of size 1 is a reshape."""
    x: Value = operands(node)[0]
    order = permutation(node)
    if inner := producer(x, "Transpose"):
        return g.Transpose(operands(inner)[0], perm=[permutation(inner)[axis] for axis in order])
    if order == sorted(order):
        return x
    return None


@rule("Transpose")
def transpose_of_unit_axes(g: Builder, node: ir.Node) -> Value | None:
    x, shape = operands(node)[0], result(node).static_shape
    moved = [axis for axis in permutation(node) if x.dims[axis] != 1]
    return g.reshape(x, shape) if shape is not None and moved == sorted(moved) else None


@rule("Transpose")
def transpose_across_reshape(g: Builder, node: ir.Node) -> Value | None:
    """Two transposes are also one if the reshape between them only splits and joins axes."""
    middle, shape = operands(node)[0], result(node).static_shape
    if not (reshape := producer(middle, *_RESHAPES)):
        return None
    if not (first := producer(operands(reshape)[0], "Transpose")):
        return None
    x, before, after = operands(first)[0], result(first).static_shape, middle.static_shape
    if shape is None or before is None or after is None or 0 in shape:
        return None
    # Cut the axes into the pieces that both shapes are made of, and follow those.
    edges = sorted({1, *_running_products(before), *_running_products(after)})
    if any(high % low for low, high in pairwise(edges)):
        return None
    held_before, held_after = _pieces(before, edges), _pieces(after, edges)
    back = permutation(first)
    source = [piece for axis in range(x.rank) for piece in held_before[back.index(axis)]]
    target = [piece for axis in permutation(node) for piece in held_after[axis]]
    pieces = g.reshape(x, [edges[piece + 1] // edges[piece] for piece in source])
    moved = g.Transpose(pieces, perm=[source.index(piece) for piece in target]) if source else x
    return g.reshape(moved, shape)


def permutation(transpose: ir.Node) -> list[int]:
    order: list[int] = attribute(transpose, "perm", list(range(result(transpose).rank))[::-1])
    return order


def _running_products(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[: axis + 1]) for axis in range(len(shape))]


def _pieces(shape: Sequence[int], edges: list[int]) -> list[range]:
    ends = [edges.index(product) for product in _running_products(shape)]
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


RULES = (reshape_once, transpose_once, transpose_across_reshape, transpose_of_unit_axes)
