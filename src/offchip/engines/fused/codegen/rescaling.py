"""Turns a GEMM's sums of int8 codes into the values that its epilogue takes."""

import math
from functools import reduce

from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.gemm import Gemm
from offchip.engines.fused.primitives.rounding import RoundRows


def rescale(f: Kernel, gemm: Gemm, sums: Reg, row: Reg, panel: Reg, panel_in_batch: Reg) -> None:
    """Rewrite one row of a tile, at `sums`."""
    assert gemm.column_scale
    scales = f.start_of(gemm.column_scale, gemm.batch_axes + 1, panel_in_batch)
    totals = _Totals(f, gemm, sums, scales, panel)
    if gemm.rounding:
        _add_outliers(f, gemm.rounding, totals, row)
    else:
        _redo_if_overflowed(f, gemm, totals, row)
    totals.store(sums)


class _Totals:
    """The row's sums in registers, times the scales of their columns."""

    def __init__(self, f: Kernel, gemm: Gemm, sums: Reg, scales: Reg, panel: Reg) -> None:
        self._gemm, self._panel, self._lanes = gemm, panel, f.target.lanes
        self._columns = range(0, gemm.panel_width, self._lanes)
        self._scales = self._vectors_at(scales)
        pairs = zip(self._vectors_at(sums), self._scales, strict=True)
        self.vectors = [Variable(total * scale) for total, scale in pairs]

    def add_term(self, k: Reg, x: Reg) -> None:
        """Add `x` times the weights at `k`, as float32 arithmetic would."""
        dot = self._gemm.dot
        weights = self._panel + k // dot.k_step * (self._gemm.panel_width * dot.column_bytes)
        to_top_byte = 24 - (k % dot.k_step * 8).to("i32")
        for column, scale, total in zip(self._columns, self._scales, self.vectors, strict=True):
            step = (weights + column * dot.column_bytes).load(f"i{8 * dot.k_step}", self._lanes)
            codes = (step.to("i32") << to_top_byte) >> 24
            total.set((codes.to("float") * scale).fma(x, total.get()))

    def store(self, sums: Reg) -> None:
        for column, total in zip(self._columns, self.vectors, strict=True):
            (sums + column * 4).store(total.get())

    def _vectors_at(self, place: Reg) -> list[Reg]:
        return [(place + column * 4).load("float", self._lanes) for column in self._columns]


def _add_outliers(f: Kernel, rounding: RoundRows, totals: _Totals, row: Reg) -> None:
    row_axes = rounding.steps.rank
    step = f.start_of(rounding.steps, row_axes, row).load("float")
    for total in totals.vectors:
        total.set(total.get() * step)
    outliers = f.start_of(rounding.outlier_counts, row_axes, row).load("i32")
    with f.loop(0, outliers.to("i64")) as i:
        k = f.element(rounding.outlier_places, row, i).load("i32")
        totals.add_term(k.to("i64"), f.element(rounding.outlier_values, row, i).load("float"))


def _redo_if_overflowed(f: Kernel, gemm: Gemm, totals: _Totals, row: Reg) -> None:
    """A sum of codes can pass float32's range where the sum of scaled weights does not."""
    together = reduce(Reg.__add__, (total.get() for total in totals.vectors))
    with f.when((~(abs(together) < math.inf)).any()):
        for total in totals.vectors:
            total.set(f.constant("float", 0))
        with f.forever() as done:
            with f.loop(0, f.size(gemm.k)) as k:
                x = f.start_of(gemm.a, gemm.a.rank, row * f.size(gemm.k) + k).load("float")
                totals.add_term(k, x)
                f.leave(done, ~x.equals(x))  # all is NaN from here on
            f.leave(done)
