"""Ops that read or write where a tensor of indices says. Kernels check each index."""

from collections.abc import Sequence
from dataclasses import replace

from offchip.engines.fused.primitives.gemm import panel_width
from offchip.engines.fused.schedule.builder import Schedule
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import FLOAT, Axis, Expr, Tensor, View, load, map_nodes
from offchip.engines.fused.translate.boxes import scattered_box
from offchip.engines.fused.translate.node import Node, axis_of
from offchip.engines.fused.translate.ops.registry import translates
from offchip.engines.fused.weights.constants import decoded_lazily
from offchip.engines.fused.weights.formats import Use, format_for
from offchip.engines.fused.weights.stored import StoredWeight
from offchip.graph.sizes import Shape, Size, at_most, count

_OUT_OF_RANGE = "an index is out of range"
_COMBINED = {"add": Op.ADD, "mul": Op.MUL, "max": Op.MAX, "min": Op.MIN}


@translates("Gather")
def gather(s: Schedule, node: Node) -> Tensor:
    indices, axis = node[1], axis_of(node.get("axis", 0), len(node.shape(0)))
    if table := node.stored(0):
        is_tied = axis == 0 and table.rank == 2 and node.graph_multiplies_by(table.shape[::-1])
        if is_tied and node.dtype == FLOAT and (rows := _from_panels(s, table, indices)):
            return rows
        if rows := _from_codes(s, table, indices, axis):
            return rows
    picked = taken(s, node[0], indices, axis)
    return s.materialise(picked, range(picked.rank))


def _from_panels(s: Schedule, table: StoredWeight, indices: Tensor) -> Tensor | None:
    """Gather from the table as a GEMM packs its transpose. Equal constants are held once."""
    (entries, length), weight = table.shape, table.permuted([1, 0])
    weight_format = format_for(Use(weight, s.target, m=1, a_is_matrix=True))
    width = panel_width(s.target, entries)
    panels, scale = weight_format.pack(weight, s.target, width)
    if panels.expr.op is Op.LOOK_UP or count(panels.shape[1:-1]) != length:
        return None
    if scale:
        scale = scale.reindexed([*scale.axes([0]), Axis(length, None), *scale.axes([1])])
        panels = Tensor(panels.shape, panels.expr.cast(FLOAT) * scale.expr)
    checked = _checked_index(indices.expr, entries, indices.rank, s.fault(_OUT_OF_RANGE))
    shape = (*indices.shape, *panels.shape[1:-1])
    index = _placed(s, s.materialise(Tensor(indices.shape, checked)), shape, 0)
    follows = [*[None] * indices.rank, *range(1, panels.rank - 1)]
    panel = index / width
    picked = _picked(s, panels, shape, follows, {0: panel, panels.rank - 1: index - panel * width})
    return s.reshape(s.materialise(picked, range(picked.rank)), (*indices.shape, length))


def _from_codes(s: Schedule, table: StoredWeight, indices: Tensor, axis: int) -> Tensor | None:
    """Gather from a compressed table, and decode only what is gathered."""
    if table.compressed is None:
        return None
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    *outer, length = table.shape
    block = table.compressed.block[-1]
    if axis < len(outer) and 1 < block < length and length % block == 0:
        table = table.reshaped((*outer, length // block, block))  # so that views can repeat scales
    picked = decoded_lazily(table, lambda part: taken(s, part, indices, axis))
    return picked and s.reshape(s.materialise(picked, range(picked.rank)), shape)


@translates("GatherElements")
def gather_elements(s: Schedule, node: Node) -> Tensor:
    x, indices = node.tensors
    return s.materialise(by_elements(s, x, indices, node.get("axis", 0)))


@translates("GatherND")
def gather_nd(s: Schedule, node: Node) -> Tensor:
    x, indices = node.tensors
    picked = _by_tuples(s, x, indices, node.get("batch_dims", 0))
    return s.materialise(picked, range(picked.rank))


@translates("ScatterElements", "ScatterND")
def scatter(s: Schedule, node: Node) -> Tensor:
    """Update a copy. Where nothing else needs the original, `memory` removes the copying.

    Steps of their own report bad indices, so that they can run before anything is changed.
    """
    x, indices, updates = node.tensors
    combine = _COMBINED.get(node.get("reduction", "none"))
    result = s.materialise(x)
    if node.op_type == "ScatterND" and not combine and (box := scattered_box(s, node, result)):
        s.overwrite(box, _fitted(s, updates, box.shape))
        return result
    updates = s.reusable(updates)
    if node.op_type == "ScatterND":
        old = _by_tuples(s, result, indices, 0)
    else:
        old = by_elements(s, result, indices, node.get("axis", 0))
    updates = _fitted(s, updates, old.shape)
    assert old.expr.view
    checked = [
        s.reusable(Tensor(old.shape, _checked_index(index, size, old.rank, old.expr.fault))).expr
        for index, (size, _) in zip(old.expr.args, old.expr.view.indexed, strict=True)
    ]
    old = Tensor(old.shape, load(old.expr.view, checked))
    new = old.expr.apply(combine, updates.expr) if combine else updates.expr
    s.add(old.shape, replace(old.expr, op=Op.STORE, args=(new, *old.expr.args)))
    return result


def taken(s: Schedule, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    follows = [*range(axis), *[None] * indices.rank, *range(axis + 1, x.rank)]
    return _picked(s, x, shape, follows, {axis: _placed(s, indices, shape, axis)})


def _fitted(s: Schedule, updates: Tensor, shape: Shape) -> Tensor:
    for a, b in zip(shape, updates.shape, strict=True):
        s.same(a, b)
    return Tensor(shape, updates.expr)


def _checked_index(index: Expr, size: Size, rank: int, fault: int) -> Expr:
    """The index counted from the start. Loading from a view without a buffer gives just that."""
    return load(View(None, 0, (0,) * rank, indexed=((size, 1),)), [index], fault)


def by_elements(s: Schedule, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    for a, (wanted, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if a != axis:
            s.require(at_most(wanted, size), "{} indices run along an axis of {}", wanted, size)
    follows = [None if a == axis else a for a in range(x.rank)]
    return _picked(s, x, indices.shape, follows, {axis: indices.expr})


def _by_tuples(s: Schedule, x: Tensor, indices: Tensor, batch: int) -> Tensor:
    *outer, length = indices.shape
    if not isinstance(length, int) or batch + length > x.rank:
        raise ValueError("each index must name a fixed number of axes")
    for axis in range(batch):
        s.same(outer[axis], x.shape[axis])
    shape = (*outer, *x.shape[batch + length :])
    follows = [*range(batch), *[None] * (len(outer) - batch), *range(batch + length, x.rank)]
    parts = (indices.sliced(len(outer), i, 1).permuted(range(len(outer))) for i in range(length))
    picks = {batch + i: _placed(s, part, shape, 0) for i, part in enumerate(parts)}
    return _picked(s, x, shape, follows, picks)


def _placed(s: Schedule, indices: Tensor, shape: Shape, first: int) -> Expr:
    """The indices, spread over `shape` with their own axes starting at `first`."""
    own = range(first, first + indices.rank)
    axes = [Axis(size, axis - first if axis in own else None) for axis, size in enumerate(shape)]
    return indices.reindexed(axes).expr


def _picked(
    s: Schedule, x: Tensor, shape: Shape, follows: Sequence[int | None], picks: dict[int, Expr]
) -> Tensor:
    """Each new axis follows an axis of `x`, or none. `picks` indexes the others."""
    positions = [view for view in x.views if not view.buffer]
    needs_position = any(view.strides[axis] != 0 for view in positions for axis in picks)
    if len(positions) == len(x.views) or needs_position or any(view.indexed for view in x.views):
        x = s.materialise(x)
    for axis in picks:
        s.assume(at_most(1, x.shape[axis]))
    fault = s.fault(_OUT_OF_RANGE)

    def pick(leaf: Expr) -> Expr:
        if (view := leaf.view) is None:
            return leaf
        strides: list[Size] = [0 if a is None else view.strides[a] for a in follows]
        if view.buffer is None:
            return load(replace(view, strides=tuple(strides)))
        indexed = tuple((x.shape[axis], view.strides[axis]) for axis in picks)
        return load(
            replace(view, strides=tuple(strides), indexed=indexed), [*picks.values()], fault
        )

    return Tensor(shape, map_nodes([x.expr], pick)[0])
