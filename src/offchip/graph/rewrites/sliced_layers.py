"""(x @ w + bias)[..., a:b]  ->  x @ w[:, a:b] + bias[a:b]

A linear layer that is cut into parts, as adaLN's is, becomes a layer for each part.
"""

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder, origin_of
from offchip.graph.nodes import result
from offchip.graph.rewrites.ops import Slice, Split
from offchip.graph.rewrites.patterns import Ints, Maybe, Var
from offchip.graph.rewrites.recognisers import Linear, linear
from offchip.graph.rewrites.rules import rule
from offchip.graph.rewrites.slices import as_slices
from offchip.graph.value import Value

layer, bounds = linear.called("layer"), (Ints("starts"), Ints("ends"), Maybe(Ints("axes")))
_FIXED_SLICE = Slice(Var("x"), *bounds)


@rule(Split(layer, ...))
def split_layer(g: Builder, node: ir.Node) -> list[Value] | None:
    return as_slices(g, node)


@rule(Slice(layer, *bounds))
def slice_the_weights(
    g: Builder, layer: Linear, starts: list[int], ends: list[int], axes: list[int] | None = None
) -> Value | None:
    """This needs a sweep of its own, once all of the layer's readers have become slices."""
    if not all(_takes_columns(reader, layer.y) for reader in layer.y.consumers()):
        return None
    is_last = np.array(axes or range(len(starts))) % layer.y.rank == layer.y.rank - 1
    columns = np.array(starts)[is_last], np.array(ends)[is_last], [-1]
    g.origin = origin_of(layer.y.producer())
    y = g.MatMul(layer.x, g.Slice(layer.weight, *columns))
    return y if layer.bias is None else y + g.Slice(layer.bias, *columns)


def _takes_columns(reader: ir.Node, whole: Value) -> bool:
    if not _FIXED_SLICE.match(part := result(reader)):
        return False
    return part.dims[:-1] == whole.dims[:-1] and part.dims[-1] not in (0, whole.dims[-1])
