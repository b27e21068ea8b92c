"""Finding values in a short list, which standard ONNX has no op for."""

import numpy as np

from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array


def place_of(x: Value, listing: Value | Array) -> Value:
    """Where each element of `x` first is in the list, or just past its end."""
    g = Builder.of(x)
    matches = g.cast(g.Equal(g.Unsqueeze(x, [-1]), listing), np.int32)
    with_last = g.Pad(matches, [0] * (2 * matches.rank - 1) + [1], 1)
    return g.ArgMax(with_last, axis=matches.rank - 1, keepdims=0)
