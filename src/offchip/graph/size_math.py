"""Works out the small integer tensors that a graph computes from shapes, as arrays of Sizes."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from offchip.graph import sizes
from offchip.graph.folding import of_arrays
from offchip.graph.sizes import Size
from offchip.spec import Array

MOST_ELEMENTS = 64


def _truncated(a: Size, b: Size) -> Size:
    """a / b, rounded toward zero."""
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


def evaluate(
    op_type: str, operands: Sequence[Array], attributes: Mapping[str, Any], dtype: np.dtype[Any]
) -> Array | None:
    """An op's result of type `dtype`, if it is small and algebra can give it.

    A flexible size never wraps around here, and gives zero if it is divided by zero.
    """
    try:
        found = _evaluated(op_type, operands, attributes)
    except (ValueError, IndexError, TypeError):  # left to the engine, which reports it properly
        return None
    if found is None or np.size(found) > MOST_ELEMENTS:
        return None
    elements = np.asarray(found, object)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    wraps = any(isinstance(size, int) and not low <= size <= high for size in elements.flat)
    return None if wraps else elements


def _evaluated(op_type: str, operands: Sequence[Array], attributes: Mapping[str, Any]) -> Any:
    x, *others = operands
    if op_type in _POINTWISE and not attributes.get("fmod"):
        return np.frompyfunc(_POINTWISE[op_type], len(operands), 1)(*operands)
    if op_type == "Concat":
        return of_arrays(op_type, operands, attributes)
    numbers = [other.astype(np.int64) for other in others]
    match op_type:
        case "Cast" if attributes["to"] == ir.DataType.BOOL:
            return np.frompyfunc(lambda a: 1 - sizes.equal(a, 0), 1, 1)(x)
        case "Cast" | "Identity":
            return x
        case "Expand" | "Gather" | "Slice" | "Transpose":
            return of_arrays(op_type, [x, *numbers], attributes)
        case "Reshape" if numbers[0].all():
            return x.reshape(numbers[0])
        case "Squeeze":
            return x.squeeze(tuple(numbers[0]) if numbers else None)
        case "Unsqueeze":
            return np.expand_dims(x, tuple(numbers[0].flat))
        case "ReduceProd" if x.ndim == 1 and not attributes.get("noop_with_empty_axes"):
            return np.array(sizes.count(x), object).reshape([1] * attributes.get("keepdims", 1))
    return None
