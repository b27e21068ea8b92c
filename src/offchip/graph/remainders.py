"""Recognises remainders, such as a ring buffer's positions, which need no check of their range."""

from offchip.graph.folding import MOVES
from offchip.graph.nodes import operands
from offchip.graph.rewrites.ops import Cast, Mod
from offchip.graph.rewrites.patterns import Number, Op, Pattern, Var
from offchip.graph.value import Value


def _is_between_wide_types(y: Value) -> bool:
    cast = y.producer()
    assert cast is not None
    return {operands(cast)[0].element.name, y.element.name} == {"int32", "int64"}


def _wide(x: Pattern) -> Pattern:
    """As int32 or as int64."""
    return Cast(x, ...).where(_is_between_wide_types) | x


a, n = _wide(Var("a").where(lambda a: a.element.kind == "i")), Number("n")
# Converters spell it a - a // n * n, and a // n is lowered as (a - a mod n) / n.
_QUOTIENT = _wide((a - Mod(a, n)) / n)
_REMAINDER = Op(*MOVES).around(a - _wide(_QUOTIENT * n))


def modulus(x: Value) -> int | None:
    """n, if every element of x is some integer modulo a positive constant n."""
    match = _REMAINDER.match(x)
    return match["n"] if match and match["n"] > 0 else None


def positive_constant(x: Value) -> int | None:
    known = x.known
    return int(known.item()) if known is not None and known.size == 1 and known > 0 else None
