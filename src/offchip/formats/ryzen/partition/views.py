"""Which tensors are the same bytes. The NPU folds reshapes away, and transposes that cancel."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import onnx_ir as ir

from offchip.formats.ryzen.meta import Dim
from offchip.formats.ryzen.partition.rows import Rows
from offchip.graph.nodes import attribute, operands, producer, result
from offchip.graph.value import Value

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
MOVES = (*RESHAPES, "Transpose")

# An order of reading a buffer: nested loops, outermost first, each a count and a stride.
_Order = list[tuple[int, int]]


def lineage(rows: Rows, x: Value) -> list[Value]:
    """`x` and, before it, each tensor from which it comes by reshapes and transposes alone."""
    chain = [x]
    while (node := producer(chain[0], *MOVES)) and rows.has_sizes(source := operands(node)[0]):
        chain.insert(0, source)
    return chain


def same_bytes(rows: Rows, x: Value, perm: Sequence[int] | None = None) -> list[Value]:
    """Those of the lineage, earliest first, that hold what `x` does once transposed by `perm`."""
    chain = lineage(rows, x)
    steps = [(rows.shapes(v.dims), _permutation(v, w)) for v, w in pairwise(chain)]
    steps.append((rows.shapes(x.dims), perm))
    return [
        value
        for start, value in enumerate(chain)
        if all(_keeps_order([(s[row], p) for s, p in steps[start:]]) for row in range(rows.count))
    ]


def users(x: Value) -> list[ir.Node]:
    """The nodes that read `x`, looking through reshapes and transposes."""
    found, pending = [], [x]
    while pending:
        for node in pending.pop().consumers():
            if node.op_type in MOVES:
                pending.append(result(node))
            else:
                found.append(node)
    return found


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def permuted(dims: Sequence[Dim], perm: Sequence[int] | None) -> list[Dim]:
    return list(dims) if perm is None else [dims[axis] for axis in perm]


def _permutation(before: Value, after: Value) -> Sequence[int] | None:
    node = cast(ir.Node, after.producer())
    reverse = list(range(before.rank))[::-1]
    return attribute(node, "perm", reverse) if node.op_type == "Transpose" else None


def _keeps_order(steps: list[tuple[tuple[int, ...], Sequence[int] | None]]) -> bool:
    order: _Order | None = [(math.prod(steps[0][0]), 1)]
    for shape, perm in steps:
        if order is not None and perm is not None:
            order = _transposed(order, shape, perm)
    return order is not None and len(order) <= 1


def _transposed(order: _Order, shape: Sequence[int], perm: Sequence[int]) -> _Order | None:
    """None if the axes cut across the loops, so that no loops give the new order."""
    pending, by_axis = order[::-1], []
    for size in shape:
        loops = []
        while size > 1:
            count, stride = pending.pop()
            taken = min(count, size)
            if max(count, size) % taken:
                return None
            loops.append((taken, stride * (count // taken)))
            if count > taken:
                pending.append((count // taken, stride))
            size //= taken
        by_axis.append(loops)
    merged: _Order = []
    for count, stride in (loop for axis in perm for loop in by_axis[axis]):
        outer = merged.pop()[0] if merged and merged[-1][1] == count * stride else 1
        merged.append((outer * count, stride))
    return merged
