"""Ops that read or write where a tensor of indices says. Kernels check each index."""

from collections.abc import Sequence
from dataclasses import replace

from offchip.engines.fused.schedule.steps import Schedule
from offchip.engines.fused.schedule.tensors import Expr, Tensor, View, load, rewritten
from offchip.engines.fused.translate.ops.registry import Node, axis_of, translates
from offchip.graph.sizes import Shape, Size, at_most

_OUT_OF_RANGE = "an index is out of range"
_COMBINED = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@translates("Gather")
def gather(s: Schedule, node: Node) -> Tensor:
    x, indices = node.tensors
    picked = taken(s, x, indices, axis_of(node.get("axis", 0), x.rank))
    return s.computed(picked, range(picked.rank))


@translates("GatherElements")
def gather_elements(s: Schedule, node: Node) -> Tensor:
    x, indices = node.tensors
    return s.computed(_by_elements(s, x, indices, node.get("axis", 0)))


@translates("GatherND")
def gather_nd(s: Schedule, node: Node) -> Tensor:
    x, indices = node.tensors
    picked = _by_tuples(s, x, indices, node.get("batch_dims", 0))
    return s.computed(picked, range(picked.rank))


@translates("ScatterElements", "ScatterND")
def scatter(s: Schedule, node: Node) -> Tensor:
    """Update a copy. Where nothing else needs the original, `memory` removes the copying.

    Steps of their own report bad indices, so that they can run before anything is changed.
    """
    x, indices, updates = node.tensors
    updates = s.settled(updates)
    result = s.computed(x)
    if node.op == "ScatterND":
        old = _by_tuples(s, result, indices, 0)
    else:
        old = _by_elements(s, result, indices, node.get("axis", 0))
    for a, b in zip(old.shape, updates.shape, strict=True):
        s.same(a, b)
    assert old.expr.view
    checked = [
        s.settled(Tensor(old.shape, _checked(index, size, len(old.shape), old.expr.fault))).expr
        for index, (size, _) in zip(old.expr.args, old.expr.view.picks, strict=True)
    ]
    old = Tensor(old.shape, load(old.expr.view, checked))
    combine = _COMBINED.get(node.get("reduction", "none"))
    new = old.expr.call(combine, updates.expr) if combine else updates.expr
    s.add(old.shape, replace(old.expr, op="store", args=(new, *old.expr.args)))
    return result


def taken(s: Schedule, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    follows = [*range(axis), *[None] * indices.rank, *range(axis + 1, x.rank)]
    return _picked(s, x, shape, follows, {axis: _placed(s, indices, shape, axis)})


def _checked(index: Expr, size: Size, rank: int, fault: int) -> Expr:
    return load(View(None, 0, (0,) * rank, picks=((size, 1),)), [index], fault)


def _by_elements(s: Schedule, x: Tensor, indices: Tensor, axis: int) -> Tensor:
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
    return indices.reindexed(
        [(n, a - first if a in own else None, 1) for a, n in enumerate(shape)]
    ).expr


def _picked(
    s: Schedule, x: Tensor, shape: Shape, follows: Sequence[int | None], picks: dict[int, Expr]
) -> Tensor:
    """Each new axis follows an axis of `x`, or none. `picks` indexes the others."""
    if not x.views or any(view.picks or not view.buffer for view in x.views):
        x = s.computed(x)
    for axis in picks:
        s.assume(at_most(1, x.shape[axis]))
    fault = s.fault(_OUT_OF_RANGE)

    def pick(leaf: Expr) -> Expr:
        if (view := leaf.view) is None:
            return leaf
        strides: list[Size] = [0 if a is None else view.strides[a] for a in follows]
        indexed = tuple((x.shape[axis], view.strides[axis]) for axis in picks)
        return load(replace(view, strides=tuple(strides), picks=indexed), [*picks.values()], fault)

    return Tensor(shape, rewritten([x.expr], pick)[0])
