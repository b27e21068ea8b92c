"""Finds the greatest elements of each row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offchip.engines.fused.schedule.steps import Primitive
from offchip.engines.fused.schedule.tensors import Tensor


@dataclass(frozen=True)
class Ranking(Primitive):
    """Of equal elements, the earlier comes first. NaN counts as the greatest."""

    x: Tensor  # (*rows, length) of float32 or int32, in memory
    indices: Tensor  # (*rows, k), the best first
    largest: bool  # or else the least elements are the best

    @property
    def reads(self) -> list[Tensor]:
        return [self.x]

    @property
    def writes(self) -> list[Tensor]:
        return [self.indices]

    def describe(self, show: Callable[[Any], str]) -> list[str]:
        best = "greatest" if self.largest else "least"
        return [f"{show(self.indices)} = where the {best} of {show(self.x)} are"]
