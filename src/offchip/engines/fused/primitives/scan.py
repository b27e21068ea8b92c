"""The cumulative sum."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offchip.engines.fused.schedule.steps import Primitive
from offchip.engines.fused.schedule.tensors import Tensor


@dataclass(frozen=True)
class Scan(Primitive):
    """Both tensors are (*others, the axis that is summed, width). Vectors run along the width."""

    x: Tensor
    sums: Tensor  # in memory, with neighbours along the width side by side
    exclusive: bool  # a sum leaves its own element out

    @property
    def reads(self) -> list[Tensor]:
        return [self.x]

    @property
    def writes(self) -> list[Tensor]:
        return [self.sums]

    def describe(self, show: Callable[[Any], str]) -> list[str]:
        return [f"{show(self.sums)} = the running sums of {show(self.x)}"]
