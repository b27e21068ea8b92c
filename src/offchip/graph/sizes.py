"""Sizes that are known only at run time, as integer polynomials of the inputs' sizes.

Polynomials are kept in a normal form, so sizes that are equal by algebra compare equal.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias


class Formula(StrEnum):
    """How a size follows from two numbers, a and b."""

    NUMBER = "number"  # a itself
    AXIS = "axis"  # the size of input a along its axis b
    ELEMENT = "element"  # of input a, at the flat index b
    ADD = "add"
    MULTIPLY = "multiply"
    DIVIDE = "divide"  # rounding down
    MIN = "min"
    MAX = "max"
    AT_MOST = "at_most"  # one or zero, as is EQUAL
    EQUAL = "equal"


ARITHMETIC: dict[Formula, Callable[[int, int], int]] = {
    Formula.ADD: operator.add,
    Formula.MULTIPLY: operator.mul,
    Formula.DIVIDE: lambda a, b: a // b if b else 0,
    Formula.MIN: min,
    Formula.MAX: max,
    Formula.AT_MOST: lambda a, b: int(a <= b),
    Formula.EQUAL: lambda a, b: int(a == b),
}

_remembered = lru_cache(maxsize=4096)  # the layers of a model repeat the same few sums

Size: TypeAlias = "int | Poly"
Shape: TypeAlias = "tuple[Size, ...]"


class Atom(NamedTuple):
    """What a polynomial cannot express. It lies between `low` and `high`."""

    formula: Formula
    a: Size
    b: Size
    low: int
    high: int
    nominal: int


_Monomial: TypeAlias = frozenset[tuple[Atom, int]]  # atoms and their powers


@dataclass(frozen=True)
class Poly:
    terms: frozenset[tuple[_Monomial, int]]

    def __add__(self, other: Size) -> Size:
        return _sum(self, other)

    def __mul__(self, other: Size) -> Size:
        return _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def products(self) -> Iterator[tuple[int, list[Atom]]]:
        """Each term's coefficient and factors."""
        for monomial, coefficient in self.terms:
            yield coefficient, [factor for factor, power in monomial for _ in range(power)]

    @cached_property
    def nominal(self) -> int:
        return sum(c * math.prod(a.nominal for a in atoms) for c, atoms in self.products())

    @cached_property
    def bounds(self) -> tuple[int, int]:
        total_low = total_high = 0
        for coefficient, atoms in self.products():
            low, high = coefficient, coefficient
            for factor in atoms:
                corners = [x * y for x in (low, high) for y in (factor.low, factor.high)]
                low, high = min(corners), max(corners)
            total_low += low
            total_high += high
        return total_low, total_high


def atom(
    formula: Formula, a: Size, b: Size, low: int, high: int, typical: int | None = None
) -> Size:
    if typical is None:
        typical = ARITHMETIC[formula](nominal(a), nominal(b))
    monomial = frozenset({(Atom(formula, a, b, low, high, typical), 1)})
    return Poly(frozenset({(monomial, 1)}))


def nominal(size: Size) -> int:
    """A typical value. It guides choices of layout and blocking, and never affects results."""
    return size if isinstance(size, int) else size.nominal


def bounds(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size.bounds


def count(shape: Iterable[Size]) -> Size:
    total: Size = 1
    for size in shape:
        total = total * size
    return total


def minimum(a: Size, b: Size) -> Size:
    if isinstance(a_is_least := at_most(a, b), int):
        return a if a_is_least else b
    if at_most(b, a) == 1:
        return b
    low, high = map(min, bounds(a), bounds(b))
    return atom(Formula.MIN, a, b, low, high)


def maximum(a: Size, b: Size) -> Size:
    if isinstance(a_is_least := at_most(a, b), int):
        return b if a_is_least else a
    if at_most(b, a) == 1:
        return a
    low, high = map(max, bounds(a), bounds(b))
    return atom(Formula.MAX, a, b, low, high)


def at_most(a: Size, b: Size) -> Size:
    """One if a <= b, and else zero."""
    low, high = bounds(a - b)
    if high <= 0:
        return 1
    return 0 if low > 0 else atom(Formula.AT_MOST, a - b, 0, 0, 1)


def equal(a: Size, b: Size) -> Size:
    """One if a == b, and else zero."""
    if a == b:
        return 1
    low, high = bounds(a - b)
    return 0 if high < 0 or low > 0 else atom(Formula.EQUAL, a - b, 0, 0, 1)


def select(condition: Size, a: Size, b: Size) -> Size:
    if isinstance(condition, int) or a == b:
        return b if condition == 0 else a
    ends = [*bounds(a), *bounds(b)]  # an atom has these bounds, where a polynomial's are wider
    return atom(Formula.ADD, condition * (a - b), b, min(ends), max(ends))


@_remembered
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
        terms.append((frozenset((factor, n) for factor, n in left.items() if n), c // coefficient))
    return _collected(terms)


def floor_divide(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return ARITHMETIC[Formula.DIVIDE](a, b)
    if (exact := quotient(a, b)) is not None:
        return exact
    low, high = bounds(a)
    if bounds(b)[0] >= 1:
        return atom(Formula.DIVIDE, a, b, min(low, 0), max(high, 0))
    return atom(Formula.DIVIDE, a, b, -max(-low, high), max(-low, high))


def ceil_divide(a: Size, b: Size) -> Size:
    exact = quotient(a, b)
    return floor_divide(a + b - 1, b) if exact is None else exact


@_remembered
def _sum(a: Poly, b: Size) -> Size:
    return _collected([*a.terms, *_terms(b)])


@_remembered
def _product(a: Poly, b: Size) -> Size:
    pairs = itertools.product(a.terms, _terms(b))
    return _collected((_monomial_product(m, n), c * d) for (m, c), (n, d) in pairs)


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


def _monomial_product(a: _Monomial, b: _Monomial) -> _Monomial:
    powers = Counter(dict(a)) + Counter(dict(b))
    return frozenset(powers.items())
