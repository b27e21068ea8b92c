"""The kernel for `RoundRows`. A unit of work is one row."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from offchip.engines.fused.codegen.elementary import ROUNDER
from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.spans import Span, each_set_lane, spans
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.rounding import ELEMENTS_PER_OUTLIER, HEADROOM, RoundRows
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Tensor
from offchip.engines.fused.weights.dots import INT16_NORM, INT16_PEAK, INT16_RUN
from offchip.graph.sizes import ceil_divide, count

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LEAST_SCALE = 2.0**-100  # so that a step and its reciprocal are normal numbers
_CLIPPING = 8  # elements are measured up to the full scale over this, so that a few cannot dominate
_MOST_TRIES = 16
_STEEPEST_DESCENT, _MARGIN = 2.0**-40, 0.85  # of the full scale, from one try to the next
_SHEDDING = 0.8  # of a run's limit, from one try to the next
_SPARE_OUTLIERS = 16  # before a row is given up, since they may all be at its start
_VECTOR_CYCLES = 8


def rounding_kernel(f: Kernel, step: Step) -> None:
    assert isinstance(step.primitive, RoundRows)
    *rows, k = step.shape
    f.passes_sizes = True  # the code is long, and no quicker for knowing them
    f.units = count(rows) * step.primitive.result.are_made
    f.work = f.units * ceil_divide(k, f.target.lanes) * _VECTOR_CYCLES
    with f.each_unit() as row, f.forever() as given_up:
        _RowRounder(f, step.primitive, row, given_up).emit()
        f.leave(given_up)


class _RowRounder:
    """A row's full scale is the value that the largest code stands for."""

    def __init__(self, f: Kernel, rounding: RoundRows, row: Reg, given_up: str) -> None:
        self.f, self.rounded, self.row, self.given_up = f, rounding.result, row, given_up
        self.ignored_share = f.start_of(rounding.ignored_share, 0, row).load("float")
        self.k = self.rounded.codes.shape[-1]
        self.lanes = 2 * f.target.lanes  # two vectors hide each other's latency
        self.x = self._own(rounding.x)
        self.outliers = Variable(f.integer(0))

    def emit(self) -> None:
        """A NaN in the row becomes its step, and so reaches all its results."""
        f, rounded = self.f, self.rounded
        self._own(rounded.outlier_counts).store(f.size(self.k).to("i32"))  # if it is given up
        f.leave(self.given_up, self.ignored_share < 0)
        roomy = self._scale_without_outliers()
        full_scale = self._fine_enough(roomy)
        step = full_scale.at_least(_LEAST_SCALE) / INT16_PEAK
        with self._runs() as run:
            limit = Variable(full_scale)
            with f.when(full_scale < roomy):
                if rounded.is_optional:
                    self._shed_until_it_fits(run, limit, step)
                self._take_outliers_aside(run, limit.get())
            self._round(run, limit.get(), step)
        self._own(rounded.steps).store(step)
        self._own(rounded.outlier_counts).store(self.outliers.get().to("i32"))

    def _own(self, x: Tensor) -> Reg:
        return self.f.start_of(x, self.rounded.steps.rank, self.row)

    @contextmanager
    def _runs(self) -> Iterator[Reg]:
        """Gives the first column of each."""
        with self.f.loop(0, self.f.size(self.k), INT16_RUN) as first:
            yield first

    def _vectors(self, run: Reg | None = None) -> Iterator[tuple[Span, Reg]]:
        """Runs the caller's code for each vector of the row or the run. Spare lanes are zero."""
        k = self.f.size(self.k)
        for span in spans((k - run).at_most(INT16_RUN) if run else k, self.lanes, self.k):
            column = span.column + (run or 0)
            x = (self.x + column * 4).load("float", self.lanes, span.mask)
            yield span._replace(column=column), x

    def _zeros(self, kind: str) -> Variable:
        return Variable(self.f.constant(kind, 0).spread(self.lanes))

    def _scale_without_outliers(self) -> Reg:
        """The least full scale that holds the peak, and the norm of each run if that matters."""
        bits = self._zeros("i32")  # as integers, NaN is the greatest
        greatest = Variable(self.f.constant("float", 0))
        with self._runs() as run:
            squares = self._zeros("float")
            for _, x in self._vectors(run):
                bits.set(bits.get().at_least(abs(x).bits_as("i32")))
                squares.set(x.fma(x, squares.get()))
            greatest.set(greatest.get().at_least(squares.get().reduced(Reg.__add__)))
        peak = bits.get().reduced(Reg.at_least).bits_as("float")
        if not self.rounded.is_optional:
            return peak
        # Far from one, squares leave float32's range. Then the worst is assumed.
        is_measured = (peak > 2.0**-50) & (peak < 2.0**50)
        norm = is_measured.select(greatest.get().intrinsic("sqrt"), peak * math.sqrt(INT16_RUN))
        return peak.at_least(norm * (INT16_PEAK / INT16_NORM))

    def _fine_enough(self, roomy: Reg) -> Reg:
        """A full scale of at most `roomy`. Zero makes all elements outliers.

        An element adds at most one to the clipped energy, so the ignored share of the row adds at
        most that share to its mean. What is left must still be within the headroom.
        """
        f = self.f
        needed = (self.ignored_share + (_CLIPPING / HEADROOM) ** 2) * f.size(self.k).to("float")
        full_scale = Variable(roomy.at_most(_LARGEST_FLOAT))
        with f.forever() as found:
            f.leave(found, ~roomy.equals(roomy))
            with f.forever() as hopeless:
                with f.loop(0, _MOST_TRIES):
                    f.leave(hopeless, full_scale.get() < _LEAST_SCALE)
                    clipped, energy = self._clipped_energy(full_scale.get())
                    f.leave(found, clipped + energy >= needed)
                    # Enough, unless more elements are then clipped.
                    factor = (energy / (needed - clipped)).intrinsic("sqrt") * _MARGIN
                    full_scale.set(full_scale.get() * factor.at_least(_STEEPEST_DESCENT))
                f.leave(hopeless)
            full_scale.set(f.constant("float", 0))
            f.leave(found)
        return full_scale.get()

    def _clipped_energy(self, full_scale: Reg) -> tuple[Reg, Reg]:
        """Of the terms (x * _CLIPPING / full_scale)²: how many reach one, and the others' sum."""
        factor, clipped, total = _CLIPPING / full_scale, self._zeros("i32"), self._zeros("float")
        for _, x in self._vectors():
            square = (ratio := x * factor) * ratio
            clipped.set(clipped.get() + (square >= 1).to("i32"))
            total.set(total.get() + (square >= 1).select(0, square))
        return clipped.get().reduced(Reg.__add__).to("float"), total.get().reduced(Reg.__add__)

    def _shed_until_it_fits(self, run: Reg, limit: Variable, step: Reg) -> None:
        """Lower the limit until the codes of this run have a small enough norm."""
        per_step = 1 / step
        with self.f.forever() as fits:
            squares = self._zeros("float")
            for _, x in self._vectors(run):
                code = (abs(x) > limit.get()).select(0, x) * per_step
                squares.set(code.fma(code, squares.get()))
            self.f.leave(fits, squares.get().reduced(Reg.__add__) <= INT16_NORM**2)
            limit.set(limit.get() * _SHEDDING)

    def _take_outliers_aside(self, run: Reg, limit: Reg) -> None:
        f, rounded, found = self.f, self.rounded, self.outliers
        for span, x in self._vectors(run):
            with each_set_lane(abs(x) > limit) as lane:
                k = span.column + lane
                value = (self.x + k * 4).load("float")
                f.element(rounded.outlier_places, self.row, found.get()).store(k.to("i32"))
                f.element(rounded.outlier_values, self.row, found.get()).store(value)
                found.set(found.get() + 1)
        if rounded.is_optional:
            most = (run + INT16_RUN) // (ELEMENTS_PER_OUTLIER // 2) + _SPARE_OUTLIERS
            f.leave(self.given_up, found.get() > most)

    def _round(self, run: Reg, limit: Reg, step: Reg) -> None:
        codes, per_step = self._own(self.rounded.codes), 1 / step
        for span, x in self._vectors(run):
            ordinary = (abs(x) > limit).select(0, x)
            code = ordinary.fma(per_step, ROUNDER).bits_as("i32").to("i16")
            (codes + span.column * 2).store(*span.for_storing(code))
