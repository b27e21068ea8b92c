"""The matrix product: A of [M, K] times B of [K, N], for each index of a batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offchip.engines.fused.primitives.rounding import RoundedRows
from offchip.engines.fused.schedule.steps import Part, Primitive
from offchip.engines.fused.schedule.tensors import Axis, Tensor
from offchip.engines.fused.targets.target import Target
from offchip.engines.fused.weights import dots
from offchip.engines.fused.weights.formats import WeightFormat
from offchip.graph.sizes import Shape, Size, ceil_divide, count, nominal


@dataclass(frozen=True)
class Int16Products(Part):
    """Lets a GEMM multiply in int16 where that is accurate enough, and in float32 elsewhere."""

    rounded: RoundedRows  # A
    column_steps: Tensor  # (*batch, panel, column): see `weights.rounding`


@dataclass(frozen=True)
class Gemm(Primitive):
    """Its step has the axes (*batch, *M, N). M and K may each be several axes of a view.

    So a convolution needs no copy of its windows: K is the taps and the channels.
    """

    shape: Shape
    batch_axes: int
    a: Tensor  # (*batch, *M, *K), in memory
    b: Tensor  # of a weight: its panels. Else (*batch, K, N), and panels are made as they come.
    panel_width: int
    weight_format: WeightFormat | None = None
    column_scale: Tensor | None = None  # see `Panels`
    rounded: RoundedRows | None = None  # if `a` is their codes
    only_rows: Tensor | None = None  # (*batch, *M): the others are skipped
    int16: Int16Products | None = None
    skips_zeros: bool = False  # the channels in which all the rows of a tile are zero

    @property
    def batch(self) -> Size:
        return count(self.shape[: self.batch_axes])

    @property
    def m(self) -> Size:
        return count(self.shape[self.batch_axes : -1])

    @property
    def n(self) -> Size:
        return self.shape[-1]

    @property
    def k(self) -> Size:
        return count(self.a.shape[len(self.shape) - 1 :])

    @property
    def dot(self) -> dots.Dot:
        return self.weight_format.dot if self.weight_format else dots.FLOAT32

    @property
    def is_packed(self) -> bool:
        """Whether the microkernel reads B where it lies."""
        return self.weight_format is not None and self.b.view is not None

    @property
    def panels(self) -> Tensor:
        """B as (*batch, panel, *K, column in the panel). Only a weight's last panel is padded."""
        if self.weight_format:
            return self.b
        k_axis, n_axis, width = self.batch_axes, self.batch_axes + 1, self.panel_width
        panel = Axis(ceil_divide(self.n, width), n_axis, width)
        batch, k = self.b.axes(range(k_axis)), self.b.axes([k_axis])
        return self.b.reindexed([*batch, panel, *k, Axis(width, n_axis)])

    @property
    def reads(self) -> list[Tensor]:
        rows = self.rounded.tensors if self.rounded else [self.a]
        in_int16 = [*self.int16.rounded.tensors, self.int16.column_steps] if self.int16 else []
        return [*rows, *in_int16, self.b, *filter(None, (self.column_scale, self.only_rows))]

    @property
    def evaluates(self) -> list[Tensor]:
        return [] if self.weight_format else [self.b]

    @property
    def skips_rows(self) -> bool:
        return self.only_rows is not None

    def describe(self, show: Callable[[Any], str]) -> list[str]:
        b_is = f"panels of {self.weight_format.name}" if self.weight_format else "not packed"
        lines = [
            f"gemm: M={show(self.m)} N={show(self.n)} K={show(self.k)}",
            f"  A = {show(self.a)}",
            f"  B = {show(self.b)}, {b_is}",
        ]
        if self.column_scale:
            lines.append(f"  each column times {show(self.column_scale)}")
        if self.int16:
            codes, steps = show(self.int16.rounded.codes), show(self.int16.column_steps)
            lines.append(f"  or in int16: A = {codes}, and B in steps of {steps}")
        if self.skips_zeros:
            lines.append("  only the channels in which a tile of A is not zero")
        if self.only_rows:
            lines.append(f"  only the rows where {show(self.only_rows)}")
        return lines


def panel_width(target: Target, n: Size) -> int:
    """The width that wastes least on padding, given that narrow panels run slower."""

    def cost(width: int) -> float:
        panels = ceil_divide(max(nominal(n), 1), width)
        return nominal(panels) * (width + target.lanes / 4)

    return min((v * target.lanes for v in range(target.panel_vectors, 0, -1)), key=cost)
