"""Where a node of the graph came from, in the user's terms."""

from typing import NamedTuple


class Origin(NamedTuple):
    """An op of the source model."""

    kind: str
    name: str
    line: int | None = None

    def __str__(self) -> str:
        place = f" (line {self.line})" if self.line else ""
        return f"{self.kind} {self.name!r}{place}"


class Cost(NamedTuple):
    """The time that one prediction spends on a source op."""

    origin: Origin
    seconds: float
