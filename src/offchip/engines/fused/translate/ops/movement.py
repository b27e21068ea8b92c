"""Ops that rearrange, join or extend tensors. Most only change views."""

from collections.abc import Sequence

from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import BOOL, INT64, Axis, Tensor, number, position
from offchip.engines.fused.translate.node import Node, axis_of
from offchip.engines.fused.translate.ops.registry import translates
from offchip.engines.fused.translate.padding import padded
from offchip.graph import sizes
from offchip.graph.sizes import Shape, Size, at_most, count, maximum, minimum, nominal, select


@translates("Identity", "Shape", "Size")  # the last two never get past `shape_math`
def identity(s: Schedule, node: Node) -> Tensor:
    return node[0]


@translates("Transpose")
def transpose(s: Schedule, node: Node) -> Tensor:
    return node[0].permuted(node.get("perm") or reversed(range(node[0].rank)))


@translates("Reshape")
def reshape(s: Schedule, node: Node) -> Tensor:
    x, shape = node[0], node.sizes(1)
    for axis, size in enumerate(shape):
        if size == 0 and not node.get("allowzero"):
            shape[axis] = x.shape[axis_of(axis, x.rank)]
        elif size != -1:
            s.assume(at_most(0 if node.get("allowzero") else 1, size))
    if -1 in shape:
        rest = count(size for size in shape if size != -1)
        s.assume(int(shape.count(-1) == 1))
        s.assume(at_most(1, rest))
        shape[shape.index(-1)] = sizes.floor_divide(x.size, rest)
    return s.reshape(x, tuple(shape))


@translates("Flatten")
def flatten(s: Schedule, node: Node) -> Tensor:
    x, axis = node[0], node.get("axis", 1)
    return s.reshape(x, (count(x.shape[:axis]), count(x.shape[axis:])))


@translates("Squeeze")
def squeeze(s: Schedule, node: Node) -> Tensor:
    x = node[0]
    dropped = [axis_of(axis, x.rank) for axis in node.numbers(1)]
    for axis, size in enumerate(x.shape):
        if axis in dropped:
            s.same(size, 1)
        elif not node.has(1) and size == 1:
            dropped.append(axis)
        elif not node.has(1):
            s.assume(1 - sizes.equal(size, 1))
    return x.permuted(axis for axis in range(x.rank) if axis not in dropped)


@translates("Unsqueeze")
def unsqueeze(s: Schedule, node: Node) -> Tensor:
    shape, added = list(node[0].shape), node.numbers(1)
    for axis in sorted(axis_of(axis, len(shape) + len(added)) for axis in added):
        shape.insert(axis, 1)
    return s.reshape(node[0], tuple(shape))


@translates("Expand")
def expand(s: Schedule, node: Node) -> Tensor:
    template = Tensor(_as_shape(s, node.sizes(1)), number(0, INT64))
    return s.broadcast(node[0], template)[0]


@translates("ConstantOfShape")
def constant_of_shape(s: Schedule, node: Node) -> Tensor:
    value = node.get("value")
    fill = value.numpy().item() if value else 0.0
    return Tensor(_as_shape(s, node.sizes(0)), number(fill, node.dtype))


@translates("Range")
def arange(s: Schedule, node: Node) -> Tensor:
    if node.dtype.kind != "i":
        raise Unfit("a flexible range of floats")
    (start,), (end,), (step,) = node.sizes(0), node.sizes(1), node.numbers(2)
    s.require(int(step != 0), "the step is zero")
    return Tensor((_steps(start, end, step),), position((step,), start).cast(node.dtype))


@translates("Tile")
def tile(s: Schedule, node: Node) -> Tensor:
    x, repeats = s.reusable(node[0]), _as_shape(s, node.sizes(1))
    axes, shape = [], []
    for axis, (times, size) in enumerate(zip(repeats, x.shape, strict=True)):
        axes += [Axis(times, None), Axis(size, axis)]
        shape.append(times * size)
    return s.reshape(x.reindexed(axes), tuple(shape))


@translates("Slice")
def cut(s: Schedule, node: Node) -> Tensor:
    x, starts, ends = node[0], node.sizes(1), node.sizes(2)
    axes = node.numbers(3) or range(len(starts))
    steps = node.numbers(4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_of(axis, x.rank)
        size = x.shape[axis]
        s.require(int(step != 0), "a step is zero")
        if step > 0:
            start, end = _clamped(start, size, 0, size), _clamped(end, size, 0, size)
        else:
            start, end = _clamped(start, size, 0, size - 1), _clamped(end, size, -1, size - 1)
        x = x.sliced(axis, start, _steps(start, end, step), step)
    return x


@translates("Split")
def split(s: Schedule, node: Node) -> list[Tensor]:
    x, pieces = node[0], len(node.source.outputs)
    axis = axis_of(node.get("axis", 0), x.rank)
    each = sizes.ceil_divide(x.shape[axis], pieces)
    evenly = [*[each] * (pieces - 1), x.shape[axis] - each * (pieces - 1)]
    lengths = _as_shape(s, node.sizes(1) or evenly)
    s.same(x.shape[axis], sum(lengths))
    return [x.sliced(axis, sum(lengths[:i]), length) for i, length in enumerate(lengths)]


@translates("Concat")
def concat(s: Schedule, node: Node) -> Tensor:
    parts = node.tensors
    axis = axis_of(node.get("axis"), parts[0].rank)
    parts = [x for x in parts if x.shape[axis] != 0] or parts[:1]
    shape = list(parts[0].shape)
    for x in parts[1:]:
        pairs = enumerate(zip(shape, x.shape, strict=True))
        shape = [a + b if i == axis else s.same(a, b) for i, (a, b) in pairs]
    if len(parts) == 1:
        return parts[0]
    largest = max(reversed(parts), key=lambda x: nominal(x.size))
    result = Tensor.empty(tuple(shape), largest.dtype, largest.order)
    start: Size = 0
    for x in parts:
        s.write(result.sliced(axis, start, x.shape[axis]), x)
        start += x.shape[axis]
    return result


@translates("Pad")
def pad(s: Schedule, node: Node) -> Tensor:
    x, given, mode = node[0], node.sizes(1), node.get("mode", "constant")
    pads: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    for i, axis in enumerate(node.numbers(3) or range(x.rank)):
        axis = axis_of(axis, x.rank)
        before, after = given[i], given[i + len(given) // 2]
        if isinstance(before, int) and isinstance(after, int) and min(before, after) < 0:
            kept = x.shape[axis] + min(before, 0) + min(after, 0)  # a negative pad cuts
            s.assume(at_most(0, kept))
            x = x.sliced(axis, max(-before, 0), kept)
            before, after = max(before, 0), max(after, 0)
        pads[axis] = before, after
    if mode != "constant":
        return padded(s, x, pads, mode)
    return padded(s, x, pads, s.reshape(node[2], ()) if node.has(2) else 0)


@translates("DepthToSpace", "SpaceToDepth")
def shuffle(s: Schedule, node: Node) -> Tensor:
    (n, c, h, w), k = node[0].shape, node.get("blocksize")
    if node.op_type == "SpaceToDepth":
        h, w = sizes.floor_divide(h, k), sizes.floor_divide(w, k)
        blocks = s.reshape(node[0], (n, c, h, k, w, k)).permuted([0, 3, 5, 1, 2, 4])
        return s.reshape(blocks, (n, c * k * k, h, w))
    c = sizes.floor_divide(c, k * k)
    if node.get("mode", "DCR") == "DCR":
        blocks = s.reshape(node[0], (n, k, k, c, h, w)).permuted([0, 3, 4, 1, 5, 2])
    else:
        blocks = s.reshape(node[0], (n, c, k, k, h, w)).permuted([0, 1, 4, 2, 5, 3])
    return s.reshape(blocks, (n, c, h * k, w * k))


@translates("Trilu")
def triangle(s: Schedule, node: Node) -> Tensor:
    x, (diagonal,) = node[0], node.sizes(1) or [0]
    # How far an element is from the diagonal, on the side that is kept.
    sign = 1 if node.get("upper", 1) else -1
    distance = position((*[0] * (x.rank - 2), -sign, sign), -sign * diagonal)
    is_kept = distance.apply(Op.GREATER_OR_EQUAL, 0, dtype=BOOL)
    return x.map(lambda value: is_kept.select(value, number(0, x.dtype)))


def _as_shape(s: Schedule, shape: Sequence[Size]) -> Shape:
    for size in shape:
        s.require(at_most(0, size), "a size is {}", size)
    return tuple(shape)


def _clamped(index: Size, size: Size, low: Size, high: Size) -> Size:
    from_start = select(at_most(0, index), index, index + size)
    return minimum(maximum(from_start, low), high)


def _steps(start: Size, end: Size, step: int) -> Size:
    """The length of range(start, end, step)."""
    distance = end - start if step > 0 else start - end
    return sizes.ceil_divide(maximum(distance, 0), abs(step))
