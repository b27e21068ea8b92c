"""The kernel for a GEMM and its epilogue.

A unit of work is one block of A's rows times one panel of B. The block stays in the second-level
cache while the panels pass. The microkernel sums a tile, which is a few rows of one panel, and the
tile goes through the epilogue while it is still in the first cache.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.live_channels import LiveChannels
from offchip.engines.fused.codegen.microkernel import Microkernel
from offchip.engines.fused.codegen.panels import Unit
from offchip.engines.fused.codegen.products import Products
from offchip.engines.fused.codegen.rows import Row
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.gemm import Gemm
from offchip.engines.fused.runtime.executable import LINE
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import View
from offchip.graph.sizes import Size, ceil_divide, maximum, minimum, nominal

_BLOCK_BYTES = 192 * 1024
_LEAST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 48, 128
_EPILOGUE_CYCLES = 16  # for a vector
_FILLING_CYCLES = 4  # for a vector of a panel that is not packed


def gemm_kernel(f: Kernel, step: Step) -> None:
    code = GemmCode(f, step)
    f.units, f.work, f.is_compute_bound = code.units, code.work, True
    with f.each_unit() as index:
        panels = f.size(code.panels)
        unit = code.unit(*code.block(index // panels), index % panels)
        if code.live:
            with f.unless_kept(index // panels):
                code.live.find(unit)
        with code.unless_skipped(unit.first_row, unit.rows):
            code.do(unit)


class GemmCode:
    """A block, and each part of one that is done apart, must start a tile.

    With a fixed M, there is code only for a full tile and for the very last. So `block_rows` must
    be a whole number of tiles.
    """

    def __init__(self, f: Kernel, step: Step, block_rows: int | None = None) -> None:
        assert isinstance(step.primitive, Gemm)
        self._f, self._step, self.gemm = f, step, step.primitive
        gemm, self._width = self.gemm, self.gemm.panel_width
        self._vectors = self._width // f.target.lanes
        self._height = Microkernel.tallest(f.target, self._vectors, gemm.dot).rows
        self._sums = f.reserve(self._height * self._width * 4)
        self.panels = ceil_divide(gemm.n, self._width)
        self.block_rows = block_rows or self._block_rows()
        self.live = None
        if gemm.skips_zeros:
            self.live = LiveChannels(f, gemm, self._height, self.block_rows)
        self.units = gemm.batch * ceil_divide(gemm.m, self.block_rows) * self.panels
        result_vectors = gemm.batch * gemm.m * self.panels * self._vectors
        self.work = result_vectors * (gemm.k + _EPILOGUE_CYCLES)
        if not gemm.is_packed:
            self.work += self.units * self._vectors * gemm.k * _FILLING_CYCLES

    def block(self, index: Reg) -> tuple[Reg, Reg, Reg]:
        """Its matrix in the batch, its first row over the whole batch, and its number of rows."""
        f = self._f
        m, most = f.size(self.gemm.m), f.size(self.block_rows)
        blocks = f.size(ceil_divide(self.gemm.m, self.block_rows))
        matrix, first = index // blocks, index % blocks * most
        return matrix, matrix * m + first, (m - first).at_most(most)

    def unit(self, matrix: Reg, first_row: Reg, rows: Reg, panel: Reg) -> Unit:
        f = self._f
        columns = (f.size(self.gemm.n) - panel * self._width).at_most(self._width)
        return Unit(first_row, rows, panel, matrix * f.size(self.panels) + panel, columns)

    def do(self, unit: Unit, filled_panel: Reg | None = None) -> None:
        f = self._f
        products = Products(f, self.gemm, unit, self._sums, filled_panel, self.live)
        with f.loop(0, unit.rows, self._height) as done:
            first, rows = unit.first_row + done, (unit.rows - done).at_most(self._height)
            with f.loop(first, first + rows) as row:
                self._prefetch_for_epilogue(row, unit)
            products.sum_tile(first, rows)
            with f.loop(0, rows) as i, self.unless_skipped(first + i, f.integer(1)):
                self._epilogue(self._sums + i * (self._width * 4), first + i, unit)

    @contextmanager
    def unless_skipped(self, first: Reg, rows: Reg) -> Iterator[None]:
        """The block runs if any of these rows is wanted."""
        f, flags = self._f, self.gemm.only_rows
        if flags is None:
            yield
            return
        wanted = Variable(f.constant("i8", 0))
        with f.loop(first, first + rows) as row:
            wanted.set(wanted.get() | f.start_of(flags, flags.rank, row).load("i8"))
        with f.when(~wanted.get().equals(0)):
            yield

    def _block_rows(self) -> Size:
        """Blocks are alike in size, and one or even in number, so threads can take whole ones."""
        gemm = self.gemm
        assert gemm.a.view
        fitting = _BLOCK_BYTES // (max(nominal(gemm.k), 1) * item_bytes(gemm.a.view))
        most = min(max(fitting, _LEAST_BLOCK_ROWS), _MOST_BLOCK_ROWS)
        if gemm.int16 or not gemm.is_packed:  # each block makes the panels anew
            most *= 2
        even = ceil_divide(gemm.m, 2 * most) * 2
        blocks = minimum(even, ceil_divide(gemm.m, most) * 2 - 1)  # the second is less only if 1
        tiles = ceil_divide(gemm.m, maximum(blocks, 1) * self._height)
        return maximum(tiles, 1) * self._height

    def _start(self, view: View, row: Reg, unit: Unit) -> Reg:
        """The address of a view of the epilogue, at the first column of the unit."""
        skipped = unit.panel * self._width * self._f.size(view.strides[-1]) * item_bytes(view)
        return self._f.address(view, self._step.shape[:-1], view.strides[:-1], row) + skipped

    def _prefetch_for_epilogue(self, row: Reg, unit: Unit) -> None:
        """What it reads and writes lies in short pieces, which hardware does not foresee."""
        for node in self._step.nodes:
            view = node.view
            if view is None or view.buffer is None or view.buffer in self._f.in_scratch:
                continue
            if view.strides[-1] == 1 and any(view.strides[:-1]):
                for line in range(0, self._width * item_bytes(view), LINE):
                    (self._start(view, row, unit) + line).prefetch(write=node.op is Op.STORE)

    def _epilogue(self, sums: Reg, row: Reg, unit: Unit) -> None:
        epilogue = Row(self._f, self._step.stores, lambda view: self._start(view, row, unit))
        together = 1 if self._vectors % 2 else 2  # two hide each other's latency
        epilogue.run(unit.columns, together * self._f.target.lanes, self.gemm.n, sums)
