"""Branches and loops."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import onnx_ir as ir

from offchip.formats.coreml.ops.operands import scalar
from offchip.formats.coreml.raising import sequences
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import NATURAL, promise
from offchip.formats.coreml.raising.looping import Turn, repeated, type_of
from offchip.formats.coreml.raising.nested import inputs_of, outputs_of
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import fixed, flipped, moved, sizes_of
from offchip.graph.builder import Builder
from offchip.graph.nodes import results
from offchip.graph.value import Value


@raising("If")
def branch(
    g: Builder, mil: Mil, condition: Value, *, then_branch: ir.Graph, else_branch: ir.Graph
) -> list[Value]:
    if condition.known is not None:
        return mil.inline(then_branch if condition.known.all() else else_branch, [])
    pred, wanted = mil.settled(g.reshape(condition, [])), results(mil.node)
    if any(y.shape is None for y in wanted):
        raise NotImplementedError("branches whose results differ in their number of axes")
    blocks = []
    for graph in (then_branch, else_branch):
        with mil.block() as body:
            pairs = zip(mil.inline(graph, []), wanted, strict=True)
            mil.finish(body, [_loosened(g, mil, y, like, pred) for y, like in pairs])
        blocks.append(body)
    return mil.nest("cond", {"pred": pred}, list(map(type_of, wanted)), blocks)


def _loosened(g: Builder, mil: Mil, y: Value, like: Value, pred: Value) -> Value:
    """Both branches must give one type. So a size that only this one knows is hidden from MIL."""
    if fixed(y) == fixed(like):
        return y
    zero = g.vector(pred) * 0
    pairs = zip(fixed(like), sizes_of(g, y), strict=True)
    sizes = [zero + own if known is None else known for known, own in pairs]
    return mil.reshape(x=y, shape=g.vector(*sizes))


@raising("Loop")
def loop(
    g: Builder,
    mil: Mil,
    count: Value | None,
    condition: Value | None = None,
    *initial: Value,
    body: ir.Graph,
) -> list[Value]:
    """The condition is the first of the values that are carried."""
    counter, *carried = inputs_of(body)
    promise(counter, NATURAL)

    def goes_on(number: Value, state: Sequence[Value]) -> Value:
        return state[0] if count is None else g.And(state[0], g.Less(number, scalar(g, count)))

    def turn(number: Value, state: Sequence[Value]) -> Turn:
        again, *made = mil.inline(body, [number, *state])
        return Turn([scalar(g, again), *made[: len(initial)]], made[len(initial) :])

    enters = g.constant(True) if condition is None else scalar(g, condition)
    like = Turn(carried, outputs_of(body)[len(carried) :])
    last, stacks = repeated(g, mil, [enters, *initial], like, goes_on, turn)
    return [*last[1:], *stacks]


@raising("Scan")
def scan(
    g: Builder,
    mil: Mil,
    *given: Value,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    kept = len(given) - num_scan_inputs
    initial, like = given[:kept], Turn(inputs_of(body)[:kept], outputs_of(body)[kept:])
    scanned = []
    for index, x in enumerate(given[kept:]):
        x = moved(g, x, _setting(scan_input_axes, index), 0)
        scanned.append(
            mil.settled(flipped(g, x, 0) if _setting(scan_input_directions, index) else x)
        )
    count = mil.settled(scalar(g, g.size(scanned[0], 0)))
    if count.known == 0:
        empties = results(mil.node)[kept:]
        return [*initial, *(g.constant(np.zeros(y.static_shape or 0), y.element) for y in empties)]

    def turn(number: Value, state: Sequence[Value]) -> Turn:
        made = mil.inline(body, [*state, *(g.Gather(x, number) for x in scanned)])
        return Turn(made[:kept], made[kept:])

    last, stacks = repeated(g, mil, initial, like, lambda number, _: g.Less(number, count), turn)
    found = list(last)
    for index, y in enumerate(stacks):
        y = flipped(g, y, 0) if _setting(scan_output_directions, index) else y
        found.append(moved(g, y, 0, _setting(scan_output_axes, index)))
    return found


@raising(*sequences.OPS)
def sequence(*given: Value, **attributes: object) -> NoReturn:
    """Every other sequence has been unpacked."""
    raise NotImplementedError("a sequence whose tensors are known only at run time")


def _setting(settings: Sequence[int], index: int) -> int:
    return settings[index] if settings else 0
