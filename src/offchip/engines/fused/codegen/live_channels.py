"""Lists a tile's live channels: the places along K at which any of its rows is not zero.

After a ReLU, neighbouring rows are zero in many of the same channels. A microkernel that walks the
list leaves those out, which changes no sum as long as the weights are finite.
"""

from typing import NamedTuple

from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.spans import each_set_lane, spans
from offchip.engines.fused.codegen.stretches import Block, Stretches
from offchip.engines.fused.llvm.assembly import Function, Reg, Variable
from offchip.engines.fused.primitives.gemm import Gemm
from offchip.graph.sizes import Size, ceil_divide

_AT_ONCE = 64  # channels; the end of each such list is a branch that the processor mispredicts


class LiveChannels:
    """The lists of one block, in scratch memory. All its panels use them.

    There is one for each stretch of each tile. It has int32: how many places, and then the places.
    """

    def __init__(self, f: Kernel, gemm: Gemm, height: int, block_rows: Size) -> None:
        self._f, self._a, self._height = f, gemm.a, height
        self._k_axis = len(gemm.shape) - 1
        # Sums are cut where they would be without a list, so no row depends on its neighbours.
        self.stretches = Stretches(gemm.a, self._k_axis, gemm.dot.longest_run)
        self._list_bytes = 4 * (1 + self.stretches.longest)
        lists = ceil_divide(block_rows, height) * self.stretches.count
        self._start = f.reserve(lists * self._list_bytes)

    def find(self, block: Block) -> None:
        f, stretches, last = self._f, self.stretches, block.first_row + block.rows - 1
        with f.loop(block.first_row, last + 1, self._height) as first:
            rows = [(first + i).at_most(last) for i in range(self._height)]
            starts = [f.start_of(self._a, self._k_axis, row) for row in rows]
            with f.loop(0, f.size(stretches.count)) as stretch:
                _, length, offset = stretches.at(f, stretch)
                arguments = [self._list(block, first, stretch), length]
                f.call_routine(_Lister(self._height), arguments + [x + offset for x in starts])

    def of(self, block: Block, first_row: Reg, stretch: Reg) -> tuple[Reg, Reg]:
        """How many there are, and the address of their places."""
        start = self._list(block, first_row, stretch)
        return start.load("i32").to("i64"), start + 4

    def _list(self, block: Block, first_row: Reg, stretch: Reg) -> Reg:
        f, tile = self._f, (first_row - block.first_row) // self._height
        index = tile * f.size(self.stretches.count) + stretch
        return self._start + index * f.size(self._list_bytes)


class _Lister(NamedTuple):
    """`lister(list, length, *rows)`. No list is empty, since a microkernel must take a step."""

    rows: int

    @property
    def name(self) -> str:
        return f"list_live_channels_{self.rows}"

    def emit(self) -> Function:
        f = Function("ptr", "i64", *["ptr"] * self.rows)
        start, length, *rows = f.parameters
        places, found = start + 4, Variable(f.integer(0))
        places.store(f.constant("i32", 0))
        for span in spans(length, _AT_ONCE, whole=None):
            bits = f.constant("i32", 0)
            for row in rows:
                bits |= (row + span.column * 4).load("i32", _AT_ONCE, span.mask)
            with each_set_lane(~(bits << 1).equals(0)) as lane:  # without the sign
                (places + found.get() * 4).store((span.column + lane).to("i32"))
                found.set(found.get() + 1)
        start.store(found.get().at_least(1).to("i32"))
        return f
