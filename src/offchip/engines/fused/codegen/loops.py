"""The kernel for every step but a matrix product: a loop over rows."""

from dataclasses import replace

from offchip.engines.fused.codegen.emit import Reg
from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.pointwise import ON_INTEGERS
from offchip.engines.fused.codegen.rows import Row
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Expr, View, walk
from offchip.graph.sizes import Size, ceil_divide, count, minimum, nominal
from offchip.graph.views import memory_order

_PIECE = 2048  # elements; a longer row is cut up, so that threads can share it
_ROW_CYCLES = 8


def loop_kernel(k: Kernel, step: Step) -> None:
    step = _arranged(step, k.target.lanes)
    *outer, length = step.shape
    lanes = 1 if length == 1 or _collides(step) else k.target.lanes
    # Each addition in a window waits for the last, so two vectors go side by side.
    doubled = step.window and nominal(length) >= 4 * lanes and not _strided_cost(step, -1, lanes)
    cut = not step.spans_rows and nominal(length) > _PIECE
    pieces = ceil_divide(length, _PIECE) if cut else minimum(length, 1)
    k.units = count(outer) * pieces
    each = sum(map(_cycles, step.nodes)) + _strided_cost(step, -1, lanes)
    k.work = count(outer) * (ceil_divide(length, lanes) * count(step.window) * each + _ROW_CYCLES)
    if step.scatters:  # in order, so that the last of equal indices wins
        k.work = 0
    with k.loop(k.begin, k.end) as unit:
        row = unit // k.size(pieces) if cut else unit
        first = unit % k.size(pieces) * _PIECE if cut else k.integer(0)

        def start(view: View) -> Reg:
            skipped = first * k.size(view.strides[-1]) * item_bytes(view)
            return k.address(view, tuple(outer), view.strides[:-1], row) + skipped

        left = (k.size(length) - first).at_most(_PIECE) if cut else k.size(length)
        Row(k, step.stores, start, step.window).run(left, 2 * lanes if doubled else lanes, length)


def _arranged(step: Step, lanes: int) -> Step:
    """The same step with as few axes as it can have, and the best one for vectors last."""
    if step.spans_rows:
        return step
    lead = step.stores[0].view
    assert lead
    axes = range(len(step.shape)) if step.scatters else memory_order(step.shape, lead.strides)
    views = [node.view for node in step.nodes if node.view]
    merged: list[tuple[Size, int]] = []  # a size, and the axis whose stride it has
    for axis in axes:
        size = step.shape[axis]
        if size == 1:
            continue
        if merged and all(v.strides[merged[-1][1]] == size * v.strides[axis] for v in views):
            size = merged.pop()[0] * size
        merged.append((size, axis))

    def cost(candidate: tuple[Size, int]) -> float:
        size = max(nominal(candidate[0]), 1)
        each = len(step.nodes) + _strided_cost(step, candidate[1], lanes)
        return (-(-size // lanes) * each + _ROW_CYCLES) / size

    if merged and not step.scatters:
        merged.append(merged.pop(merged.index(min(reversed(merged), key=cost))))

    def change(view: View) -> View:
        return replace(view, strides=tuple(view.strides[axis] for _, axis in merged) or (0,))

    return replace(step.reviewed(change), shape=tuple(size for size, _ in merged) or (1,))


def _cycles(node: Expr) -> int:
    """A rough cost for one vector. Memory counts as coming from the last cache."""
    return 3 if node.view else 0 if not node.args else 1 if node.op in ON_INTEGERS else 8


def _strided_cost(step: Step, axis: int, lanes: int) -> int:
    """Of the loads and stores that go a lane at a time, if vectors run along `axis`."""
    strided = [x for x in step.nodes if x.view and x.view.strides[axis] not in (0, 1)]
    picked = [
        x
        for x in step.nodes
        if x.view and x.view.picks and any(y.view and y.view.strides[axis] for y in walk(x.args))
    ]
    return lanes * sum(2 if x.op == "store" else 1 for x in {*strided, *picked})


def _collides(step: Step) -> bool:
    """Whether the lanes of a vector could scatter to one element."""
    return step.scatters and any(
        (x.view and x.view.strides[-1] == 0)
        or any(y.view and y.view.strides[-1] != 0 for y in walk(x.args[1:]))
        for x in step.stores
    )
