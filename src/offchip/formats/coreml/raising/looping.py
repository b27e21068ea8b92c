"""Writes a `while_loop`, for ONNX's loops and for recurrent layers that MIL lacks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from offchip.formats.coreml.mil.program import TensorType
from offchip.formats.coreml.raising.edges import mil_dtype
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import HIGHEST, NATURAL, promise
from offchip.formats.coreml.raising.shapes import fixed, reshaped, sizes_in, sliced
from offchip.graph.builder import Builder
from offchip.graph.value import Value


class Turn(NamedTuple):
    """What one pass through a loop gives."""

    carried: Sequence[Value]  # to the next pass
    rows: Sequence[Value] = ()  # to be stacked with those of the other passes


def type_of(x: Value) -> TensorType:
    return TensorType(mil_dtype(x.element), fixed(x))


def repeated(
    g: Builder,
    mil: Mil,
    initial: Sequence[Value],
    like: Turn,
    goes_on: Callable[[Value, Sequence[Value]], Value],
    turn: Callable[[Value, Sequence[Value]], Turn],
) -> Turn:
    """The values that were carried last, and the rows stacked along a new first axis.

    `like` gives only types and shapes. Both functions take the number of passes so far, and what is
    carried. Rows are joined end to end after one spare element, as `concat` of an empty tensor is
    reported to fail, and the shape of the latest is carried beside them.
    """
    count, flexible = len(initial), [row for row in like.rows if row.static_shape is None]
    start = [g.constant(0), *initial, *(g.constant([0], row.element) for row in like.rows)]
    start += [g.vector(*(size or 0 for size in fixed(row))) for row in flexible]
    kinds = [type_of(x) for x in (start[0], *like.carried)]
    kinds += [TensorType(mil_dtype(row.element), (None,)) for row in like.rows]
    kinds += map(type_of, start[len(kinds) :])

    with mil.block(kinds) as test:
        number, *state = map(mil.value, test.inputs)
        mil.finish(test, [goes_on(number, state[:count])])
    with mil.block(kinds) as body:
        number, *state = map(mil.value, body.inputs)
        carried, rows = turn(promise(number, NATURAL), state[:count])
        pairs = zip(state[count:], rows, strict=False)
        joined = [mil.concat(values=[flat, g.reshape(row, [-1])], axis=0) for flat, row in pairs]
        shapes = [g.Shape(y) for y, row in zip(rows, like.rows, strict=True) if row in flexible]
        mil.finish(body, [number + 1, *carried, *joined, *shapes])
    number, *state = mil.nest("while_loop", {"loop_vars": start}, kinds, [test, body])

    last_shapes = dict(zip(flexible, state[count + len(like.rows) :], strict=True))
    stacks = []
    for row, flat in zip(like.rows, state[count:], strict=False):
        sizes = sizes_in(g, last_shapes[row]) if row in last_shapes else row.static_shape or ()
        stacks.append(reshaped(g, sliced(g, flat, 0, 1, HIGHEST), [g.vector(number), *sizes]))
    return Turn(state[:count], stacks)
