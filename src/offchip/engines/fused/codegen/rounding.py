"""The kernel for `RoundRows`. A unit of work is one row."""

import math
from collections.abc import Iterator

import numpy as np

from offchip.engines.fused.codegen.elementary import ROUNDER
from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.spans import Span, spans
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.rounding import ELEMENTS_PER_OUTLIER, HEADROOM, RoundRows
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Tensor
from offchip.engines.fused.weights.dots import INT16_NORM, INT16_PEAK, INT16_RUN
from offchip.graph.sizes import ceil_divide, count

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LEAST_LIMIT = 2.0**-100  # so that a step and its reciprocal are normal numbers
_CLIPPING = 8  # elements are measured up to the full scale over this, so that a few cannot dominate
_MOST_TRIES = 32
_SLOWEST_DESCENT = 0.7  # of the limit, from one try to the next
_VECTOR_CYCLES = 8


def rounding_kernel(f: Kernel, step: Step) -> None:
    assert isinstance(step.primitive, RoundRows)
    *rows, k = step.shape
    f.units = count(rows) * step.primitive.result.are_made
    f.work = f.units * ceil_divide(k, f.target.lanes) * _VECTOR_CYCLES
    with f.each_unit() as row, f.forever() as given_up:
        _RowRounder(f, step.primitive, row, given_up).emit()
        f.leave(given_up)


class _RowRounder:
    """A row's full scale is the value that the largest code stands for."""

    def __init__(self, f: Kernel, rounding: RoundRows, row: Reg, given_up: str) -> None:
        self.f, self.rounded, self.row, self.given_up = f, rounding.result, row, given_up
        self.ignored_share = rounding.ignored_share
        self.k = rounding.x.shape[-1]
        self.lanes = 2 * f.target.lanes  # two vectors hide each other's latency
        self.x = self._own(rounding.x)

    def emit(self) -> None:
        """A NaN in the row becomes its peak and its step, and so reaches all its results."""
        f, rounded = self.f, self.rounded
        self._own(rounded.outlier_counts).store(f.size(self.k).to("i32"))  # if it is given up
        peak = self._peak()
        limit, full_scale = self._limit_and_full_scale(peak)
        outliers = Variable(f.integer(0))
        with f.when(limit < peak):
            self._take_outliers_aside(limit, outliers)
        step = full_scale.at_least(_LEAST_LIMIT) / INT16_PEAK
        self._round(limit, step)
        self._own(rounded.steps).store(step)
        self._own(rounded.outlier_counts).store(outliers.get().to("i32"))

    def _own(self, x: Tensor) -> Reg:
        return self.f.start_of(x, self.rounded.steps.rank, self.row)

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

    def _limit_and_full_scale(self, peak: Reg) -> tuple[Reg, Reg]:
        """An element above the limit is an outlier. Zero makes them all outliers.

        An element adds at most one to the clipped energy, so the ignored share of the row adds at
        most that share to its mean. What is left must still be within the headroom.
        """
        f = self.f
        share = self.ignored_share + (_CLIPPING / HEADROOM) ** 2
        # As an argument, so that layers still share their kernel.
        needed = f.argument(math.ceil(share * 1024)).to("float") / 1024
        limit, kept = Variable(peak.at_most(_LARGEST_FLOAT)), Variable(peak)
        full_scale = Variable(peak)
        with f.forever() as found:
            f.leave(found, ~peak.equals(peak))
            with f.forever() as hopeless:
                with f.loop(0, _MOST_TRIES):
                    with f.when(limit.get() < peak):
                        kept.set(self._peak_within(limit.get()))
                    f.leave(hopeless, kept.get() < _LEAST_LIMIT)
                    full_scale.set(self._full_scale(kept.get()))
                    energy = self._clipped_energy(full_scale.get())
                    f.leave(found, energy >= needed)
                    # The energy grows at most with the square of this factor's reciprocal.
                    factor = (energy / needed).intrinsic("sqrt").at_most(_SLOWEST_DESCENT)
                    limit.set(kept.get() * factor)
                f.leave(hopeless)
            limit.set(f.constant("float", 0))
            full_scale.set(f.constant("float", 0))
            f.leave(found)
        return limit.get(), full_scale.get()

    def _peak_within(self, limit: Reg) -> Reg:
        peak, outliers = self._zeros("float"), self._zeros("i32")
        for _, x in self._vectors():
            is_outlier = abs(x) > limit
            peak.set(peak.get().at_least(is_outlier.select(0, abs(x))))
            outliers.set(outliers.get() + is_outlier.to("i32"))
        if self.rounded.is_optional:
            found = outliers.get().reduced(Reg.__add__).to("i64")
            self.f.leave(self.given_up, found * (ELEMENTS_PER_OUTLIER // 2) > self.f.size(self.k))
        return peak.get().reduced(Reg.at_least)

    def _full_scale(self, peak: Reg) -> Reg:
        """The least that holds the elements up to `peak`, and the norms of their runs."""
        if not self.rounded.is_optional:
            return peak
        f, factor = self.f, 1 / peak
        greatest = Variable(f.constant("float", 0))
        with f.loop(0, f.size(self.k), INT16_RUN) as first:
            total = self._zeros("float")
            for span in spans((f.size(self.k) - first).at_most(INT16_RUN), self.lanes, self.k):
                x = (self.x + (first + span.column) * 4).load("float", self.lanes, span.mask)
                ratio = (abs(x) > peak).select(0, x) * factor
                total.set(ratio.fma(ratio, total.get()))
            greatest.set(greatest.get().at_least(total.get().reduced(Reg.__add__)))
        return peak * (greatest.get().intrinsic("sqrt") * (INT16_PEAK / INT16_NORM)).at_least(1)

    def _clipped_energy(self, full_scale: Reg) -> Reg:
        """The mean of min(1, (x * _CLIPPING / full_scale)²)."""
        factor, total = _CLIPPING / full_scale, self._zeros("float")
        for _, x in self._vectors():
            ratio = abs(x).at_most(_LARGEST_FLOAT) * factor
            total.set(total.get() + (ratio * ratio).at_most(1))
        return total.get().reduced(Reg.__add__) / self.f.size(self.k).to("float")

    def _take_outliers_aside(self, limit: Reg, found: Variable) -> None:
        """List them, counting in `found`."""
        f, rounded = self.f, self.rounded
        for span, x in self._vectors():
            lanes_left = Variable(
                (abs(x) > limit).bits_as(f"i{self.lanes}").to("i64", unsigned=True)
            )
            with f.forever() as listed:
                flags = lanes_left.get()
                f.leave(listed, flags.equals(0))
                k = span.column + f.call("llvm.cttz.i64", "i64", 1, [flags, f.constant("i1", 1)])
                value = (self.x + k * 4).load("float")
                f.element(rounded.outlier_places, self.row, found.get()).store(k.to("i32"))
                f.element(rounded.outlier_values, self.row, found.get()).store(value)
                found.set(found.get() + 1)
                lanes_left.set(flags & (flags - 1))

    def _round(self, limit: Reg, step: Reg) -> None:
        codes = self._own(self.rounded.codes)
        per_step = 1 / step
        for span, x in self._vectors():
            ordinary = (abs(x) > limit).select(0, x)
            code = ordinary.fma(per_step, ROUNDER).bits_as("i32").to("i16")
            (codes + span.column * 2).store(*span.for_storing(code))
