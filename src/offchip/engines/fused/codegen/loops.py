"""The kernel for a step without a primitive: a loop over rows.

A unit of work is one row, or one piece of a long row.
"""

from dataclasses import replace

from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.rows import MOST_UNROLLED, Row
from offchip.engines.fused.llvm.assembly import Reg
from offchip.engines.fused.schedule.ops import ON_INTEGERS, Op
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Axis, Expr, View, walk
from offchip.graph.sizes import ceil_divide, count, minimum, nominal
from offchip.graph.views import memory_order

_PIECE = 2048  # elements; a longer row is cut up, so that threads can share it
_SHORT_PIECE, _LONG_WINDOW = 64, 2**15  # over such a window, a piece would hold up Ctrl-C
_ROW_CYCLES = 8


def loop_kernel(f: Kernel, step: Step) -> None:
    step = _arranged(step, f.target.lanes)
    *outer, length = step.shape
    lanes = 1 if length == 1 or _collides(step) else f.target.lanes
    strided_cycles = _strided_cycles(step, -1, lanes)
    piece = _SHORT_PIECE if nominal(count(step.window)) > _LONG_WINDOW else _PIECE
    is_cut = not step.reduces_rows and nominal(length) > piece
    pieces = ceil_divide(length, piece) if is_cut else minimum(length, 1)
    vector_cycles = count(step.window) * (sum(map(_cycles, step.nodes)) + strided_cycles)
    f.units = count(outer) * pieces
    f.work = count(outer) * (ceil_divide(length, lanes) * vector_cycles + _ROW_CYCLES)
    f.in_order = step.scatters  # so that the last of equal indices wins
    if step.window and nominal(length) >= 4 * lanes and not strided_cycles:
        # Each addition in a window waits for the last, so several vectors go side by side.
        is_long = nominal(count(step.window)) > MOST_UNROLLED and nominal(length) >= 16 * lanes
        lanes *= 4 if is_long else 2
    with f.each_unit() as unit:
        row = unit // f.size(pieces) if is_cut else unit
        first = unit % f.size(pieces) * piece if is_cut else f.integer(0)

        def start(view: View) -> Reg:
            skipped = first * f.size(view.strides[-1]) * item_bytes(view)
            return f.address(view, tuple(outer), view.strides[:-1], row) + skipped

        elements = (f.size(length) - first).at_most(piece) if is_cut else f.size(length)
        Row(f, step.stores, start, step.window).run(elements, lanes, length)


def whole_row(f: Kernel, step: Step, row: Reg) -> None:
    """One row of a step, as a part of another kernel."""
    *outer, length = step.shape

    def start(view: View) -> Reg:
        return f.address(view, tuple(outer), view.strides[:-1], row)

    Row(f, step.stores, start).run(f.size(length), 2 * f.target.lanes, length)


def _arranged(step: Step, lanes: int) -> Step:
    """The same step with as few axes as it can have, and the best one for vectors last."""
    if step.reduces_rows:
        return step
    axes = _merged_axes(step)

    def cycles_per_element(axis: Axis) -> float:
        assert axis.along is not None
        size = max(nominal(axis.size), 1)
        each = len(step.nodes) + _strided_cycles(step, axis.along, lanes)
        return (nominal(ceil_divide(size, lanes)) * each + _ROW_CYCLES) / size

    if axes and not step.scatters:
        best = min(reversed(axes), key=cycles_per_element)
        axes = [*(axis for axis in axes if axis is not best), best]
    axes = axes or [Axis(1, None)]

    def change(view: View) -> View:
        strides = (0 if axis.along is None else view.strides[axis.along] for axis in axes)
        return replace(view, strides=tuple(strides))

    return replace(step.map_views(change), shape=tuple(axis.size for axis in axes))


def _merged_axes(step: Step) -> list[Axis]:
    """In the order of the first store. Neighbours that every view spaces evenly become one."""
    views = [node.view for node in step.nodes if node.view]
    first_store = step.stored[0]
    order = memory_order(step.shape, first_store.strides)
    merged: list[Axis] = []
    for axis in sorted(order) if step.scatters else order:
        size = step.shape[axis]
        if size == 1:
            continue
        outer = merged[-1].along if merged else None
        if outer is not None and all(v.strides[outer] == size * v.strides[axis] for v in views):
            size = merged.pop().size * size
        merged.append(Axis(size, axis))
    return merged


def _cycles(node: Expr) -> int:
    """A rough cost for one vector. Memory counts as coming from the last cache."""
    if node.view:
        return 3
    if not node.args:
        return 0
    return 1 if node.op in ON_INTEGERS else 8


def _strided_cycles(step: Step, axis: int, lanes: int) -> int:
    """Of the loads and stores that go a lane at a time, if vectors run along `axis`."""
    cycles = 0
    for node in step.nodes:
        if node.view is None:
            continue
        is_strided = node.view.strides[axis] not in (0, 1)
        if is_strided or (node.view.indexed and _varies(node.args, axis)):
            cycles += lanes * (2 if node.op is Op.STORE else 1)
    return cycles


def _collides(step: Step) -> bool:
    """Whether the lanes of a vector could scatter to one element."""
    if not step.scatters:
        return False
    for store in step.stores:
        _, *indices = store.args
        if (store.view and store.view.strides[-1] == 0) or _varies(tuple(indices), -1):
            return True
    return False


def _varies(roots: tuple[Expr, ...], axis: int) -> bool:
    return any(node.view and node.view.strides[axis] != 0 for node in walk(roots))
