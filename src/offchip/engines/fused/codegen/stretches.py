"""Where a tile's rows of A lie. A convolution's window is several stretches of memory."""

from typing import NamedTuple

from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.llvm.assembly import Reg
from offchip.engines.fused.schedule.tensors import Tensor
from offchip.graph.sizes import Size, ceil_divide, count
from offchip.graph.views import runs


class Block(NamedTuple):
    """Some rows of A."""

    matrix: Reg  # in the batch
    first_row: Reg  # counted over the whole batch
    rows: Reg


class Stretch(NamedTuple):
    """Elements of a row that lie side by side."""

    first: Reg  # along K
    length: Reg
    offset: Reg  # in bytes, from the start of the row


class Stretches:
    """Those of each row of `a`. They are cut where they would be longer than `longest`."""

    def __init__(self, a: Tensor, k_axis: int, longest: int | None = None) -> None:
        assert a.view
        axes = runs(a.shape[k_axis:], a.view.strides[k_axis:])
        self._uncut = axes.pop()[0] if axes and axes[-1][1] == 1 else 1
        self._shape, self._strides = tuple(n for n, _ in axes), tuple(step for _, step in axes)
        self._item_bytes = item_bytes(a.view)
        self._parts = ceil_divide(self._uncut, longest) if longest else 1
        self.longest: Size = longest if longest and self._parts != 1 else self._uncut
        self.count = count(self._shape) * self._parts

    def at(self, f: Kernel, index: Reg) -> Stretch:
        whole, skipped, length = index, f.integer(0), f.size(self._uncut)
        if self._parts != 1:
            parts, longest = f.size(self._parts), f.size(self.longest)
            whole, skipped = index // parts, index % parts * longest
            length = (length - skipped).at_most(longest)
        offset = f.distance(self._shape, self._strides, whole) + skipped
        return Stretch(whole * f.size(self._uncut) + skipped, length, offset * self._item_bytes)
