"""Where the elements of a row of A lie. A convolution's window is several stretches of memory."""

from typing import NamedTuple

from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.llvm.assembly import Reg
from offchip.engines.fused.schedule.tensors import Tensor
from offchip.graph.sizes import Shape, Size, count
from offchip.graph.views import runs


class Stretches(NamedTuple):
    length: Size  # of each, in elements
    shape: Shape
    byte_strides: Shape

    @classmethod
    def of(cls, a: Tensor, k_axis: int) -> "Stretches":
        assert a.view
        axes = runs(a.shape[k_axis:], a.view.strides[k_axis:])
        length = axes.pop()[0] if axes and axes[-1][1] == 1 else 1
        item = item_bytes(a.view)
        return cls(length, tuple(n for n, _ in axes), tuple(stride * item for _, stride in axes))

    @property
    def number(self) -> Size:
        return count(self.shape)

    def offset(self, f: Kernel, stretch: Reg) -> Reg:
        """In bytes, from the start of the row."""
        return f.distance(self.shape, self.byte_strides, stretch)
