"""What lowerings of every family ask of their operands."""

import numpy as np

from offchip.formats.coreml.ops.registry import Ints
from offchip.graph.builder import Builder
from offchip.graph.value import Value

Bound = Value | int  # a number, or else an int64 vector of one element


def is_float(x: Value) -> bool:
    return x.element.kind == "f"


def alike(g: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Both in the type that holds either."""
    dtype = np.float32 if is_float(x) or is_float(y) else np.result_type(x.element, y.element)
    return g.cast(x, dtype), g.cast(y, dtype)


def axis_of(x: Value, axis: int, *, added: int = 0) -> int:
    """`axis` counted from the front, among those of `x` and `added` new ones."""
    rank = x.rank + added
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def axes_of(x: Value, axes: Ints | None) -> list[int]:
    """`axes` counted from the front, in order. None means all."""
    return list(range(x.rank)) if axes is None else sorted({axis_of(x, axis) for axis in axes})


def along(g: Builder, vector: Value, axis: int, rank: int) -> Value:
    """`vector`, shaped to broadcast along one axis of a tensor of that rank."""
    return g.Reshape(vector, [-1] + [1] * (rank - axis - 1))


def scalar(g: Builder, x: Value) -> Value:
    """MIL takes a vector of one element for a scalar, and ONNX does not."""
    return x if x.rank == 0 else g.reshape(x, [])


def positions(g: Builder, x: Value, axis: int) -> Value:
    """0, 1, 2 and so on, for the length of one axis."""
    return g.Range(0, scalar(g, g.size(x, axis)), 1)


def elements(g: Builder, vector: Value, count: int) -> list[Bound]:
    """Each element of a vector of integers, as a number wherever it is known before the run."""
    if vector.size not in (None, count):
        raise ValueError(f"{count} axes need as many bounds, not {vector.size}")
    if vector.known is not None:
        return [int(element) for element in vector.known.ravel()]
    node = vector.producer()
    if node is not None and node.op_type == "Concat":
        parts = [part for part in node.inputs if isinstance(part, Value)]
        if all(part.size is not None for part in parts):
            return [element for part in parts for element in elements(g, part, part.size or 0)]
    wide = g.cast(vector, np.int64)
    return [wide] if vector.dims == (1,) else [g.Gather(wide, [i]) for i in range(count)]
