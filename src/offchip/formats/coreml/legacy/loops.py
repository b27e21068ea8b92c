"""MIL's loop, written with Python functions."""

from collections.abc import Callable, Sequence

from offchip.formats.coreml.legacy.shapes import squeezed
from offchip.formats.coreml.mil.program import TensorType
from offchip.formats.coreml.mil_builder import Var


def while_loop(
    initial: Sequence[Var],
    test: Callable[..., Var],
    step: Callable[..., Sequence[Var]],
    types: Sequence[TensorType] | None = None,
) -> list[Var]:
    """Both functions take the carried values. `test` gives one bool, as a vector.

    `types` are those of the carried values, if their sizes change from pass to pass.
    """
    mb, types = initial[0].builder, types or [x.type for x in initial]
    with mb.block(types) as condition:
        condition.outputs = [squeezed(test(*condition.inputs), [0])]
    with mb.block(types) as body:
        body.outputs = [mb.identity(x=y) for y in step(*body.inputs)]
    return mb.op("while_loop", {"loop_vars": list(initial)}, types, blocks=[condition, body])
