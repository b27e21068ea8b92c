"""Decides where each buffer lives, and which copies that makes needless."""

from collections.abc import Sequence
from dataclasses import replace

from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Buffer, View
from offchip.graph.sizes import Shape, Size, at_most, count, maximum, minimum, nominal
from offchip.graph.views import memory_order, runs


def without_copies(steps: Sequence[Step]) -> list[Step]:
    """Where a whole buffer is copied to a stretch of another, make it there to begin with."""
    steps = list(steps)
    for i in reversed(range(len(steps))):
        if not (copy := _plain_copy(steps[i])):
            continue
        (source, start), (target, offset) = copy
        before, after = steps[:i], steps[i + 1 :]
        whole = source.kind == "arena" and start == 0 and source.size == count(steps[i].shape)
        changed_later = any(step.writes & step.reads & {target} for step in after)
        if not whole or source is target or any(source in step.writes for step in after):
            continue
        if any(source in step.reads for step in after) and changed_later:
            continue

        def moved(
            view: View, source: Buffer = source, to: Buffer = target, by: Size = offset
        ) -> View:
            return (
                replace(view, buffer=to, offset=view.offset + by) if view.buffer is source else view
            )

        steps = [s.reviewed(moved) if source in s.reads | s.writes else s for s in before + after]
    return steps


def checks_first(steps: Sequence[Step]) -> list[Step]:
    """Put the steps that can fail, and those that they need, before any update that can wait."""
    first: list[Step] = []
    reads, writes = set[Buffer](), set[Buffer]()
    for step in reversed(steps):
        if step.may_fail or step.writes & reads or step.reads & writes:
            first.append(step)
            reads |= step.reads
            writes |= step.writes
    early = set(first)
    return sorted(steps, key=lambda step: step not in early)


def overwrites(steps: Sequence[Step], old: Buffer, new: Buffer) -> list[int] | None:
    """If an output can be written over an input, the steps that would then copy it onto itself.

    It can be if nothing reads the input, or can fail, once the writing has begun.
    """
    if (old.dtype, old.size) != (new.dtype, new.size):
        return None
    idle, changed = [], False
    for i, step in enumerate(steps):
        copy = _plain_copy(step)
        if copy and copy == ((old, copy[0][1]), (new, copy[0][1])):
            idle.append(i)
            continue
        changed |= new in step.writes
        if changed and (old in step.reads or step.may_fail):
            return None
    return idle


def assign_slots(steps: Sequence[Step]) -> tuple[dict[Buffer, int], list[Size]]:
    """Buffers that are never alive together share a slot. Gives the slots' sizes in bytes."""
    used = [[b for b in _in_order(step) if b.kind == "arena"] for step in steps]
    last = {buffer: i for i, buffers in enumerate(used) for buffer in buffers}
    slots: dict[Buffer, int] = {}
    sizes: list[Size] = []
    free: list[int] = []  # the most recently used first, as those are still in the cache
    for i, buffers in enumerate(used):
        for buffer in buffers:
            if buffer in slots:
                continue
            size = buffer.size * buffer.dtype.itemsize
            near = [s for s in free if nominal(size) / 2 <= nominal(sizes[s]) <= nominal(size) * 4]
            if fitting := [s for s in near if nominal(sizes[s]) >= nominal(size)] or near:
                free.remove(slot := fitting[0])
                sizes[slot] = maximum(sizes[slot], size)
            else:
                slot = len(sizes)
                sizes.append(size)
            slots[buffer] = slot
        free[:0] = [slots[buffer] for buffer in buffers if last[buffer] == i]
    return slots, sizes


def in_bounds(step: Step) -> set[Size]:
    """Conditions under which all that a step touches lies inside its buffers."""
    reaches = [(node.view, step.shape) for node in step.nodes if node.view]
    if product := step.product:
        reaches += [(view, product.left.shape) for view in product.left.views]
        shape, lead = product.right.shape, product.batch
        if product.ragged:
            shape = (*shape[:lead], 1, *shape[lead + 1 : -1], step.shape[-1])
        reaches += [(view, shape) for view in product.right.views]
    empty = at_most(count(step.shape), 0)
    return {maximum(empty, _inside(view, shape, step.window)) for view, shape in reaches}


def _inside(view: View, shape: Shape, window: Shape) -> Size:
    if view.buffer is None:
        return 1
    low = high = view.offset
    axes = [*zip(shape, view.strides, strict=True), *zip(window, view.window, strict=False)]
    for size, stride in (*axes, *view.picks):
        low += minimum(stride, 0) * (size - 1)
        high += maximum(stride, 0) * (size - 1)
    return at_most(0, low) * at_most(high + 1, view.buffer.size)


def _in_order(step: Step) -> list[Buffer]:
    views = [*step.loads, *(x.view for x in step.stores if x.view)]
    return list(dict.fromkeys(view.buffer for view in views if view.buffer))


def _plain_copy(step: Step) -> tuple[tuple[Buffer, Size], tuple[Buffer, Size]] | None:
    """From where to where, if the step only copies one stretch of memory."""
    if len(step.nodes) != 2 or step.product:
        return None
    source, target = (node.view for node in step.nodes)
    if not (source and source.buffer and target and target.buffer):
        return None
    order = memory_order(step.shape, target.strides)
    shape = tuple(step.shape[axis] for axis in order)
    spans = [runs(shape, view.permuted(order).strides) for view in (source, target)]
    if source.buffer.dtype != target.buffer.dtype or spans[0] != spans[1]:
        return None
    dense = spans[0] in ([], [(count(shape), 1)])
    return ((source.buffer, source.offset), (target.buffer, target.offset)) if dense else None
