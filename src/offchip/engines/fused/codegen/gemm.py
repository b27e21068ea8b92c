"""The kernel for a GEMM and its epilogue.

A unit of work is one block of A's rows times one group of B's panels. The block stays in the
second-level cache while the groups pass. The microkernel sums a tile, which is a few rows of one
panel, and the tiles of a group go through the epilogue while they are still in the first cache.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.live_channels import LiveChannels
from offchip.engines.fused.codegen.microkernel import Microkernel
from offchip.engines.fused.codegen.panels import Columns
from offchip.engines.fused.codegen.products import Products
from offchip.engines.fused.codegen.rows import Row
from offchip.engines.fused.codegen.stretches import Block
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.gemm import Gemm
from offchip.engines.fused.runtime.executable import LINE
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import View
from offchip.graph.sizes import Size, ceil_divide, maximum, minimum, nominal

_BLOCK_BYTES = 192 * 1024
_LEAST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 48, 128
_GROUP_BYTES, _MOST_GROUP_COLUMNS = 16 * 1024, 128  # so that a group stays in the first cache
_LEAST_UNITS = 16  # for the threads to share
_EPILOGUE_CYCLES = 16  # for a vector
_FILLING_CYCLES = 4  # for a vector of a panel that is not packed


def gemm_kernel(f: Kernel, step: Step) -> None:
    code = GemmCode(f, step)
    f.units, f.work, f.is_compute_bound = code.units, code.work, True
    with f.each_unit() as index:
        number = index // f.size(code.groups)
        block = code.block(number)
        if code.live:
            with f.unless_kept(number):
                code.live.find(block)
        with code.unless_skipped(block.first_row, block.rows):
            code.do(block, index % f.size(code.groups))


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
        self._tile_bytes = self._height * self._width * 4
        self.panels = ceil_divide(gemm.n, self._width)
        self.block_rows = block_rows or self._block_rows()
        self.live = None
        if gemm.skips_zeros:
            self.live = LiveChannels(f, gemm, self._height, self.block_rows)
        blocks = gemm.batch * ceil_divide(gemm.m, self.block_rows)
        self._group_size = self._panels_in_group(blocks, are_filled=block_rows is not None)
        self._sums = f.reserve(self._group_size * self._tile_bytes)
        self.groups = ceil_divide(self.panels, self._group_size)
        self.units = blocks * self.groups
        result_vectors = gemm.batch * gemm.m * self.panels * self._vectors
        self.work = result_vectors * (gemm.k + _EPILOGUE_CYCLES)
        if not gemm.is_packed:
            self.work += blocks * self.panels * self._vectors * gemm.k * _FILLING_CYCLES

    def block(self, index: Reg) -> Block:
        f = self._f
        m, most = f.size(self.gemm.m), f.size(self.block_rows)
        blocks = f.size(ceil_divide(self.gemm.m, self.block_rows))
        matrix, first = index // blocks, index % blocks * most
        return Block(matrix, matrix * m + first, (m - first).at_most(most))

    def columns(self, block: Block, panel: Reg) -> Columns:
        in_batch = block.matrix * self._f.size(self.panels) + panel
        return Columns(in_batch, self._column_count(panel, 1))

    def do(self, block: Block, group: Reg, filled: Callable[[Reg], Reg] | None = None) -> None:
        """`filled` gives each panel's address, if they have all been made."""
        f, first_panel = self._f, group * self._group_size
        columns = self._column_count(first_panel, self._group_size)

        def products(i: Reg) -> Products:
            panel = first_panel + i
            return Products(
                f,
                self.gemm,
                block,
                self.columns(block, panel),
                self._sums + i * self._tile_bytes,
                filled_panel=filled and filled(panel),
                live=self.live,
                panels_ahead=self._group_size,
            )

        # A lone panel may be filled for its first tile, and kept for the others.
        lone = products(f.integer(0)) if self._group_size == 1 else None
        with f.loop(0, block.rows, self._height) as done:
            first, rows = block.first_row + done, (block.rows - done).at_most(self._height)
            with f.loop(first, first + rows) as row:
                self._prefetch_for_epilogue(row, first_panel)
            if lone:
                lone.sum_tile(first, rows)
            else:
                with f.loop(0, (columns + (self._width - 1)) // self._width) as i:
                    products(i).sum_tile(first, rows)
            with f.loop(0, rows) as i, self.unless_skipped(first + i, f.integer(1)):
                self._epilogue(self._sums + i * (self._width * 4), first + i, first_panel, columns)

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

    def _panels_in_group(self, blocks: Size, are_filled: bool) -> int:
        """A shallow tile is soon summed, so several share the work of finding their rows."""
        gemm, panels = self.gemm, max(nominal(self.panels), 1)
        if gemm.int16 or not (gemm.is_packed or are_filled):
            return 1
        column_bytes = max(nominal(gemm.k) // gemm.dot.k_step, 1) * gemm.dot.column_bytes
        most = min(_GROUP_BYTES // column_bytes, _MOST_GROUP_COLUMNS) // self._width
        if not are_filled:
            most = min(most, nominal(blocks) * panels // _LEAST_UNITS)
        return math.ceil(panels / math.ceil(panels / max(most, 1)))

    def _column_count(self, first_panel: Reg, panels: int) -> Reg:
        return (self._f.size(self.gemm.n) - first_panel * self._width).at_most(panels * self._width)

    def _start(self, view: View, row: Reg, panel: Reg) -> Reg:
        """The address of a view of the epilogue, at the first column of the panel."""
        skipped = panel * self._width * self._f.size(view.strides[-1]) * item_bytes(view)
        return self._f.address(view, self._step.shape[:-1], view.strides[:-1], row) + skipped

    def _prefetch_for_epilogue(self, row: Reg, panel: Reg) -> None:
        """What it reads and writes lies in short pieces, which hardware does not foresee."""
        for node in self._step.nodes:
            view = node.view
            if view is None or view.buffer is None or view.buffer in self._f.in_scratch:
                continue
            if view.strides[-1] == 1 and any(view.strides[:-1]):
                start = self._start(view, row, panel)
                for line in range(0, self._group_size * self._width * item_bytes(view), LINE):
                    (start + line).prefetch(write=node.op is Op.STORE)

    def _epilogue(self, sums: Reg, row: Reg, panel: Reg, columns: Reg) -> None:
        def sum_at(column: Reg) -> Reg:
            return sums + (column // self._width * self._tile_bytes + column % self._width * 4)

        f, start = self._f, partial(self._start, row=row, panel=panel)
        together = 1 if self._vectors % 2 else 2  # two hide each other's latency
        epilogue = Row(f, self._step.stores, start, result_at=sum_at)
        epilogue.run(columns, together * f.target.lanes, self.gemm.n)
