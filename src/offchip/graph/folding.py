"""Working out nodes whose inputs are constant: sizes at once, weights when they are needed."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from offchip.graph.compression import Compressed
from offchip.graph.value import SMALL, Value
from offchip.graph.weight import Weight
from offchip.spec import Array

# Each of these only picks and arranges the elements of its first input.
MOVES = frozenset(
    {"Expand", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose"}
    | {"Flatten", "Unsqueeze"}
)
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_MOST_STEPS = 32  # deferred work is redone on each use, so its depth must be bounded
_MOST_GROWTH = 4  # over a whole chain of steps, or a few tiles would make gigabytes of a number


def _slices(
    shape: tuple[int, ...],
    starts: Array,
    ends: Array,
    axes: Array | None = None,
    steps: Array | None = None,
) -> tuple[slice, ...]:
    index = [slice(None)] * len(shape)
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = i if axes is None else axes[i]
        first = max(start, -shape[axis])  # ONNX clamps this even when stepping backwards
        index[axis] = slice(first, end, 1 if steps is None else int(steps[i]))
    return tuple(index)


def _divide(x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _pad(x: Array, pads: Array, value: Any = None, *, mode: str = "constant") -> Array:
    widths = pads.reshape(2, -1).T
    fill: dict[str, Any] = {"constant_values": value or 0} if mode == "constant" else {}
    return np.pad(x, widths, mode, **fill)  # type: ignore[call-overload, no-any-return]


def _length(x: Array, axes: Array | None = None) -> Any:
    along = tuple(axes.tolist()) if axes is not None and axes.size else None
    return np.sqrt(np.square(x, dtype=np.float64).sum(along))


_FOLDS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to: x.astype(ir.DataType(to).numpy()),
    "Ceil": np.ceil,
    "Clip": lambda x, low=None, high=None: x if low is None else np.clip(x, low, high),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Div": _divide,
    "Equal": np.equal,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Floor": np.floor,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pad": _pad,
    "Range": np.arange,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Slice": lambda x, *bounds: x[_slices(x.shape, *bounds)],
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tile": np.tile,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Where": np.where,
    # The result is always given its inferred shape, which is all that these do.
    **dict.fromkeys(_RESHAPES, lambda x, *_, **__: x),
}
# The builder leaves these, so that lowering a model neither reads nor multiplies large weights.
_COSTLY: dict[str, Callable[..., Any]] = {"MatMul": np.matmul, "ReduceL2": _length}
FOLDABLE = frozenset({*_FOLDS, *_COSTLY})


def of_arrays(op_type: str, operands: Sequence[Array], attributes: Mapping[str, Any]) -> Any:
    """An op in NumPy. Those that only pick and join elements also work on arrays of objects."""
    return _FOLDS[op_type](*operands, **attributes)


def fold_costly(
    op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], result: Value
) -> Weight | None:
    """As `fold`, for the ops that sum over whole weights. Their result is worked out at once."""
    weights = [x.weight for x in inputs if x is not None and x.weight is not None]
    if op_type not in _COSTLY or len(weights) < len(inputs) or result.element.kind != "f":
        return None
    if (shape := result.static_shape) is None or attributes.get("noop_with_empty_axes"):
        return None
    with np.errstate(all="ignore"):
        values = _COSTLY[op_type](*(weight.numpy() for weight in weights))
    return Weight.of(np.reshape(values, shape), result.element)


def fold(
    op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], result: Value
) -> Weight | None:
    """The constant that a node gives, or None if the node has to stay."""
    if op_type in ("Shape", "Size"):
        return _measure(op_type, inputs[0], attributes)
    weights = [x.weight for x in inputs if x is not None and x.weight is not None]
    if op_type not in _FOLDS or len(weights) < len(inputs):
        return None
    if (shape := result.static_shape) is None or (op_type == "Pad" and not _only_grows(weights)):
        return None
    size, steps = math.prod(shape), 1 + sum(w.steps for w in weights)
    roots = sum(w.roots for w in weights)
    if steps > _MOST_STEPS or size > max(SMALL, _MOST_GROWTH * roots):
        return None
    moves, dtype = op_type in MOVES, result.element
    if op_type in ("Div", "Mod") and dtype.kind == "i" and not weights[1].numpy().all():
        return None  # NumPy would say 0, where the engine reports the division by zero

    def compute() -> Array:
        first = weights[0].stored() if moves else weights[0].numpy()
        with np.errstate(all="ignore"):
            values = _FOLDS[op_type](first, *(w.numpy() for w in weights[1:]), **attributes)
        return np.asarray(values, first.dtype if moves else dtype).reshape(shape)

    def like_source(weight: Weight) -> Weight:
        return weight.widened if weights[0].is_widened else weight

    if size <= SMALL:
        return like_source(Weight.of(compute(), dtype))
    if op_type == "Gather":  # its indices may be out of range, which the engine reports
        return None
    stored_dtype = weights[0].stored_dtype if moves else dtype
    weight = Weight(compute, shape, stored_dtype, dtype=dtype, steps=steps, roots=roots)
    weight.compressed = _still_compressed(op_type, weights, attributes, shape)
    return like_source(weight)


def _still_compressed(
    op_type: str, weights: list[Weight], attributes: dict[str, Any], shape: tuple[int, ...]
) -> Compressed | None:
    """The structure of the result, if the op only rearranges or cuts a compressed weight."""
    source, *others = weights
    if (compressed := source.compressed) is None:
        return None
    if op_type in _RESHAPES or (op_type in ("Expand", "Tile") and math.prod(shape) == source.size):
        return compressed.reshaped(shape)
    if op_type == "Transpose":
        return compressed.transposed(attributes.get("perm") or range(len(shape))[::-1])
    if op_type == "Slice":
        for axis, part in enumerate(_slices(source.dims, *(x.numpy() for x in others))):
            compressed = compressed.sliced(axis, part)
        return compressed
    return None


def _only_grows(pad_inputs: list[Weight]) -> bool:
    return len(pad_inputs) < 4 and bool((pad_inputs[1].numpy() >= 0).all())


def _measure(op_type: str, x: Value | None, attributes: dict[str, Any]) -> Weight | None:
    if x is None or x.shape is None:
        return None
    dims = x.dims[attributes.get("start") : attributes.get("end")]
    if not all(isinstance(d, int) for d in dims):
        return None
    sizes = np.array(dims, np.int64)
    return Weight.of(sizes if op_type == "Shape" else sizes.prod())
