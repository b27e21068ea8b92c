"""Turns one row of a tile from sums of integer codes into the values that the epilogue takes."""

from collections.abc import Callable, Sequence

from offchip.engines.fused.codegen.decoding import StoredPanel
from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.spans import any_not_finite, load_vectors, store_vectors
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.gemm import Gemm
from offchip.engines.fused.primitives.rounding import RoundedRows


def rescale_int8(f: Kernel, gemm: Gemm, index: Reg, sums: Reg, row: Reg, panel: Reg) -> None:
    """`index` is the number of the panel, and `panel` its address."""
    assert gemm.column_scale
    dot, width, lanes = gemm.dot, gemm.panel_width, f.target.lanes
    place = f.start_of(gemm.column_scale, gemm.batch_axes + 1, index)
    scales = load_vectors(place, width, lanes)

    def weights_at(k: Reg) -> list[Reg]:
        step = panel + k // dot.k_step * (width * dot.column_bytes)
        to_top_byte, weights = 24 - (k % dot.k_step * 8).to("i32"), []
        for column, scale in zip(range(0, width, lanes), scales, strict=True):
            codes = (step + column * dot.column_bytes).load(f"i{8 * dot.k_step}", lanes)
            weights.append(((codes.to("i32") << to_top_byte) >> 24).to("float") * scale)
        return weights

    totals = _Totals(sums, scales, weights_at)
    if gemm.rounded:
        _add_outliers(f, gemm.rounded, totals, row)
    else:
        _redo_if_overflowed(f, gemm, totals, row)
    store_vectors(totals.get(), sums)


def rescale_int16(
    f: Kernel, rounded: RoundedRows, stored: StoredPanel, steps: Reg, sums: Reg, row: Reg
) -> None:
    """Outliers meet the weights as they are stored, not as they were rounded."""
    totals = _Totals(sums, load_vectors(steps, stored.width, f.target.lanes), stored.row)
    _add_outliers(f, rounded, totals, row)
    store_vectors(totals.get(), sums)


class _Totals:
    """The row's sums in registers, times the scales of their columns."""

    def __init__(
        self, sums: Reg, scales: Sequence[Reg], weights_at: Callable[[Reg], list[Reg]]
    ) -> None:
        lanes, self._weights_at = scales[0].lanes, weights_at
        pairs = zip(load_vectors(sums, len(scales) * lanes, lanes), scales, strict=True)
        self.vectors = [Variable(total * scale) for total, scale in pairs]

    def get(self) -> list[Reg]:
        return [total.get() for total in self.vectors]

    def add_term(self, k: Reg, x: Reg) -> None:
        """Add `x` times the weights at `k`, as float32 arithmetic would."""
        for weights, total in zip(self._weights_at(k), self.vectors, strict=True):
            total.set(weights.fma(x, total.get()))


def _add_outliers(f: Kernel, rounded: RoundedRows, totals: _Totals, row: Reg) -> None:
    row_axes = rounded.steps.rank
    step = f.start_of(rounded.steps, row_axes, row).load("float")
    for total in totals.vectors:
        total.set(total.get() * step)
    outliers = f.start_of(rounded.outlier_counts, row_axes, row).load("i32")
    with f.loop(0, outliers.to("i64")) as i:
        k = f.element(rounded.outlier_places, row, i).load("i32")
        totals.add_term(k.to("i64"), f.element(rounded.outlier_values, row, i).load("float"))


def _redo_if_overflowed(f: Kernel, gemm: Gemm, totals: _Totals, row: Reg) -> None:
    """A sum of codes can pass float32's range where the sum of scaled weights does not."""
    with f.when(any_not_finite(totals.get())):
        for total in totals.vectors:
            total.set(f.constant("float", 0))
        with f.forever() as done:
            with f.loop(0, f.size(gemm.k)) as k:
                x = f.start_of(gemm.a, gemm.a.rank, row * f.size(gemm.k) + k).load("float")
                totals.add_term(k, x)
                f.leave(done, ~x.equals(x))  # all is NaN from here on
            f.leave(done)
