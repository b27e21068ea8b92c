"""Works out the small integer tensors that a graph computes from shapes, as arrays of Sizes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from offchip.graph import sizes
from offchip.graph.sizes import Size
from offchip.spec import Array

if TYPE_CHECKING:
    from offchip.engines.fused.translate.ops import Node

MOST_ELEMENTS = 64


def _truncated(a: Size, b: Size) -> Size:
    exact = sizes.quotient(a, b)
    if exact is not None:
        return exact
    down = sizes.floor_divide(a, b)
    return sizes.select(sizes.at_most(0, a * b), down, -sizes.floor_divide(-a, b))


_POINTWISE: dict[str, Callable[..., Size]] = {
    "Abs": lambda a: sizes.maximum(a, -a),
    "Add": lambda a, b: a + b,
    "And": lambda a, b: a * b,
    "Div": _truncated,
    "Equal": sizes.equal,
    "Greater": lambda a, b: sizes.at_most(b + 1, a),
    "GreaterOrEqual": lambda a, b: sizes.at_most(b, a),
    "Less": lambda a, b: sizes.at_most(a + 1, b),
    "LessOrEqual": sizes.at_most,
    "Max": lambda *xs: reduce(sizes.maximum, xs),
    "Min": lambda *xs: reduce(sizes.minimum, xs),
    "Mod": lambda a, b: a - sizes.floor_divide(a, b) * b,
    "Mul": lambda a, b: a * b,
    "Neg": lambda a: -a,
    "Not": lambda a: 1 - a,
    "Or": sizes.maximum,
    "Sub": lambda a, b: a - b,
    "Where": sizes.select,
    "Clip": lambda a, low, high: sizes.minimum(sizes.maximum(a, low), high),
}


def from_constant(array: Array) -> Array | None:
    return array.astype(np.int64).astype(object) if array.dtype.kind in "biu" else None


def evaluate(node: Node) -> Array | None:
    """The node's result, if it follows from sizes alone."""
    if node.op in ("Shape", "Size"):
        shape = node.shape(0)[node.get("start") : node.get("end")]
        return np.array(shape if node.op == "Shape" else sizes.count(shape), object)
    if len(node.source.outputs) != 1 or node.dtype.kind not in "biu":
        return None
    operands = [x for i in range(node.arity) if (x := node.known(i)) is not None]
    if not operands or len(operands) < node.arity:
        return None
    try:
        result = _evaluated(node, operands)
    except (ValueError, IndexError, TypeError):  # left to the kernels, which report it properly
        return None
    if result is None or (result := np.asarray(result, object)).size > MOST_ELEMENTS:
        return None
    if node.dtype.kind != "b":  # arithmetic on sizes does not wrap around
        limits = np.iinfo(node.dtype)
        if any(isinstance(x, int) and not limits.min <= x <= limits.max for x in result.flat):
            return None
        for x in result.flat:
            node.schedule.assume(sizes.at_most(limits.min, x) * sizes.at_most(x, limits.max))
    known: Array = result
    return known


def _evaluated(node: Node, operands: list[Array]) -> Any:
    x, *others = operands
    if node.op in _POINTWISE and not node.get("fmod"):
        if node.op in ("Div", "Mod"):
            for divisor in others[0].flat:
                node.schedule.require(1 - sizes.equal(divisor, 0), "a size is divided by zero")
        return np.frompyfunc(_POINTWISE[node.op], len(operands), 1)(*operands)
    if node.op == "Concat":
        return np.concatenate(operands, node.get("axis"))
    numbers = [other.astype(np.int64) for other in others]
    match node.op:
        case "Cast" if node.dtype.kind == "b":
            return np.frompyfunc(lambda a: 1 - sizes.equal(a, 0), 1, 1)(x)
        case "Cast" | "Identity":
            return x
        case "Reshape" if numbers[0].all():
            return x.reshape(numbers[0])
        case "Squeeze":
            return x.squeeze(tuple(numbers[0]) if numbers else None)
        case "Unsqueeze":
            return np.expand_dims(x, tuple(numbers[0].flat))
        case "Transpose":
            return x.transpose(node.get("perm"))
        case "Gather":
            return x.take(numbers[0], node.get("axis", 0))
        case "Expand":
            return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(numbers[0])))
        case "Slice" if x.ndim == 1 and numbers[0].size == 1 and numbers[0] >= -x.size:
            return x[
                numbers[0].item() : numbers[1].item() : numbers[3].item() if numbers[3:] else 1
            ]
        case "ReduceProd" if x.ndim == 1 and not node.get("noop_with_empty_axes"):
            return np.array(sizes.count(x), object).reshape([1] * node.get("keepdims", 1))
    return None
