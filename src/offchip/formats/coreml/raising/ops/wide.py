"""Ops on wide tensors, which have more axes than Core ML allows.

Each is done on a view of fewer axes, in which the axes that it treats alike are merged. Its result
is a reshape back, for which no op is written.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from offchip.formats.coreml.ops.operands import axis_of
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.ops.layout import growth
from offchip.formats.coreml.raising.ops.reductions import REDUCTIONS, reduced_axes
from offchip.formats.coreml.raising.ops.slicing import margins, spans
from offchip.formats.coreml.raising.registry import POINTWISE, when_wide
from offchip.formats.coreml.raising.shapes import (
    MOST_AXES,
    Size,
    broadcast_sizes,
    expanded,
    product,
    reshaped,
    size_of,
    sizes_in,
    sizes_of,
    sliced,
    with_rank,
)
from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, attributes, permutation
from offchip.graph.value import Value


@when_wide(POINTWISE)
def pointwise(g: Builder, mil: Mil, *given: Value | None) -> Value:
    y, present = mil.result, [x for x in given if x is not None]
    sizes = broadcast_sizes(g, *present)
    full = {x: with_rank(g, x, y.rank) for x in present if x.size != 1}

    def broadcasts(axis: int) -> list[object]:
        """Between two flexible sizes it is not known which may be 1, so their axis stands alone."""
        dims = [x.dims[axis] for x in full.values()]
        return [dim == 1 for dim in dims] if len(set(dims) - {1}) <= 1 else [axis, None]

    axes = [axis for axis in range(y.rank) if sizes[axis] != 1]
    groups = [list(group) for _, group in groupby(axes, broadcasts)]
    if len(groups) > MOST_AXES:
        full, groups = {x: expanded(g, x, sizes) for x in full}, [axes]

    def narrowed(x: Value) -> Value:
        return _merged(g, full[x], groups) if x in full else g.reshape(x, [])

    return reshaped(g, _again(g, mil, [x and narrowed(x) for x in given]), sizes)


@when_wide({"Transpose"})
def transpose(g: Builder, mil: Mil, x: Value) -> Value:
    sizes, order = sizes_of(g, x), permutation(mil.node)
    wanted = [axis for axis in order if sizes[axis] != 1]
    now = sorted(wanted)
    while now != wanted:
        runs = _runs(now, wanted)
        if len(runs) > MOST_AXES:  # bring one more run to its place, and leave the rest as it is
            done = next(i for i, axis in enumerate(now) if axis != wanted[i])
            run = next(run for run in runs if run[0] == wanted[done])
            runs = _runs(now, [*now[:done], *run, *(a for a in now[done:] if a not in run)])
        before = sorted(runs, key=lambda run: now.index(run[0]))
        x = reshaped(g, x, [product([sizes[axis] for axis in run]) for run in before])
        x = g.Transpose(x, perm=list(map(before.index, runs)))
        now = [axis for run in runs for axis in run]
    return reshaped(g, x, [sizes[axis] for axis in order])


def _runs(now: list[int], wanted: list[int]) -> list[list[int]]:
    """`wanted`, cut wherever two of its neighbours are not neighbours now."""
    shifts = groupby(wanted, lambda axis: now.index(axis) - wanted.index(axis))
    return [list(run) for _, run in shifts]


@when_wide(REDUCTIONS.keys())
def reduce(g: Builder, mil: Mil, x: Value, axes: Value | None = None) -> Value:
    chosen = reduced_axes(x, axes, attribute(mil.node, "noop_with_empty_axes", 0))
    kept = [axis for axis in range(x.rank) if axis not in chosen]
    groups = [list(group) for _, group in groupby(range(x.rank), chosen.__contains__)]
    if len(groups) > MOST_AXES or not chosen:
        sizes = [product([size_of(g, x, axis) for axis in part]) for part in (kept, chosen)]
        view, over = reshaped(g, g.Transpose(x, perm=kept + chosen), sizes), [1]
    else:
        view = _merged(g, x, groups)
        over = [index for index, group in enumerate(groups) if group[0] in chosen]
    shown = range(x.rank) if attribute(mil.node, "keepdims", 1) else kept
    sizes = [size_of(g, x, axis) if axis in kept else 1 for axis in shown]
    return reshaped(g, _again(g, mil, [view, over]), sizes)


@when_wide({"Softmax", "ArgMax", "ArgMin"})
def along_an_axis(g: Builder, mil: Mil, x: Value) -> Value:
    is_softmax = mil.node.op_type == "Softmax"
    axis = axis_of(x, attribute(mil.node, "axis", -1 if is_softmax else 0))
    sizes = [size_of(g, x, axis)] if is_softmax else [1] * attribute(mil.node, "keepdims", 1)
    return _in_the_middle(g, x, axis, lambda view: _again(g, mil, [view], axis=1), sizes)


@when_wide({"Gather"})
def gather(g: Builder, mil: Mil, x: Value, indices: Value) -> Value:
    def picked(view: Value) -> Value:
        return g.Gather(view, g.reshape(indices, [-1]), axis=1)

    axis = axis_of(x, attribute(mil.node, "axis", 0))
    return _in_the_middle(g, x, axis, picked, sizes_of(g, indices))


@when_wide({"Concat"})
def concat(g: Builder, mil: Mil, *parts: Value) -> Value:
    axis = axis_of(parts[0], attribute(mil.node, "axis"))
    others = [_around(g, part, axis) for part in parts[1:]]
    return _in_the_middle(g, parts[0], axis, lambda view: g.Concat(view, *others, axis=1))


@when_wide({"Slice"})
def slice_(g: Builder, x: Value, *bounds: Value) -> Value:
    for axis, span in spans(g, x, *bounds).items():
        x = _in_the_middle(g, x, axis, lambda view: sliced(g, view, 1, *span))  # noqa: B023
    return x


@when_wide({"Pad"})
def pad(
    g: Builder,
    mil: Mil,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value:
    for axis, pair in margins(g, x, pads, axes).items():
        if pair != (0, 0):
            y = _again(g, mil, [_around(g, x, axis), g.vector(*pair), fill, [1]])
            x = _restored(g, y, x, axis, [size_of(g, x, axis) + pair[0] + pair[1]])
    return x


@when_wide({"Expand"})
def expand(g: Builder, mil: Mil, x: Value, shape: Value) -> Value:
    sizes = growth(g, x, shape, mil.result)
    x = with_rank(g, x, len(sizes))
    for axis, size in enumerate(sizes):
        if size != 1:
            y = g.Expand(_around(g, x, axis), g.vector(1, size, 1))
            x = _restored(g, y, x, axis, [size if x.dims[axis] == 1 else size_of(g, y, 1)])
    return x


@when_wide({"Tile"})
def tile(g: Builder, x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(sizes_in(g, repeats)):
        if count != 1:
            y = g.Tile(_around(g, x, axis), g.vector(1, count, 1))
            x = _restored(g, y, x, axis, [size_of(g, x, axis) * count])
    return x


@when_wide({"MatMul"})
def matmul(g: Builder, x: Value, y: Value) -> Value | None:
    if min(x.rank, y.rank) < 2:
        return None
    *batch, rows, inner = sizes_of(g, x)
    columns = size_of(g, y, -1)
    if y.rank == 2:
        flat = g.MatMul(reshaped(g, x, [product([*batch, rows]), inner]), y)
    else:
        batch = broadcast_sizes(g, x, y, but_last=2)

        def stacked(each: Value, *matrix: Size) -> Value:
            return reshaped(g, expanded(g, each, [*batch, *matrix]), [product(batch), *matrix])

        flat = g.MatMul(stacked(x, rows, inner), stacked(y, inner, columns))
    return reshaped(g, flat, [*batch, rows, columns])


def _again(g: Builder, mil: Mil, given: Sequence[object], **changed: int) -> Value:
    """The op that is being raised, on other operands."""
    return g.node(mil.node.op_type, given, attributes(mil.node) | changed)[0]


def _merged(g: Builder, x: Value, groups: Sequence[Sequence[int]]) -> Value:
    return reshaped(g, x, [product([size_of(g, x, axis) for axis in group]) for group in groups])


def _around(g: Builder, x: Value, axis: int) -> Value:
    """Three axes: all before this one, itself, and all after it."""
    return _merged(g, x, [range(axis), [axis], range(axis + 1, x.rank)])


def _restored(g: Builder, y: Value, x: Value, axis: int, middle: Sequence[Size]) -> Value:
    sizes = sizes_of(g, x)
    return reshaped(g, y, [*sizes[:axis], *middle, *sizes[axis + 1 :]])


def _in_the_middle(
    g: Builder,
    x: Value,
    axis: int,
    op: Callable[[Value], Value],
    middle: Sequence[Size] | None = None,
) -> Value:
    y = op(_around(g, x, axis))
    return _restored(g, y, x, axis, [size_of(g, y, 1)] if middle is None else middle)
