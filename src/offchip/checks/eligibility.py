"""Which ops of a model the Neural Engine can take, chip by chip."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from offchip.base.origin import Origin

Status = Literal["eligible", "uncertain", "blocked"]
STATUSES: tuple[Status, ...] = "eligible", "uncertain", "blocked"
CHIPS = "M1", "M2", "M3", "M4"  # with A14, A15 and A16 as M2, M3 and M4; M4 stands for later ones


class Verdict(NamedTuple):
    status: Status
    reason: str = ""
    remedy: str | None = None
    size: int = 0  # the one that is too large, if any is


@dataclass(frozen=True)
class Share:
    """One chip's view of the model."""

    ops: dict[Status, int]
    flops: dict[Status, float] | None  # as parts of one; None if there are none to count
    hand_overs: int  # the fewest passes between the Neural Engine and another processor


@dataclass(frozen=True)
class Eligibility:
    ops: list[tuple[Origin, dict[str, Verdict]]]  # each op's verdicts, by chip
    chips: dict[str, Share]
