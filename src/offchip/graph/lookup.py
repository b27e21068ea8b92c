"""Finding values in a short list, which standard ONNX has no op for."""

import numpy as np

from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array


def place_of(x: Value, listing: Value | Array) -> Value:
    """Where each element of `x` first is in the list, or just past its end."""
    g = Builder.of(x)
    matches = g.Equal(g.Unsqueeze(x, [-1]), listing)
    return first_true(matches, axis=matches.rank - 1)


def first_true(flags: Value, axis: int) -> Value:
    """Along an axis, the place of the first that is true, or else the axis's size."""
    g = Builder.of(flags)
    pads = [0] * (2 * flags.rank)
    pads[flags.rank + axis] = 1
    return g.ArgMax(g.Pad(g.cast(flags, np.int32), pads, 1), axis=axis, keepdims=0)
