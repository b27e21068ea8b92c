"""What a stream is fed. It is read as it is needed, so memory does not grow with its length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from offchip.spec import Array

Feed = dict[str, Any]  # as `predict` takes it


@dataclass(frozen=True)
class Streaming:
    """How the user asked for a stream."""

    routes: dict[str, str] | None  # from outputs to the inputs that they feed; inferred if None
    overlap: int  # the samples that a chunk of sound shares with the one before


@dataclass(frozen=True)
class Series:
    """The values of one input, step by step."""

    length: int
    step_shape: tuple[int, ...]
    read: Callable[[], Iterator[Array]]  # from the start, each time

    def in_memory(self) -> Self:
        return replace(self, read=partial(iter, list(self.read())))


@dataclass(frozen=True)
class Steps:
    """The feeds of a stream."""

    series: dict[str, Series]  # all of one length
    constants: Feed
    initial: Feed  # for inputs that are fed back after the first step
    are_independent: bool = False  # as the rows of a table are, so that nothing is fed back

    def __len__(self) -> int:
        return min((each.length for each in self.series.values()), default=1)

    def __iter__(self) -> Iterator[Feed]:
        readers = (each.read() for each in self.series.values())
        for step, *values in zip(range(len(self)), *readers, strict=True):
            own = dict(zip(self.series, values, strict=True))
            yield self.constants | own | (self.initial if step == 0 else {})

    def in_memory(self) -> Self:
        """The same steps, for a machine that does not have their files."""
        return replace(self, series={name: each.in_memory() for name, each in self.series.items()})
