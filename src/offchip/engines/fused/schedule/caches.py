"""Holds the large states of a model in float16, as they are declared.

"fast" promises that fp16 does not overflow. So a kernel stops the run at a value that does not fit,
and the call is repeated with float32 states. By then earlier steps have updated their states. That
is harmless only for a cache, of which no part is read before the run has written it.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from offchip.engines.fused.schedule.bounds import reach, touched
from offchip.engines.fused.schedule.memory import Update
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import FLOAT, Buffer, Expr, View
from offchip.graph.sizes import Size, bounds

HALF = np.dtype(np.float16)
_LEAST_ELEMENTS = 2**14


def worth_narrowing(
    steps: Sequence[Step], updates: Sequence[Update], may_be_half: Collection[int]
) -> list[Buffer]:
    """The inputs and outputs that may be float16. `updates` are those from a state to itself."""
    narrow = [
        buffer
        for update in updates
        if update.old.position in may_be_half and bounds(update.old.size)[0] >= _LEAST_ELEMENTS
        if update.old.dtype == FLOAT and all(_may_be_half_for(step, update) for step in steps)
        for buffer in (update.old, update.new)
    ]
    return narrow if narrow and all(_can_be_repeated(steps, x) for x in updates) else []


def narrowed(steps: Sequence[Step], buffers: Collection[Buffer], overflow: int) -> list[Step]:
    """`overflow` is the code of the fault to report."""
    halves = {buffer: replace(buffer, dtype=HALF) for buffer in buffers}

    def moved(view: View) -> View:
        return replace(view, buffer=halves[view.buffer]) if view.buffer in halves else view

    def checked(store: Expr) -> Expr:
        value, *indices = store.args
        if not (store.view and store.view.buffer in halves):
            return store
        if value.view and value.view.buffer in halves:
            return store
        return replace(
            store, args=(Expr(Op.FITS_FLOAT16, FLOAT, (value,), fault=overflow), *indices)
        )

    def changed(step: Step) -> Step:
        return replace(step, stores=tuple(map(checked, step.stores))).map_views(moved)

    return [changed(x) if halves.keys() & (x.reads | x.writes) else x for x in steps]


def _may_be_half_for(step: Step, update: Update) -> bool:
    """The step must meet the state only in expressions, which convert what they touch.

    It may write only as an update does. Other steps may be making a float32 tensor in its place.
    """
    primitive, own = step.primitive, {update.old, update.new}
    if own & step.writes:
        return step.updates or (step.is_copy and step.reads == {update.old})
    if primitive is None or not own & step.reads:
        return True
    direct = (x for x in primitive.reads if x not in primitive.evaluates)
    return not any(view.buffer in own for x in direct for view in x.views)


def _can_be_repeated(steps: Sequence[Step], update: Update) -> bool:
    """Whether each place that a step writes to lies apart from all that were read until then."""
    own, read = {update.old, update.new}, set[tuple[int, int]]()
    for number, step in enumerate(steps):
        if number in update.saved or not own & (step.reads | step.writes):
            continue
        extents = {
            view: _extent(*reach(view, shape, step.window))
            for view, shape in touched(step)
            if view.buffer in own
        }
        read.update(extents[view] for view in step.loaded if view in extents)
        for low, high in (extents[view] for view in step.stored if view in extents):
            if any(low <= last and first <= high for first, last in read):
                return False
    return True


def _extent(low: Size, high: Size) -> tuple[int, int]:
    return bounds(low)[0], bounds(high)[1]
