"""A window that slides over a tensor, as a view with two axes for each spatial one."""

from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.tensors import Axis, Tensor
from offchip.engines.fused.translate.node import Node
from offchip.engines.fused.translate.padding import Pads
from offchip.graph import sizes
from offchip.graph.sizes import Shape


class Window:
    """A tap is one of its elements, and a place is one of the positions that it slides to."""

    def __init__(self, node: Node, shape: Shape) -> None:
        self.taps = [size for size in shape if isinstance(size, int) and size > 0]
        self.rank = rank = len(shape)
        self.strides: list[int] = node.get("strides", [1] * rank)
        self.dilations: list[int] = node.get("dilations", [1] * rank)
        flat = node.get("pads", [0] * 2 * rank)
        self.pads: Pads = list(zip(flat[:rank], flat[rank:], strict=True))
        self.auto_pad: str = node.get("auto_pad", "NOTSET")
        if len(self.taps) < rank or min(*self.strides, *self.dilations) < 1 or min(flat) < 0:
            raise Unfit("such a window")
        self.spans = [(n - 1) * d + 1 for n, d in zip(self.taps, self.dilations, strict=True)]

    def padding(self, x: Tensor) -> Pads:
        if not self.auto_pad.startswith("SAME"):
            return self.pads
        pads = []
        for size, span, stride in zip(x.shape[2:], self.spans, self.strides, strict=True):
            last_place = (sizes.ceil_divide(size, stride) - 1) * stride
            total = sizes.maximum(last_place + span - size, 0)
            before = sizes.floor_divide(total + int(self.auto_pad == "SAME_LOWER"), 2)
            pads.append((before, total - before))
        return pads

    def over(self, s: Schedule, x: Tensor) -> Tensor:
        """From a padded (batch, channel, *space), the view (batch, channel, *places, *taps)."""
        places, taps = [], []
        for i, size in enumerate(x.shape[2:]):
            span, stride = self.spans[i], self.strides[i]
            s.require(sizes.at_most(span, size), "a window of {} does not fit in {}", span, size)
            places.append(Axis(sizes.floor_divide(size - span, stride) + 1, 2 + i, stride))
            taps.append(Axis(self.taps[i], 2 + i, self.dilations[i]))
        return x.reindexed([*x.axes([0, 1]), *places, *taps])
