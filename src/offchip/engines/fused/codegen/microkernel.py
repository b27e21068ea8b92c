"""The innermost loop of a GEMM: a few rows of A times one panel of B, summed in registers.

A panel's elements widen as they are loaded, so weights are only ever in memory in their stored
width.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from offchip.engines.fused.llvm.assembly import Function, Reg, Variable
from offchip.engines.fused.runtime.executable import LINE
from offchip.engines.fused.targets.target import Target
from offchip.engines.fused.weights.dots import Dot

_MOST_ROWS = 8  # each takes an address register
_UNROLLED = 4

_Parts = list[Variable]  # the accumulators of one vector of sums
_Steps = Iterator[tuple[Reg, Reg]]  # runs the caller's code at each place in A and in the panel


class Microkernel(NamedTuple):
    """`microkernel(sums, add, panel, ahead, pace, steps, *rows)`.

    It writes floats to `sums`, or adds to them if `add`. With each step it prefetches `pace` more
    bytes from `ahead`, so that the next panel is near by the time that it is needed. If it
    `is_listed`, it takes before the rows the address of its steps' places along K, as int32.
    """

    target: Target
    rows: int
    vectors: int  # in a row of the panel
    dot: Dot
    is_listed: bool = False

    @classmethod
    def tallest(cls, target: Target, vectors: int, dot: Dot) -> "Microkernel":
        """Besides the sums, registers must hold a row of the panel and two values for each part."""
        parts = len(dot.part_values)
        rows = min((target.registers - vectors - 2 * parts) // (vectors * parts), _MOST_ROWS)
        return cls(target, rows, vectors, dot)

    @property
    def name(self) -> str:
        return (
            f"microkernel_{self.rows}x{self.vectors}_{self.dot.name}" + "_listed" * self.is_listed
        )

    @property
    def step_bytes(self) -> int:
        """Of the panel, for each step of the loop."""
        return self.vectors * self.target.lanes * self.dot.column_bytes

    @property
    def fastest_pace(self) -> int:
        return self.step_bytes // 2

    def emit(self) -> Function:
        f = Function(
            "ptr", "i1", "ptr", "ptr", "i64", "i64", *["ptr"] * (self.is_listed + self.rows)
        )
        sums, add, panel, ahead, pace, steps, *rows = f.parameters
        each_step = partial(self._listed_steps, rows.pop(0)) if self.is_listed else self._all_steps
        zero = f.constant(self.dot.accumulator, 0).spread(self.target.lanes)
        with f.loop(0, steps, self.dot.longest_run) as first:
            accumulators = [
                [[Variable(zero) for _ in self.dot.part_values] for _ in range(self.vectors)]
                for _ in rows
            ]
            end = (first + self.dot.longest_run).at_most(steps)
            for in_rows, in_panel in each_step(first, end, ahead, pace):
                self._step(in_rows, panel + in_panel * self.step_bytes, rows, accumulators)
            self._write(sums, add | (first > 0), [parts for row in accumulators for parts in row])
        return f

    def _all_steps(self, first: Reg, end: Reg, ahead: Reg, pace: Reg) -> _Steps:
        f, unrolled_end = first.f, end & -_UNROLLED
        with f.loop(first, unrolled_end, _UNROLLED) as i:
            for line in range(0, _UNROLLED * self.fastest_pace, LINE):
                (ahead + i * pace + line).prefetch(nearest=False)
            for k in (i + j for j in range(_UNROLLED)):
                yield k, k
        with f.loop(unrolled_end, end) as i:
            yield i, i

    def _listed_steps(self, places: Reg, first: Reg, end: Reg, ahead: Reg, pace: Reg) -> _Steps:
        """If it is unrolled, or loads a place only once, LLVM runs out of registers."""
        with first.f.loop(first, end) as i:
            for line in range(0, self.fastest_pace, LINE):
                (ahead + i * pace + line).prefetch(nearest=False)
            place = places + i * 4
            yield place.load_now("i32").to("i64"), place.load_now("i32").to("i64")

    def _step(self, i: Reg, b_row: Reg, rows: list[Reg], accumulators: list[list[_Parts]]) -> None:
        dot, lanes = self.dot, self.target.lanes
        offsets = range(0, self.step_bytes, lanes * dot.column_bytes)
        columns = [dot.load(b_row + offset, lanes) for offset in offsets]
        for row, totals in zip(rows, accumulators, strict=True):
            whole = (row + i * dot.a_bytes).load(dot.accumulator, dot.a_bytes // 4)
            a_parts = [a.spread(lanes) for a in dot.split(whole)]
            for b, parts in zip(columns, totals, strict=True):
                for a, total in zip(a_parts, parts, strict=True):
                    total.set(dot.multiply_add(self.target, a, b, total.get()))

    def _joined(self, parts: _Parts) -> Reg:
        *others, total = (part.get().to("float") for part in parts)
        for part, value in zip(others, self.dot.part_values, strict=False):
            total = part.fma(value, total)
        return total

    def _write(self, sums: Reg, add: Reg, accumulators: list[_Parts]) -> None:
        lanes = self.target.lanes
        places = [sums + n * lanes * 4 for n in range(len(accumulators))]
        results = [Variable(self._joined(parts)) for parts in accumulators]
        with sums.f.when(add):
            for place, result in zip(places, results, strict=True):
                result.set(result.get() + place.load("float", lanes))
        for place, result in zip(places, results, strict=True):
            place.store_now(result.get())
