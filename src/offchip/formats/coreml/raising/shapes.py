"""Sizes and axes, as raisers of every family need them."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from offchip.formats.coreml.raising.integers import LOWEST, NATURAL, promise
from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, operands
from offchip.graph.value import Dim, Value
from offchip.graph.views import RESHAPES
from offchip.spec import Shape

MOST_AXES = 5
_SIZE_TYPES = {np.dtype(np.int32), np.dtype(np.int64)}
Size = Value | int  # a number, or else an integer vector of one element


def is_wide(x: Value) -> bool:
    """Whether it has more axes than a tensor may have in Core ML."""
    return x.shape is not None and x.rank > MOST_AXES


def fixed(x: Value) -> Shape:
    return tuple(size if isinstance(size, int) else None for size in x.dims)


def size_of(g: Builder, x: Value, axis: int) -> Size:
    size = x.dims[axis]
    return size if isinstance(size, int) else g.size(x, axis)


def sizes_of(g: Builder, x: Value) -> list[Size]:
    return [size_of(g, x, axis) for axis in range(x.rank)]


def sizes_in(g: Builder, vector: Value) -> list[Size]:
    """Each element of a vector of integers, as a number wherever it is known before the run."""
    if vector.size is None:
        raise NotImplementedError("a list of sizes whose length is known only at run time")
    if vector.known is not None:
        return [int(size) for size in vector.known.ravel()]
    if (node := origin_of_elements(vector).producer()) is not None:
        if node.op_type == "Concat" and all(part.rank == 1 for part in operands(node)):
            return [size for part in operands(node) for size in sizes_in(g, part)]
        if node.op_type == "Shape":
            return sizes_of(g, operands(node)[0])[attribute(node, "start") : attribute(node, "end")]
    flat = g.vector(vector)
    return [flat] if vector.size == 1 else [g.Slice(flat, [i], [i + 1]) for i in range(vector.size)]


def broadcast_sizes(g: Builder, *given: Value, but_last: int = 0) -> list[Size]:
    """Those of the result of an op that broadcasts these operands."""
    sizes: list[Size] = []
    for axis in range(-max(x.rank for x in given), -but_last):
        rivals = {x.dims[axis]: x for x in given if x.rank >= -axis and x.dims[axis] != 1}
        size: Size = next((dim for dim in rivals if isinstance(dim, int)), 1)
        if size == 1 and rivals:
            size, *others = (g.size(x, axis) for x in rivals.values())
            for other in others:
                size = g.Where(g.Equal(size, 1), other, size)
        sizes.append(size)
    return sizes


def plain(size: Size) -> Size:
    """As a number, if it is known."""
    known = size.known if isinstance(size, Value) else None
    return size if known is None else int(known.item())


def product(sizes: Sequence[Size]) -> Size:
    total: Size = 1
    for size in sorted(sizes, key=lambda size: isinstance(size, Value)):
        total = size if total == 1 else total * size
    return total


def quotient(a: Size, b: Size) -> Size:
    """Rounded down. Neither may be negative."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    g = Builder.of(a if isinstance(a, Value) else cast(Value, b))
    dividend, divisor = (promise(g.vector(each), NATURAL) for each in (a, b))
    return a if b == 1 else plain(dividend / divisor)


def reshaped(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    return _sized(g, g.reshape(x, sizes), sizes)


def expanded(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """`x` broadcast to just these sizes."""
    return _sized(g, g.Expand(x, g.vector(*sizes)), sizes)


def with_rank(g: Builder, x: Value, rank: int) -> Value:
    """With as many axes in front as broadcasting would add."""
    return g.Unsqueeze(x, list(range(rank - x.rank))) if x.rank < rank else x


def sliced(g: Builder, x: Value, axis: int, start: Size, stop: Size, step: int = 1) -> Value:
    y = g.Slice(x, g.vector(start), g.vector(stop), [axis], [step])
    if y.weight is None:  # a bound that is not constant makes ONNX forget every size
        kept = [None if a == axis % x.rank else size for a, size in enumerate(x.dims)]
        found = [None] * x.rank if y.shape is None else y.dims
        dims = [new if old is None else old for old, new in zip(kept, found, strict=True)]
        y.shape = g.value(y.element, dims).shape
    return y


def flipped(g: Builder, x: Value, axis: int) -> Value:
    return sliced(g, x, axis, -1, LOWEST, -1)


def moved(g: Builder, x: Value, axis: int, to: int) -> Value:
    order = list(range(x.rank))
    order.insert(to % x.rank, order.pop(axis))
    return g.Transpose(x, perm=order)


def counting(g: Builder, size: Size) -> Value:
    """0, 1, 2 and so on."""
    if isinstance(size := plain(size), int):
        return g.constant(np.arange(size))
    return g.Range(0, g.reshape(size, []), 1)


def real(g: Builder, x: Value | ArrayLike) -> Value:
    return g.cast(x, np.float32) if isinstance(x, Value) else g.constant(np.asarray(x, np.float32))


def numbers(x: Value, what: str) -> list[int]:
    """The elements of an input that MIL wants as a constant."""
    if x.known is None:
        raise NotImplementedError(f"this op with {what} known only at run time")
    found: list[int] = x.known.ravel().tolist()
    return found


def fixed_size(x: Value, axis: int, what: str) -> int:
    if not isinstance(size := x.dims[axis], int):
        raise NotImplementedError(f"this op with {what} known only at run time")
    return size


def dim_of(size: Size) -> Dim | None:
    """The number or the name of a size, if it is plain to see."""
    if isinstance(size := plain(size), int):
        return size if size >= 0 else None
    node = origin_of_elements(size).producer()
    if node is not None and node.op_type == "Gather":
        whole, index = operands(node)
        if index.known is not None and is_a_shape(whole):
            return dim_of(sizes_in(Builder.of(size), whole)[index.known.item()])
    if node is None or node.op_type != "Shape":
        return None
    dim: Dim = operands(node)[0].dims[attribute(node, "start") : attribute(node, "end")][0]
    return dim


def is_a_shape(x: Value) -> bool:
    return (node := x.producer()) is not None and node.op_type == "Shape"


def origin_of_elements(x: Value) -> Value:
    """`x` before the casts between int32 and int64, and the reshapes, that made it."""
    while (node := x.producer()) is not None and (source := operands(node, 1)[0]) is not None:
        is_plain_cast = node.op_type == "Cast" and {x.element, source.element} <= _SIZE_TYPES
        is_alone = node.op_type == "Concat" and len(node.inputs) == 1
        if not (is_plain_cast or is_alone or node.op_type in RESHAPES):
            break
        x = source
    return x


def _sized(g: Builder, y: Value, sizes: Sequence[Size]) -> Value:
    """ONNX infers nothing from a shape that is computed."""
    if y.static_shape is None:
        y.shape = g.value(y.element, list(map(dim_of, sizes))).shape
    return y
