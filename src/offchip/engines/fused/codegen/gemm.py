"""The kernel for a GEMM and its epilogue.

A unit of work is one block of A's rows times one panel of B. The block stays in the second-level
cache while the panels pass. The microkernel sums a tile, which is a few rows of one panel, and the
tile goes through the epilogue while it is still in the first cache.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.microkernel import A_STEP_BYTES, Microkernel
from offchip.engines.fused.codegen.panels import fill_panel
from offchip.engines.fused.codegen.rescaling import rescale
from offchip.engines.fused.codegen.rows import Row
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.gemm import Gemm
from offchip.engines.fused.runtime.executable import LINE
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import View
from offchip.graph.sizes import Size, ceil_divide, count, maximum, minimum, nominal
from offchip.graph.views import runs

_BLOCK_BYTES = 192 * 1024
_LEAST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 48, 128
_EPILOGUE_CYCLES = 16  # for a vector
_FILLING_CYCLES = 4  # for a vector of a panel that is not packed


class _Unit(NamedTuple):
    first_row: Reg  # counted over the whole batch
    rows: Reg
    panel: Reg  # counted within one matrix
    panel_in_batch: Reg
    columns: Reg


def gemm_kernel(f: Kernel, step: Step) -> None:
    _GemmKernel(f, step).emit()


class _GemmKernel:
    def __init__(self, f: Kernel, step: Step) -> None:
        assert isinstance(step.primitive, Gemm) and step.primitive.a.view
        self.f, self.step, self.gemm = f, step, step.primitive
        self.a, self.outer = step.primitive.a.view, step.shape[:-1]
        self.width = self.gemm.panel_width
        self.microkernel = Microkernel.tallest(
            f.target, self.width // f.target.lanes, self.gemm.dot
        )
        self.tile = f.reserve(self.microkernel.rows * self.width * 4)

    def emit(self) -> None:
        f, gemm, vectors = self.f, self.gemm, self.microkernel.vectors
        panels, block = ceil_divide(gemm.n, self.width), self._block_rows()
        blocks = ceil_divide(gemm.m, block)
        f.units = count(gemm.shape[: gemm.batch_axes]) * blocks * panels
        f.work = count(self.outer) * panels * vectors * (gemm.k + _EPILOGUE_CYCLES)
        f.is_compute_bound = True
        if not gemm.is_packed:
            f.work += f.units * vectors * gemm.k * _FILLING_CYCLES
        with f.loop(f.begin, f.end) as index:
            panel, rest = index % f.size(panels), index // f.size(panels)
            batch, first = rest // f.size(blocks), rest % f.size(blocks) * f.size(block)
            unit = _Unit(
                first_row=batch * f.size(gemm.m) + first,
                rows=(f.size(gemm.m) - first).at_most(f.size(block)),
                panel=panel,
                panel_in_batch=batch * f.size(panels) + panel,
                columns=(f.size(gemm.n) - panel * self.width).at_most(self.width),
            )
            with self._unless_skipped(unit.first_row, unit.rows):
                self._block(unit)

    def _block_rows(self) -> Size:
        """Blocks are alike in size, and one or even in number, so threads can take whole ones."""
        m, height = self.gemm.m, self.microkernel.rows
        fitting = _BLOCK_BYTES // (max(nominal(self.gemm.k), 1) * item_bytes(self.a))
        most = min(max(fitting, _LEAST_BLOCK_ROWS), _MOST_BLOCK_ROWS)
        if not self.gemm.is_packed:  # each block makes the panels anew
            most *= 2
        even = ceil_divide(m, 2 * most) * 2
        blocks = minimum(even, ceil_divide(m, most) * 2 - 1)  # the second is less only if it is 1
        tiles = ceil_divide(m, maximum(blocks, 1) * height)
        return maximum(tiles, 1) * height

    def _block(self, unit: _Unit) -> None:
        f, gemm = self.f, self.gemm
        height, step_bytes = self.microkernel.rows, self.microkernel.step_bytes
        steps = f.size(gemm.k) // gemm.dot.k_step
        if gemm.is_packed:
            # The tiles of this block share out the prefetching of the next panel.
            panel = f.start_of(gemm.b, gemm.batch_axes + 1, unit.panel_in_batch)
            tiles = (unit.rows + (height - 1)) // height
            pace = (f.integer(step_bytes) // tiles + 1).at_most(step_bytes // 2)
            next_panel = panel + steps * step_bytes
        else:
            panel = next_panel = fill_panel(f, gemm, unit.panel_in_batch, unit.columns)
            pace = f.integer(0)
        with f.loop(0, unit.rows, height) as done:
            first, rows = unit.first_row + done, (unit.rows - done).at_most(height)
            with f.loop(first, first + rows) as row:
                self._prefetch_for_epilogue(row, unit)
            self._multiply(first, rows, panel, next_panel + done // height * steps * pace, pace)
            with f.loop(0, rows) as i, self._unless_skipped(first + i, f.integer(1)):
                sums = self.tile + i * (self.width * 4)
                if gemm.column_scale:
                    rescale(f, gemm, sums, first + i, panel, unit.panel_in_batch)
                self._epilogue(sums, first + i, unit)

    def _multiply(self, first: Reg, rows: Reg, panel: Reg, ahead: Reg, pace: Reg) -> None:
        """Sum one tile over K, in as many stretches as A has K in."""
        f, dot, outer_axes = self.f, self.gemm.dot, len(self.outer)
        starts = [
            f.start_of(self.gemm.a, outer_axes, first + i) for i in range(self.microkernel.rows)
        ]
        k_axes = runs(self.gemm.a.shape[outer_axes:], self.a.strides[outer_axes:])
        is_contiguous = bool(k_axes) and k_axes[-1][1] == 1
        length = k_axes.pop()[0] if is_contiguous else 1
        shape, strides = tuple(n for n, _ in k_axes), tuple(stride for _, stride in k_axes)
        steps = f.size(length) // dot.k_step
        with f.loop(0, f.size(count(shape))) as stretch, f.loop(0, steps, dot.longest_run) as at:
            done = stretch * steps + at
            a_offset = f.distance(shape, strides, stretch) * item_bytes(self.a) + at * A_STEP_BYTES
            arguments = [self.tile, done > 0, (steps - at).at_most(dot.longest_run)]
            arguments += [panel + done * self.microkernel.step_bytes, ahead + done * pace, pace]
            for height in self._heights():
                with f.when(rows.equals(height)):
                    a_rows = [start + a_offset for start in starts[:height]]
                    f.call_routine(self.microkernel._replace(rows=height), arguments + a_rows)

    def _heights(self) -> Iterable[int]:
        """The numbers of rows that a tile can have."""
        m, tallest = self.gemm.m, self.microkernel.rows
        if isinstance(m, int):
            return sorted(height for height in {tallest, m % tallest} if 0 < height <= m)
        return range(1, tallest + 1)

    @contextmanager
    def _unless_skipped(self, first: Reg, rows: Reg) -> Iterator[None]:
        """The block runs if any of these rows is wanted."""
        f, flags = self.f, self.gemm.only_rows
        if flags is None:
            yield
            return
        wanted = Variable(f.constant("i8", 0))
        with f.loop(first, first + rows) as row:
            wanted.set(wanted.get() | f.start_of(flags, flags.rank, row).load("i8"))
        with f.when(~wanted.get().equals(0)):
            yield

    def _start(self, view: View, row: Reg, unit: _Unit) -> Reg:
        """The address of a view of the epilogue, at the first column of the unit."""
        skipped = unit.panel * self.width * self.f.size(view.strides[-1]) * item_bytes(view)
        return self.f.address(view, self.outer, view.strides[:-1], row) + skipped

    def _prefetch_for_epilogue(self, row: Reg, unit: _Unit) -> None:
        """What it reads and writes lies in short pieces, which hardware does not foresee."""
        for node in self.step.nodes:
            view = node.view
            if view and view.buffer and view.strides[-1] == 1 and any(view.strides[:-1]):
                for line in range(0, self.width * item_bytes(view), LINE):
                    (self._start(view, row, unit) + line).prefetch(write=node.op is Op.STORE)

    def _epilogue(self, sums: Reg, row: Reg, unit: _Unit) -> None:
        epilogue = Row(self.f, self.step.stores, lambda view: self._start(view, row, unit))
        together = 1 if self.microkernel.vectors % 2 else 2  # two hide each other's latency
        epilogue.run(unit.columns, together * self.f.target.lanes, self.gemm.n, sums)
