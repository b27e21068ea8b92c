"""The kernel for `RoundRows`. A unit of work is one row."""

import math
from collections.abc import Iterator

import numpy as np

from offchip.engines.fused.codegen.elementary import ROUNDER
from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.spans import Span, spans
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.rounding import HEADROOM, RoundRows
from offchip.engines.fused.schedule.steps import Step
from offchip.graph.sizes import ceil_divide, count

_LARGEST_CODE = 32767
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LEAST_LIMIT = 2.0**-100  # so that a step and its reciprocal are normal numbers
_CLIPPING = 8  # elements are measured up to the limit over this, so that a few cannot dominate
_MOST_TRIES = 32
_VECTOR_CYCLES = 8


def rounding_kernel(f: Kernel, step: Step) -> None:
    assert isinstance(step.primitive, RoundRows)
    *rows, k = step.shape
    f.units = count(rows)
    f.work = f.units * ceil_divide(k, f.target.lanes) * _VECTOR_CYCLES
    with f.loop(f.begin, f.end) as row:
        _RowRounder(f, step.primitive, row).emit()


class _RowRounder:
    def __init__(self, f: Kernel, rounding: RoundRows, row: Reg) -> None:
        self.f, self.rounding, self.row = f, rounding, row
        self.k = rounding.x.shape[-1]
        self.lanes = 2 * f.target.lanes  # two vectors hide each other's latency
        self.x = f.start_of(rounding.x, rounding.steps.rank, row)

    def emit(self) -> None:
        """A NaN in the row becomes its peak and its step, and so reaches all its results."""
        f, rounding = self.f, self.rounding
        peak = Variable(self._peak())
        limit = self._limit(peak.get())
        outliers = Variable(f.integer(0))
        with f.when(limit < peak.get()):
            peak.set(self._take_outliers_aside(limit, outliers))
        step = peak.get().at_least(_LEAST_LIMIT) / _LARGEST_CODE
        self._round(limit, step)
        row_axes = rounding.steps.rank
        f.start_of(rounding.steps, row_axes, self.row).store(step)
        f.start_of(rounding.outlier_counts, row_axes, self.row).store(outliers.get().to("i32"))

    def _vectors(self) -> Iterator[tuple[Span, Reg]]:
        """Runs the caller's code for each vector of the row. Lanes past its end are zero."""
        for span in spans(self.f.size(self.k), self.lanes, self.k):
            yield span, (self.x + span.column * 4).load("float", self.lanes, span.mask)

    def _zeros(self, kind: str) -> Variable:
        return Variable(self.f.constant(kind, 0).spread(self.lanes))

    def _peak(self) -> Reg:
        bits = self._zeros("i32")  # as integers, NaN is the greatest
        for _, x in self._vectors():
            bits.set(bits.get().at_least(abs(x).bits_as("i32")))
        return bits.get().reduced(Reg.at_least).bits_as("float")

    def _limit(self, peak: Reg) -> Reg:
        """The magnitude above which an element is an outlier. Zero makes them all outliers.

        An element adds at most one to the clipped energy, so the ignored share of the row adds at
        most that share to its mean. What is left must still be within the headroom.
        """
        f = self.f
        share = self.rounding.ignored_share + (_CLIPPING / HEADROOM) ** 2
        # As an argument, so that layers still share their kernel.
        needed = f.argument(math.ceil(share * 1024)).to("float") / 1024
        limit = Variable(peak.at_most(_LARGEST_FLOAT))
        with f.forever() as found:
            f.leave(found, ~(peak < math.inf))  # no result is finite, so no rounding matters
            with f.loop(0, _MOST_TRIES), f.when(limit.get() >= _LEAST_LIMIT):
                energy = self._clipped_energy(limit.get())
                f.leave(found, energy >= needed)
                # The energy grows at most with the square of this factor's reciprocal.
                limit.set(limit.get() * (energy / needed).intrinsic("sqrt").at_most(0.5))
            limit.set(f.constant("float", 0))
            f.leave(found)
        return limit.get()

    def _clipped_energy(self, limit: Reg) -> Reg:
        """The mean of min(1, (x * _CLIPPING / limit)²)."""
        factor, total = _CLIPPING / limit, self._zeros("float")
        for _, x in self._vectors():
            ratio = x * factor
            total.set(total.get() + (ratio * ratio).at_most(1))
        return total.get().reduced(Reg.__add__) / self.f.size(self.k).to("float")

    def _take_outliers_aside(self, limit: Reg, found: Variable) -> Reg:
        """List them, counting in `found`. Gives the peak of the other elements."""
        f, rounding, peak = self.f, self.rounding, self._zeros("float")
        for span, x in self._vectors():
            is_outlier = abs(x) > limit
            peak.set(peak.get().at_least(is_outlier.select(0, abs(x))))
            end = (span.column + self.lanes).at_most(f.size(self.k))
            with f.when(is_outlier.any()), f.loop(span.column, end) as k:
                value = (self.x + k * 4).load("float")
                with f.when(abs(value) > limit):
                    f.element(rounding.outlier_places, self.row, found.get()).store(k.to("i32"))
                    f.element(rounding.outlier_values, self.row, found.get()).store(value)
                    found.set(found.get() + 1)
        return peak.get().reduced(Reg.at_least)

    def _round(self, limit: Reg, step: Reg) -> None:
        codes = self.f.start_of(self.rounding.codes, self.rounding.steps.rank, self.row)
        per_step = 1 / step
        for span, x in self._vectors():
            ordinary = (abs(x) > limit).select(0, x)
            rounded = ordinary.fma(per_step, ROUNDER).bits_as("i32").to("i16")
            (codes + span.column * 2).store(*span.for_storing(rounded))
