"""The constant scales and shifts after a layer, which can go into its weights."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from offchip.graph.nodes import attribute, only_reader, result
from offchip.graph.rewrites.ops import BatchNormalization
from offchip.graph.rewrites.patterns import Const, Var
from offchip.graph.value import Value
from offchip.graph.views import RESHAPES
from offchip.spec import Array

x, c = Var("x"), Const("c")
_STATISTICS = "gamma", "beta", "mean", "variance"
_ARITHMETIC = x + c | x - c | x * c | x / c
_BATCH_NORM = BatchNormalization(x, *map(Const, _STATISTICS), ...)


class Affine(NamedTuple):
    """`y` is some tensor times `scale` plus `shift`, channel by channel."""

    y: Value
    scale: Array
    shift: Array


def absorb_affine(y: Value, axis: int, scale: Array | None, shift: Array | None) -> Affine:
    """Follow `y`, which has a scale and a shift already, through as many more as there are."""
    channels = int(y.dims[axis])
    best = now = Affine(
        y,
        np.ones(channels) if scale is None else np.broadcast_to(scale, channels).astype(float),
        np.zeros(channels) if shift is None else np.broadcast_to(shift, channels).astype(float),
    )
    while (node := only_reader(now.y)) and (after := result(node)).shape is not None:
        if node.op_type in RESHAPES and axis == -1 and after.dims[-1:] == (channels,):
            now = now._replace(y=after)
        elif after.dims == now.y.dims and (step := _step(node, range(after.rank)[axis])):
            best = now = Affine(after, now.scale * step.scale, now.shift * step.scale + step.shift)
        else:
            break
    return best


def _step(node: ir.Node, axis: int) -> Affine | None:
    y, one, zero = result(node), np.ones(1), np.zeros(1)
    if (match := _BATCH_NORM.match(y)) and axis == 1 and len(node.outputs) == 1:
        gamma, beta, mean, variance = (_elements(match[name]) for name in _STATISTICS)
        scale = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return Affine(y, scale, beta - mean * scale)
    if not (match := _ARITHMETIC.match(y)):
        return None
    sizes = (1,) * (y.rank - match["c"].rank) + match["c"].dims
    if match["c"].size != sizes[axis]:
        return None
    c = _elements(match["c"])
    with np.errstate(all="ignore"):
        forms = {"Add": (one, c), "Sub": (one, -c), "Mul": (c, zero), "Div": (1 / c, zero)}
    scale, shift = forms[node.op_type]
    return (
        Affine(y, scale, shift) if np.isfinite(scale).all() and np.isfinite(shift).all() else None
    )


def _elements(constant: Value) -> Array:
    assert constant.weight is not None
    return constant.weight.numpy().ravel().astype(float)
