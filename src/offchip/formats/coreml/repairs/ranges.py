"""The values that each tensor takes on the samples, and which of them come near fp16's limit."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from offchip.checks.literal import Feed
from offchip.checks.overflow import LARGEST
from offchip.checks.probes import Reading
from offchip.checks.steps import Step, Trace
from offchip.checks.trace import trace
from offchip.formats.coreml.checks.sites import Tensor
from offchip.formats.coreml.repairs.masks import masked_tensors
from offchip.formats.coreml.source import CoreMLSource

HEADROOM = 4  # other inputs than the samples may give values this many times as large
SAFE = LARGEST["fp16"] / HEADROOM


@dataclass(frozen=True)
class Ranges:
    """A tensor that was not measured, as within a loop, may take any value."""

    readings: Mapping[str, Reading] = field(default_factory=dict)
    masked: Collection[str] = ()  # a mask's constant makes these large, whatever the input

    def low(self, x: Tensor) -> float:
        return self.readings[x.name].low if x.name in self.readings else -math.inf

    def high(self, x: Tensor) -> float:
        return self.readings[x.name].high if x.name in self.readings else math.inf

    def peak(self, x: Tensor) -> float:
        return max(-self.low(x), self.high(x))

    def lacks_headroom(self, x: Tensor) -> bool:
        """Whether an fp16 tensor was seen to come too near the limit."""
        is_judged = x.dtype == "fp16" and x.name in self.readings and x.name not in self.masked
        return is_judged and self.peak(x) > SAFE


def measured(source: CoreMLSource, feeds: Sequence[Feed]) -> Ranges:
    return ranges_in(trace(source, "float32", *feeds), source) if feeds else Ranges()


def ranges_in(wide: Trace, source: CoreMLSource) -> Ranges:
    return Ranges({tensor_name(step): step.reading for step in wide.steps}, masked_tensors(source))


def tensor_name(step: Step) -> str:
    if step.operation is None:
        return step.origin.name
    _, _, index = step.key.rpartition(":")
    return str(step.operation.outputs[int(index)].name)
