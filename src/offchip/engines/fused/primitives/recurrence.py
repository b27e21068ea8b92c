"""Steps that must take turns, as those of a recurrent layer do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import Primitive, Step
from offchip.engines.fused.schedule.tensors import Tensor, load


@dataclass(frozen=True)
class Recurrence(Primitive):
    """Each step has the axes (time, batch, width), and may read what any wrote at earlier times."""

    steps: tuple[Step, ...]

    @property
    def reads(self) -> list[Tensor]:
        operands = [x for step in self.steps if step.primitive for x in step.primitive.reads]
        return operands + self._touched(Op.LOAD)

    @property
    def writes(self) -> list[Tensor]:
        return self._touched(Op.STORE)

    def describe(self, show: Callable[[Any], str]) -> list[str]:
        lines = [f"in turn, for each of {show(self.steps[0].shape[0])} times:"]
        return lines + [f"  {line}" for step in self.steps for line in show(step).splitlines()]

    def _touched(self, op: Op) -> list[Tensor]:
        return [
            Tensor(step.shape, load(node.view))
            for step in self.steps
            for node in step.nodes
            if node.op is op and node.view
        ]
