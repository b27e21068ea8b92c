"""Merges a step into the one that makes its input, so that the input never goes through memory.

The step that makes a buffer is its producer, and one that reads it is a consumer.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Buffer, Expr, Storage, View, inverse, map_nodes
from offchip.graph.sizes import Shape, count
from offchip.graph.views import memory_order, runs

_MOST_NODES = 160
_REACH = 64  # how many steps back a producer is looked for


def fuse(steps: Sequence[Step]) -> list[Step]:
    steps = _without_dead_stores(steps)
    last_read = {buffer: i for i, step in enumerate(steps) for buffer in step.reads}
    done: list[Step] = []
    for position, consumer in enumerate(steps):
        for i in reversed(range(max(len(done) - _REACH, 0), len(done))):
            producer, between = done[i], done[i + 1 :]
            if not producer.writes & consumer.reads:
                continue
            can_hoist = not any(other.must_precede(consumer) for other in between)
            # Past an update, it might still need the old values, and so force a copy of a state.
            can_sink = not any(producer.must_precede(other) or other.updates for other in between)
            if (can_hoist or can_sink) and (merged := _merged(producer, consumer)):
                unread = {b for b in producer.writes if last_read.get(b, -1) <= position}
                unread -= merged.reads.union(*(other.reads for other in between))
                merged = _without_stores_to(merged, unread)
                done[i:] = [merged, *between] if can_hoist else [*between, merged]
                break
        else:
            done.append(consumer)
    return _without_dead_stores(done)


def _without_dead_stores(steps: Sequence[Step]) -> list[Step]:
    needed: set[Buffer] = set()
    kept = []
    for step in reversed(steps):
        step = _without_stores_to(step, step.writes - needed)
        if step.stores or step.writes & needed:
            needed |= step.reads
            kept.append(step)
    return kept[::-1]


def _without_stores_to(step: Step, unread: set[Buffer]) -> Step:
    gone = {buffer for buffer in unread if buffer.storage is Storage.ARENA}
    stores = tuple(x for x in step.stores if x.view and x.view.buffer not in gone)
    return step if stores == step.stores else replace(step, stores=stores)


def _merged(producer: Step, consumer: Step) -> Step | None:
    """One step for both, if the consumer reads what the producer writes element for element."""
    if not _may_merge(producer, consumer):
        return None
    values = {x.view: x.args[0] for x in producer.stores if x.view}
    moved = _onto_producers_axes(producer, consumer) or _onto_rows(producer, consumer)
    if moved is None:
        return None
    if consumer.reduces_rows and moved(_along_row(consumer.shape)) != _along_row(producer.shape):
        return None
    views = {node.view: moved(node.view) for node in consumer.nodes if node.view}
    if None in views.values():
        return None
    for view in consumer.loaded:
        if view.buffer in producer.writes and views[view] not in values:
            return None  # it reads an element other than the one being made

    def change(node: Expr) -> Expr:
        view = views[node.view] if node.view else None
        if node.op is Op.LOAD and view in values:
            return values[view]
        return replace(node, view=view)

    return replace(producer, stores=(*producer.stores, *map_nodes(consumer.stores, change)))


def _may_merge(producer: Step, consumer: Step) -> bool:
    if consumer.primitive or consumer.window or consumer.scatters or producer.scatters:
        return False
    if consumer.reduces_rows and (producer.primitive or not producer.shape):
        return False  # an epilogue sees only a piece of a row
    if len(producer.nodes) + len(consumer.nodes) > _MOST_NODES:
        return False
    if producer.writes & producer.reads:
        return False  # an update in place, as below
    return not consumer.writes & (producer.reads | consumer.reads)


def _onto_producers_axes(producer: Step, consumer: Step) -> Callable[[View], View | None] | None:
    """Restates the consumer's views. A buffer that both go through whole tells how axes match."""
    shared = [
        (written, read)
        for written in (x.view for x in producer.stores if x.view)
        for read in consumer.loaded
        if (written.buffer, written.offset) == (read.buffer, read.offset)
        and _is_dense(producer.shape, written)
        and _is_dense(consumer.shape, read)
    ]
    if not shared or count(producer.shape) != count(consumer.shape):
        return None
    written, read = shared[0]
    write_order = memory_order(producer.shape, written.strides)
    read_order = memory_order(consumer.shape, read.strides)
    as_written = tuple(producer.shape[axis] for axis in write_order)
    as_read = tuple(consumer.shape[axis] for axis in read_order)

    def moved(view: View) -> View | None:
        reshaped = view.permuted(read_order).reshaped(as_read, as_written)
        return reshaped and reshaped.permuted(inverse(write_order))

    return moved


def _onto_rows(producer: Step, consumer: Step) -> Callable[[View], View | None] | None:
    """The same for what follows a row's total: work on the total, or on the row with its total."""
    if not producer.reduces_rows:
        return None
    rows = producer.shape[:-1]

    def once_a_row(view: View) -> View | None:
        reshaped = view.reshaped(consumer.shape, rows)
        return reshaped and replace(reshaped, strides=(*reshaped.strides, 0))

    if count(consumer.shape) == count(producer.shape):
        return lambda view: view.reshaped(consumer.shape, producer.shape)
    is_on_totals = count(consumer.shape) == count(rows) and not consumer.reduces_rows
    return once_a_row if is_on_totals else None


def _along_row(shape: Shape) -> View:
    """A view that gives each element's place in its row."""
    return View(None, 0, (*[0] * (len(shape) - 1), 1))


def _is_dense(shape: Shape, view: View) -> bool:
    order = memory_order(shape, view.strides)
    merged = runs(tuple(shape[axis] for axis in order), view.permuted(order).strides)
    return not view.indexed and merged in ([], [(count(shape), 1)])
