"""Tells which steps differ only in where their operands lie, and so can share a kernel."""

from collections.abc import Hashable
from dataclasses import dataclass, fields

from offchip.base.origin import Origin
from offchip.engines.fused.schedule.steps import Part, Step
from offchip.engines.fused.schedule.tensors import Buffer, Expr, Tensor, View
from offchip.graph.sizes import Size


@dataclass(frozen=True)
class Start:
    """The first element of a view."""

    buffer: Buffer | None
    offset: Size


@dataclass(frozen=True)
class Fault:
    code: int


class Signature:
    """`key` has all but the starts and the faults. `particulars` lists those, each once."""

    def __init__(self, part: Step | Tensor) -> None:
        self._numbers: dict[Hashable, int] = {}
        self.key = self._key(part)
        self.particulars = [x for x in self._numbers if isinstance(x, Start | Fault)]

    def _key(self, part: object) -> Hashable:
        match part:
            case Expr() if part in self._numbers:
                return self._numbers[part]
            case Expr():
                fault = part.fault and self._number(Fault(part.fault))
                described = part.op, part.dtype, part.args, part.detail, part.view
                return self._number(part), fault, self._key(described)
            case View(buffer, offset, strides, window, indexed):
                place = self._number(buffer), self._number(Start(buffer, offset))
                return place, buffer and buffer.dtype, strides, window, indexed
            case Step() | Part() | Tensor():
                return type(part).__name__, *(
                    self._key(getattr(part, x.name)) for x in fields(part)
                )
            case Origin():
                return None
            case tuple():
                return tuple(map(self._key, part))
            case float():
                return repr(part)  # as numbers, -0.0 equals 0.0 and NaN nothing
        assert isinstance(part, Hashable)
        return part

    def _number(self, thing: Hashable) -> int:
        return self._numbers.setdefault(thing, len(self._numbers) + 1)
