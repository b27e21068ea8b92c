"""Sums one tile of a GEMM, in the fastest way that its rows and its panel allow."""

from collections.abc import Callable, Iterable

from offchip.engines.fused.codegen import decoding
from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.live_channels import LiveChannels
from offchip.engines.fused.codegen.microkernel import Microkernel
from offchip.engines.fused.codegen.panels import Columns, fill_panel, panel_bytes
from offchip.engines.fused.codegen.rescaling import rescale_int8, rescale_int16
from offchip.engines.fused.codegen.spans import any_not_finite, load_vectors
from offchip.engines.fused.codegen.stretches import Block, Stretches
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.gemm import Gemm, Int16Products
from offchip.engines.fused.primitives.rounding import ELEMENTS_PER_OUTLIER
from offchip.engines.fused.schedule.tensors import Tensor
from offchip.engines.fused.weights import dots
from offchip.engines.fused.weights.formats import FEW_ROWS
from offchip.graph.sizes import bounds, nominal
from offchip.graph.views import runs

_FEW_ROWS_OF_FLOATS = 2
_MANY_ROWS, _CACHED_BYTES = 4096, 2**22
_MOST_PERCENT_LIVE = 87  # with more, walking a list takes longer than multiplying by zeros


class Products:
    """For a block times one panel. Each tile leaves its floats at `sums`."""

    def __init__(
        self,
        f: Kernel,
        gemm: Gemm,
        block: Block,
        columns: Columns,
        sums: Reg,
        *,
        filled_panel: Reg | None,
        live: LiveChannels | None,
        panels_ahead: int,  # to the one that it prefetches
    ) -> None:
        self._f, self._gemm, self._block, self._columns = f, gemm, block, columns
        self._sums, self._live, self._panels_ahead = sums, live, panels_ahead
        self._microkernel = Microkernel.tallest(
            f.target, gemm.panel_width // f.target.lanes, gemm.dot
        )
        self._filled_panel = filled_panel
        self._has_floats, self._has_int16 = (Variable(f.constant("i1", 0)) for _ in range(2))
        self._stored = gemm.weight_format and decoding.StoredPanel(f, gemm, columns.panel)

    def sum_tile(self, first: Reg, rows: Reg) -> None:
        f, gemm = self._f, self._gemm
        with f.forever() as done:
            if gemm.int16:
                self._try_int16(gemm.int16, first, rows, done)
            if heights := self._heights_to_decode_in_registers():
                self._try_in_registers(heights, first, done)
            panel = self._panel()
            self._multiply(gemm.a, gemm.dot, first, rows, panel)
            if gemm.column_scale:
                with f.loop(0, rows) as i:
                    rescale_int8(
                        f, gemm, self._columns.panel, self._row_of_sums(i), first + i, panel
                    )
            f.leave(done)

    def _panel(self) -> Reg:
        f, gemm, stored = self._f, self._gemm, self._stored
        if self._filled_panel:
            return self._filled_panel
        if gemm.is_packed:
            return f.start_of(gemm.b, gemm.batch_axes + 1, self._columns.panel)
        if stored:
            return self._filled_once(self._has_floats, stored.fill_floats)
        return self._filled_once(
            self._has_floats, lambda at: fill_panel(f, gemm, self._columns, at)
        )

    def _filled_once(self, is_filled: Variable, fill: Callable[[Reg], None]) -> Reg:
        f = self._f
        panel = f.reserve(panel_bytes(f, self._gemm))
        with f.when(~is_filled.get()):
            fill(panel)
            is_filled.set(f.constant("i1", 1))
        return panel

    def _try_int16(self, int16: Int16Products, first: Reg, rows: Reg, done: str) -> None:
        """Unless the rows are few or have many outliers, or the panel would lose too much."""
        f, gemm, stored, rounded = self._f, self._gemm, self._stored, int16.rounded
        assert stored
        steps = f.start_of(int16.column_steps, gemm.batch_axes + 1, self._columns.panel)
        with f.when((f.size(rounded.are_made) > 0) & (steps.load("float") > 0)):
            outliers, counts = Variable(f.integer(0)), rounded.outlier_counts
            with f.loop(first, first + rows) as row:
                in_row = f.start_of(counts, counts.rank, row).load("i32")
                outliers.set(outliers.get() + in_row.to("i64"))
            with f.when(outliers.get() * ELEMENTS_PER_OUTLIER <= rows * f.size(gemm.k)):
                panel = self._filled_once(self._has_int16, lambda at: stored.fill_int16(at, steps))
                self._multiply(rounded.codes, dots.INT16, first, rows, panel)
                with f.loop(0, rows) as i:
                    rescale_int16(f, rounded, stored, steps, self._row_of_sums(i), first + i)
                f.leave(done)

    def _heights_to_decode_in_registers(self) -> range:
        """Packed floats gain too, with so few rows that each sum would wait for the last."""
        gemm, k_axis = self._gemm, len(self._gemm.shape) - 1
        assert gemm.a.view
        if not self._stored or gemm.column_scale or self._stored.rows != gemm.k:
            return range(0)
        if runs(gemm.a.shape[k_axis:], gemm.a.view.strides[k_axis:]) != [(gemm.k, 1)]:
            return range(0)
        few = _FEW_ROWS_OF_FLOATS if gemm.is_packed else FEW_ROWS
        least, most = bounds(gemm.m)
        return range(max(least, 1), min(most, few) + 1) if self._stored.is_shallow else range(0)

    def _try_in_registers(self, heights: range, first: Reg, done: str) -> None:
        """Codes are summed before they are scaled, so what is not finite is done again."""
        f, gemm, lanes = self._f, self._gemm, self._f.target.lanes
        assert self._stored
        for height in heights:
            with f.when(f.size(gemm.m).equals(height)):
                self._stored.multiply(self._sums, self._row_starts(gemm.a, first, height))
                sums = load_vectors(self._sums, height * gemm.panel_width, lanes)
                f.leave(done, ~any_not_finite(sums))

    def _multiply(self, a: Tensor, dot: dots.Dot, first: Reg, rows: Reg, panel: Reg) -> None:
        """Sum over K, in as many stretches as A has K in."""
        f, live = self._f, self._live
        stretches = live.stretches if live else Stretches(a, len(self._gemm.shape) - 1)
        microkernel = self._microkernel._replace(dot=dot)
        starts = self._row_starts(a, first, microkernel.rows)
        ahead, pace = self._prefetching(microkernel, first)
        with f.loop(0, f.size(stretches.count)) as index, f.forever() as summed:
            stretch = stretches.at(f, index)
            done, length = stretch.first // dot.k_step, stretch.length // dot.k_step
            b_rows = panel + done * microkernel.step_bytes
            operands = [self._sums, index > 0, b_rows, ahead + done * pace]
            a_rows = [start + stretch.offset for start in starts]
            if live:
                steps, places = live.of(self._block, first, index)
                with f.when(steps * 100 <= length * _MOST_PERCENT_LIVE):
                    listed = microkernel._replace(is_listed=True)
                    quicker = (pace * 2).at_most(listed.fastest_pace)
                    self._call(listed, rows, [*operands, quicker, steps, places], a_rows)
                    f.leave(summed)
            self._call(microkernel, rows, [*operands, pace, length], a_rows)
            f.leave(summed)

    def _call(self, tallest: Microkernel, rows: Reg, others: list[Reg], a_rows: list[Reg]) -> None:
        for height in self._heights():
            with self._f.when(rows.equals(height)):
                self._f.call_routine(tallest._replace(rows=height), others + a_rows[:height])

    def _prefetching(self, microkernel: Microkernel, first: Reg) -> tuple[Reg, Reg]:
        """The tiles share out the next panel: this one's start in it, and its bytes a step."""
        f, block = self._f, self._block
        if not self._stored or self._stays_in_cache():
            return self._sums, f.integer(0)
        steps = f.size(self._gemm.k) // microkernel.dot.k_step
        tiles = (block.rows + (microkernel.rows - 1)) // microkernel.rows
        pace = (f.integer(self._stored.size) // (steps * tiles) + 1).at_most(
            microkernel.fastest_pace
        )
        tiles_before = (first - block.first_row) // microkernel.rows
        next_start = self._stored.start + self._panels_ahead * self._stored.size
        return next_start + tiles_before * steps * pace, pace

    def _stays_in_cache(self) -> bool:
        """Whether so many blocks read the weight that prefetching it would only get in the way."""
        gemm = self._gemm
        is_small = nominal(gemm.k * gemm.n) * gemm.dot.column_bytes <= _CACHED_BYTES
        return is_small and bounds(gemm.m)[0] >= _MANY_ROWS

    def _heights(self) -> Iterable[int]:
        """The numbers of rows that a tile can have."""
        m, tallest = self._gemm.m, self._microkernel.rows
        if isinstance(m, int):
            return sorted(height for height in {tallest, m % tallest} if 0 < height <= m)
        return range(1, tallest + 1)

    def _row_starts(self, a: Tensor, first: Reg, rows: int) -> list[Reg]:
        return [self._f.start_of(a, len(self._gemm.shape) - 1, first + i) for i in range(rows)]

    def _row_of_sums(self, i: Reg) -> Reg:
        return self._sums + i * (self._gemm.panel_width * 4)
