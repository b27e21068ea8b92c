"""Merges a step into the one that makes its input, so that the input never goes through memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Buffer, Expr, View, rewritten
from offchip.graph.sizes import Shape, count
from offchip.graph.views import memory_order, runs

_MOST_NODES = 160
_REACH = 64  # how many steps back a partner is looked for


def fuse(steps: Sequence[Step]) -> list[Step]:
    steps = pruned(steps)
    last_read = {buffer: i for i, step in enumerate(steps) for buffer in step.reads}
    done: list[Step] = []
    for position, step in enumerate(steps):
        for i in reversed(range(max(len(done) - _REACH, 0), len(done))):
            maker, between = done[i], done[i + 1 :]
            if not maker.writes & step.reads:
                continue
            early = not any(other.must_precede(step) for other in between)
            late = not any(maker.must_precede(other) for other in between)
            if (early or late) and (merged := _merged(maker, step)):
                spent = {b for b in maker.writes if last_read.get(b, -1) <= position}
                spent -= merged.reads.union(*(other.reads for other in between))
                merged = _without(merged, spent)
                done[i:] = [merged, *between] if early else [*between, merged]
                break
        else:
            done.append(step)
    return pruned(done)


def pruned(steps: Sequence[Step]) -> list[Step]:
    """Without the stores that nothing reads."""
    needed: set[Buffer] = set()
    kept = []
    for step in reversed(steps):
        if (step := _without(step, step.writes - needed)).stores:
            needed |= step.reads
            kept.append(step)
    return kept[::-1]


def _without(step: Step, unread: set[Buffer]) -> Step:
    gone = {buffer for buffer in unread if buffer.kind == "arena"}
    stores = tuple(x for x in step.stores if x.view and x.view.buffer not in gone)
    return step if stores == step.stores else replace(step, stores=stores)


def _merged(maker: Step, step: Step) -> Step | None:
    """One step for both, if `step` reads what `maker` writes element for element."""
    if step.product or step.window or step.scatters or maker.scatters:
        return None
    if (step.spans_rows and maker.product) or len(maker.nodes) + len(step.nodes) > _MOST_NODES:
        return None
    if step.writes & (maker.reads | step.reads) or maker.writes & maker.reads:
        return None
    made = {x.view: x for x in maker.stores if x.view and x.view.buffer in step.reads}
    pairs = [
        (written, read)
        for written in made
        for read in step.loads
        if (written.buffer, written.offset) == (read.buffer, read.offset)
        and count(maker.shape) == count(step.shape)
        and _is_dense(maker.shape, written)
        and _is_dense(step.shape, read)
    ]
    if not pairs:
        return None
    theirs, ours = (
        memory_order(maker.shape, pairs[0][0].strides),
        memory_order(step.shape, pairs[0][1].strides),
    )
    old, new = tuple(step.shape[a] for a in ours), tuple(maker.shape[a] for a in theirs)

    def on_makers_axes(view: View) -> View | None:
        moved = view.permuted(ours).reshaped(old, new)
        return moved and moved.permuted(np.argsort(theirs).tolist())

    if step.spans_rows:
        last_axis = View(None, 0, (*[0] * (len(step.shape) - 1), 1))
        same_last = View(None, 0, (*[0] * (len(maker.shape) - 1), 1))
        if not maker.shape or on_makers_axes(last_axis) != same_last:
            return None
    views = {node.view: on_makers_axes(node.view) for node in step.nodes if node.view}
    read = [views[view] for view in step.loads]
    if None in views.values() or any(
        v and v.buffer in maker.writes and v not in made for v in read
    ):
        return None

    def change(node: Expr) -> Expr:
        view = views[node.view] if node.view else None
        return (
            made[view].args[0] if view in made and node.op == "load" else replace(node, view=view)
        )

    return replace(maker, stores=(*maker.stores, *rewritten(step.stores, change)))


def _is_dense(shape: Shape, view: View) -> bool:
    order = memory_order(shape, view.strides)
    merged = runs(tuple(shape[axis] for axis in order), view.permuted(order).strides)
    return not view.picks and merged in ([], [(count(shape), 1)])
