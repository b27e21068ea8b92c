"""Pooling over sliding windows."""

import math

from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import FLOAT, Expr, Tensor, number
from offchip.engines.fused.translate.node import Node
from offchip.engines.fused.translate.ops.registry import translates
from offchip.engines.fused.translate.padding import Pads, padded
from offchip.engines.fused.translate.windows import Window
from offchip.graph import sizes
from offchip.graph.sizes import Size


@translates("MaxPool", "AveragePool")
def pool(s: Schedule, node: Node) -> Tensor:
    x, window = node[0], Window(node, tuple(node.get("kernel_shape")))
    if x.dtype != FLOAT:
        raise Unfit("pooling of integers")
    pads, overhangs, padded_sizes = [], [], []
    for axis, (before, after) in enumerate(window.padding(x)):
        size = x.shape[2 + axis]
        more = _overhang(window, axis, size, before, after) if node.get("ceil_mode") else 0
        pads.append((before, after + more))
        overhangs.append((0, more))
        padded_sizes.append(before + size + after)
    if node.op_type == "MaxPool":
        return _pooled(s, x, window, pads, Op.MAX)
    # What each window counts is the same pooling of ones.
    one = number(1.0, FLOAT)
    if node.get("count_include_pad"):
        counts = _pooled(s, Tensor((1, 1, *padded_sizes), one), window, overhangs, Op.ADD)
    else:
        counts = _pooled(s, Tensor((1, 1, *x.shape[2:]), one), window, pads, Op.ADD)
    return s.map(Expr.__truediv__, _pooled(s, x, window, pads, Op.ADD), counts)


def _pooled(s: Schedule, x: Tensor, window: Window, pads: Pads, combine: Op) -> Tensor:
    fill = -math.inf if combine is Op.MAX else 0.0
    x = s.reusable(padded(s, x, [(0, 0), (0, 0), *pads], fill))
    return s.reduce_window(window.over(s, x), window.rank, combine, x.order)


def _overhang(window: Window, axis: int, size: Size, before: Size, after: Size) -> Size:
    """How far the last window reaches past the padding, if places are rounded up."""
    stride, room = window.strides[axis], before + size + after - window.spans[axis]
    last_place = sizes.ceil_divide(room, stride) * stride
    starts_inside = sizes.at_most(last_place + 1, before + size)
    return sizes.select(starts_inside, last_place - room, 0)
