"""What a compressed model is held to."""

import math
import statistics
from dataclasses import dataclass
from numbers import Real

from offchip.base.wording import in_bytes
from offchip.checks.closeness import show_snr
from offchip.checks.measures import show_score
from offchip.editing.compression.bench import Accuracy
from offchip.errors import InputError

_HARMLESS_SPREAD_DB, _MOST_MARGIN_DB = 3, 4


@dataclass(frozen=True)
class Goal:
    """Just one of these is set."""

    snr_db: float | None = None
    agreement: float | None = None  # a share, up to 1
    bytes: int | None = None

    def __str__(self) -> str:
        if self.snr_db is not None:
            return f"at least {self.snr_db:g} dB"
        if self.agreement is not None:
            return f"at least {self.agreement * 100:g}% agreement"
        return f"at most {in_bytes(self.bytes or 0)}"

    def miss(self, accuracy: Accuracy, size: int) -> str | None:
        """What a model has in place of the goal, unless it meets it."""
        snr_db = math.inf if accuracy.snr_db is None else accuracy.snr_db
        if self.snr_db is not None and snr_db < self.snr_db:
            return show_snr(snr_db)
        if self.agreement is not None and round(accuracy.agreement.value, 12) < self.agreement:
            return f"{show_score('equal', accuracy.agreement.value)} agreement"
        if self.bytes is not None and size > self.bytes:
            return f"{size:,} bytes"
        return None

    def is_safely_met(self, accuracy: Accuracy) -> bool:
        """Where the samples differ much, a new input may well be worse than the worst of them."""
        if self.miss(accuracy, 0):
            return False
        worst = accuracy.snr_db
        if self.snr_db is None or worst is None or worst >= self.snr_db + _MOST_MARGIN_DB:
            return True
        spread = statistics.median(accuracy.snrs_db) - worst
        return worst >= self.snr_db + (spread - _HARMLESS_SPREAD_DB) / 2


def goal_of(snr: object, agreement: object, size: object) -> Goal:
    """From decibels, a percentage or megabytes."""
    given = {"snr": snr, "agreement": agreement, "size": size}
    stated = {name: value for name, value in given.items() if value is not None}
    if len(stated) != 1:
        raise InputError("give one goal: --snr DB, --agreement PERCENT or --size MB.")
    ((name, value),) = stated.items()
    number = float(value) if isinstance(value, Real) else math.nan
    if not 0 < number < math.inf or (name == "agreement" and number > 100):
        limit = ", up to 100" if name == "agreement" else ""
        raise InputError(f"{name} must be a number above 0{limit}, not {value!r}.")
    if name == "snr":
        return Goal(snr_db=number)
    if name == "agreement":
        return Goal(agreement=round(number / 100, 12))
    return Goal(bytes=round(number * 1e6))
