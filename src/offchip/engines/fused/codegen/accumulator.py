"""Combines values one after another, as a reduction's loop does."""

import math
from collections.abc import Callable

import numpy as np

from offchip.engines.fused.codegen.pointwise import KINDS
from offchip.engines.fused.llvm.assembly import Function, Reg, Variable
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import Expr

_COMBINE: dict[Op, Callable[[Reg, Reg], Reg]] = {
    Op.ADD: Reg.__add__,
    Op.MUL: Reg.__mul__,
    Op.MAX: Reg.at_least,  # these two skip NaN, which saves two instructions of three
    Op.MIN: Reg.at_most,
}
_RUN = 256  # terms that are summed in float32


class Accumulator:
    """The result so far of a reduction, in each lane. It takes up to `most` terms.

    A float32 sum of a million like terms is wrong by one part in a hundred, since each addition
    rounds the same way. So a sum that may be long is moved to float64 after each run of terms.
    """

    def __init__(self, f: Function, node: Expr, lanes: int, most: float) -> None:
        self._f, self._combine = f, _COMBINE[node.detail]
        self.sums_floats = node.detail is Op.ADD and node.dtype.kind == "f"
        self._empty = f.constant(KINDS[node.dtype.name], _neutral(node)).spread(lanes)
        self._recent = Variable(self._empty)
        self._long = self.sums_floats and most > _RUN
        if self._long:
            self._earlier = Variable(self._empty.to("double"))
            self._room = Variable(f.integer(_RUN))

    def include(self, term: Reg, mask: Reg | None = None) -> None:
        before = self._recent.get()
        after = self._combine(before, term)
        self._advance(mask.select(after, before) if mask else after)

    def include_product(self, a: Reg, b: Reg) -> None:
        self._advance(a.fma(b, self._recent.get()))

    def by_lane(self) -> Reg:
        return self._so_far().to("float") if self._long else self._recent.get()

    def of_all_lanes(self) -> Reg:
        return self.by_lane().reduced(self._combine)

    def _advance(self, recent: Reg) -> None:
        self._recent.set(recent)
        if self._long:
            self._room.set(self._room.get() - 1)
            with self._f.when(self._room.get().equals(0)):
                self._earlier.set(self._so_far())
                self._recent.set(self._empty)
                self._room.set(self._f.integer(_RUN))

    def _so_far(self) -> Reg:
        return self._earlier.get() + self._recent.get().to("double")


def _neutral(node: Expr) -> float:
    limits = np.iinfo(node.dtype) if node.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
    return {Op.ADD: 0, Op.MUL: 1, Op.MAX: low, Op.MIN: high}[node.detail]
