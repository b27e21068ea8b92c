"""Sizes that are known only at run time, as integer polynomials of the inputs' sizes.

Polynomials are kept in a normal form, so sizes that are equal by algebra compare equal.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, TypeAlias

FORMULAS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "divide": lambda a, b: a // b if b else 0,
    "min": min,
    "max": max,
    "at_most": lambda a, b: int(a <= b),
    "equal": lambda a, b: int(a == b),
}

Size: TypeAlias = "int | Poly"
Shape: TypeAlias = "tuple[Size, ...]"


class Atom(NamedTuple):
    """What a polynomial cannot express: an input's size or element, or one of `FORMULAS`."""

    op: str
    a: Size
    b: Size
    low: float
    high: float
    nominal: int


_Monomial: TypeAlias = frozenset[tuple[Atom, int]]  # atoms and their powers


@dataclass(frozen=True)
class Poly:
    terms: frozenset[tuple[_Monomial, int]]

    def __add__(self, other: Size) -> Size:
        return _collected([*self.terms, *_terms(other)])

    def __mul__(self, other: Size) -> Size:
        return _collected(
            (frozenset((Counter(dict(m)) + Counter(dict(n))).items()), c * d)
            for m, c in self.terms
            for n, d in _terms(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def products(self) -> Iterator[tuple[int, list[Atom]]]:
        """Each term's coefficient and factors."""
        return ((c, [a for a, power in m for _ in range(power)]) for m, c in self.terms)

    @cached_property
    def nominal(self) -> int:
        return sum(c * math.prod(a.nominal for a in atoms) for c, atoms in self.products())

    @cached_property
    def bounds(self) -> tuple[float, float]:
        terms = ([(c, c), *((a.low, a.high) for a in atoms)] for c, atoms in self.products())
        spans = [reduce(_times, factors) for factors in terms]
        return sum(low for low, _ in spans), sum(high for _, high in spans)


def atom(op: str, a: Size, b: Size, low: float, high: float, typical: int | None = None) -> Size:
    if typical is None:
        typical = FORMULAS[op](nominal(a), nominal(b))
    return Poly(frozenset({(frozenset({(Atom(op, a, b, low, high, typical), 1)}), 1)}))


def nominal(size: Size) -> int:
    """A typical value. It guides choices of layout and blocking, and never affects results."""
    return size if isinstance(size, int) else size.nominal


def bounds(size: Size) -> tuple[float, float]:
    return (size, size) if isinstance(size, int) else size.bounds


def count(shape: Iterable[Size]) -> Size:
    total: Size = 1
    for size in shape:
        total = total * size
    return total


def minimum(a: Size, b: Size) -> Size:
    if isinstance(first := at_most(a, b), int):
        return a if first else b
    if at_most(b, a) == 1:
        return b
    low, high = map(min, bounds(a), bounds(b))
    return atom("min", a, b, low, high)


def maximum(a: Size, b: Size) -> Size:
    if isinstance(second := at_most(a, b), int):
        return b if second else a
    if at_most(b, a) == 1:
        return a
    low, high = map(max, bounds(a), bounds(b))
    return atom("max", a, b, low, high)


def at_most(a: Size, b: Size) -> Size:
    """One if a <= b, and else zero."""
    low, high = bounds(a - b)
    return 1 if high <= 0 else 0 if low > 0 else atom("at_most", a - b, 0, 0, 1)


def equal(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return 1 if a == b else 0 if high < 0 or low > 0 else atom("equal", a - b, 0, 0, 1)


def select(condition: Size, a: Size, b: Size) -> Size:
    if isinstance(condition, int) or a == b:
        return b if condition == 0 else a
    ends = [*bounds(a), *bounds(b)]
    return atom("add", condition * (a - b), b, min(ends), max(ends))


def quotient(a: Size, b: Size) -> Size | None:
    """a / b, if algebra shows that b divides a."""
    if a == b != 0:
        return 1
    if len(divisor := _terms(b)) != 1:
        return _long_division(a, b)
    ((factors, coefficient),) = divisor
    terms = []
    for monomial, c in _terms(a):
        left = Counter(dict(monomial))
        left.subtract(dict(factors))
        if c % coefficient or min(left.values(), default=0) < 0:
            return None
        terms.append((frozenset((+left).items()), c // coefficient))
    return _collected(terms)


def floor_divide(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return FORMULAS["divide"](a, b)
    if (exact := quotient(a, b)) is not None:
        return exact
    low, high = bounds(a)
    if bounds(b)[0] >= 1:
        return atom("divide", a, b, min(low, 0), max(high, 0))
    return atom("divide", a, b, -max(-low, high), max(-low, high))


def ceil_divide(a: Size, b: Size) -> Size:
    exact = quotient(a, b)
    return floor_divide(a + b - 1, b) if exact is None else exact


def _long_division(a: Size, b: Size) -> Size | None:
    """Finds the quotients that have one term."""
    for top in _terms(a):
        for bottom in _terms(b):
            guess = quotient(_collected([top]), _collected([bottom]))
            if guess is not None and guess * b == a:
                return guess
    return None


def _terms(size: Size) -> frozenset[tuple[_Monomial, int]]:
    if isinstance(size, Poly):
        return size.terms
    return frozenset({(frozenset(), int(size))} if size else ())


def _collected(terms: Iterable[tuple[_Monomial, int]]) -> Size:
    sums: Counter[_Monomial] = Counter()
    for monomial, coefficient in terms:
        sums[monomial] += coefficient
    kept = frozenset(term for term in sums.items() if term[1])
    return Poly(kept) if any(monomial for monomial, _ in kept) else sums[frozenset()]


def _times(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)
