"""Which tensors are the same bytes. The NPU folds reshapes away, and transposes that cancel."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import onnx_ir as ir

from offchip.formats.ryzen.meta import Dim
from offchip.formats.ryzen.partition.rows import Rows
from offchip.graph.nodes import permutation, result
from offchip.graph.rewrites.ops import AnyReshape, Transpose
from offchip.graph.rewrites.patterns import Var
from offchip.graph.value import Value
from offchip.graph.views import Run, merged, transposed_runs

Move = AnyReshape | Transpose
_MOVED = Move(Var("source"), ...)


def lineage(rows: Rows, x: Value) -> list[Value]:
    """`x` and, before it, each tensor from which it comes by reshapes and transposes alone."""
    chain = [x]
    while (match := _MOVED.match(chain[0])) and rows.has_sizes(match["source"]):
        chain.insert(0, match["source"])
    return chain


def same_bytes(rows: Rows, x: Value, perm: Sequence[int] | None = None) -> list[Value]:
    """Those of the lineage, earliest first, that hold what `x` does once transposed by `perm`."""
    chain = lineage(rows, x)
    steps = [(rows.shapes(v.dims), _permutation(w)) for v, w in pairwise(chain)]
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
            if node.op_type in Move.op_types:
                pending.append(result(node))
            else:
                found.append(node)
    return found


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def permuted(dims: Sequence[Dim], perm: Sequence[int] | None) -> list[Dim]:
    return list(dims) if perm is None else [dims[axis] for axis in perm]


def _permutation(moved: Value) -> Sequence[int] | None:
    node = cast(ir.Node, moved.producer())
    return permutation(node) if node.op_type == "Transpose" else None


def _keeps_order(steps: list[tuple[tuple[int, ...], Sequence[int] | None]]) -> bool:
    """Each step gives a tensor a shape, and then perhaps transposes it."""
    count = math.prod(steps[0][0])
    order: list[Run] = merged([(count, 1)])
    for shape, perm in steps:
        if perm is not None and count:
            if (transposed := transposed_runs(order, shape, perm)) is None:
                return False
            order = merged(transposed)
    return len(order) <= 1
