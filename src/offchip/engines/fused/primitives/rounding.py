"""Rounds the rows of a GEMM's left side to int16, and takes their outliers aside.

A row has one step, and rounding adds about step² / 12 to the variance of each element. That is no
worse than rounding to fp16 as long as the largest code stands for at most `HEADROOM` times the
root mean square of the elements that a column of the weights really reads. A column may ignore
just the largest ones, so those must not count. The row's limit is therefore lowered until it is
within the headroom even without them. Elements above the limit are outliers: their code is zero,
and they are listed, so that the GEMM can multiply them in float32.

Against int16 weights, the codes of each run of the row must also have a small enough norm. Either
the step is coarse enough for that, or the run's largest elements are outliers too.

Such a rounding is optional, since the GEMM still has the floats. It is skipped for a few rows, and
a row with many outliers is given up: all its elements count as outliers, but none is listed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offchip.engines.fused.schedule.steps import Part, Primitive
from offchip.engines.fused.schedule.tensors import FLOAT, INT16, INT32, Buffer, DType, Tensor
from offchip.graph.sizes import Shape, Size, at_most, count

# Rounding x to fp16 has a variance of 0.53 * x² * 2⁻²² / 3 on average, and a step is limit * 2⁻¹⁵.
HEADROOM = 23
ELEMENTS_PER_OUTLIER = 20  # with more outliers than that, a tile is faster in float32
LEAST_ROWS = 16  # for an optional rounding; fewer do not repay rounding the weights


@dataclass(frozen=True)
class RoundedRows(Part):
    is_optional: bool
    codes: Tensor  # (*rows, K)
    steps: Tensor  # (*rows,): the value of a code of one
    outlier_counts: Tensor  # (*rows,)
    outlier_places: Tensor  # (*rows, K): along K. Each row has as many as its count says.
    outlier_values: Tensor

    @classmethod
    def empty(cls, shape: Shape, is_optional: bool) -> RoundedRows:
        rows = shape[:-1]

        def short_lists(dtype: DType) -> Tensor:
            """K is outermost, so the first few entries of all rows lie together."""
            buffer = Buffer(dtype, count(shape), is_cold=True)
            return Tensor.over(buffer, shape, [len(rows), *range(len(rows))])

        return cls(
            is_optional,
            codes=Tensor.empty(shape, INT16),
            steps=Tensor.empty(rows, FLOAT),
            outlier_counts=Tensor.empty(rows, INT32),
            outlier_places=short_lists(INT32),
            outlier_values=short_lists(FLOAT),
        )

    @property
    def are_made(self) -> Size:
        """One or zero."""
        return at_most(LEAST_ROWS, count(self.steps.shape)) if self.is_optional else 1

    @property
    def tensors(self) -> list[Tensor]:
        outliers = [self.outlier_counts, self.outlier_places, self.outlier_values]
        return [self.codes, self.steps, *outliers]


@dataclass(frozen=True)
class RoundRows(Primitive):
    x: Tensor  # (*rows, K), as float32 with neighbours along K side by side
    # A scalar: of the K channels, the most that any column of the weights ignores. If it is
    # negative, no GEMM will read the codes.
    ignored_share: Tensor
    result: RoundedRows

    @property
    def reads(self) -> list[Tensor]:
        return [self.x, self.ignored_share]

    @property
    def writes(self) -> list[Tensor]:
        return self.result.tensors

    def describe(self, show: Callable[[Any], str]) -> list[str]:
        rows = self.result
        return [
            f"{show(rows.codes)} = {show(self.x)} as int16, in steps of {show(rows.steps)}",
            f"{show(rows.outlier_values)} = its outliers, {show(rows.outlier_counts)} a row",
        ]
