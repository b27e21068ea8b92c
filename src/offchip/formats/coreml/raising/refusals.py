"""Collects all that cannot be converted, so that the user hears of it at once."""

from collections import defaultdict

from offchip.base.origin import Origin
from offchip.errors import UnsupportedError, brief

_MOST_SHOWN = 40


class Refusals:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._names)

    def add(self, origin: Origin, reason: str) -> None:
        self._names[origin.kind, reason.rstrip(".")][origin.name] = None

    def error(self, file: str) -> UnsupportedError:
        lines = []
        for (kind, reason), (first, *others) in self._names.items():
            more = f" and {len(others):,} more" if others else ""
            lines.append(f"  {kind} {brief(first)}{more}: {reason}.")
        if left_out := lines[_MOST_SHOWN:]:
            lines[_MOST_SHOWN:] = [f"  And {len(left_out):,} more."]
        heading = f"{file} cannot be converted to Core ML:"
        return UnsupportedError("\n".join([heading, *lines]), file=file)
