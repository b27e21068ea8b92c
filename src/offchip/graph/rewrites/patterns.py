"""Patterns, which are written as the expressions that they match: `x * Sigmoid(x)`.

    Var("x")             any tensor; a name that is used twice must be the same tensor twice
    Const("w")           a constant tensor
    Number("s")          a constant of one element, given as a Python number
    Ints("axes")         a small constant of integers, given as a list
    0.044715             that number, as nearly as the constant's stored type holds it
    Relu(x)              an op from `ops.py`, whose attributes are as given or else the defaults
    Conv(x, w, ...)      the same, with any further operands and any attributes
    a + b, a * b * c     the terms in any order and any grouping
    x * 0.5, x ** 2      also x / 2, and also x * x
    -x, 1 / x            also x * -1, and also Reciprocal(x)
    a | b                either, trying `a` first

A pattern matches only nodes whose ranks are known, and no number that adds axes to its neighbour.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from offchip.graph import schemas
from offchip.graph.nodes import attribute, has_ranks, operands
from offchip.graph.value import Value

Term: TypeAlias = "Pattern | float"


@dataclass(frozen=True, slots=True)
class Match:
    """What a pattern's names stand for, and the nodes that it covers, each after its operands."""

    names: dict[str, Any]
    nodes: tuple[ir.Node, ...] = ()

    def __getitem__(self, name: str) -> Any:
        return self.names[name]

    def binding(self, name: str, meaning: object) -> Iterator[Match]:
        """The match with this name too, unless the name stands for something else."""
        if name not in self.names:
            yield Match({**self.names, name: meaning}, self.nodes)
        elif self.names[name] == meaning:
            yield self

    def covering(self, *nodes: ir.Node) -> Match:
        return Match(self.names, tuple(dict.fromkeys((*self.nodes, *nodes))))


class Pattern(ABC):
    op_types: frozenset[str] = frozenset()  # of the last node; none if it need not cover a node

    def matches(self, y: Value) -> Iterator[Match]:
        """Each way in which `y` is this expression."""
        return self.extend(Match({}), y, None)

    def match(self, y: Value) -> Match | None:
        return next(self.matches(y), None)

    @abstractmethod
    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        """Each way to carry `match` on through `x`, which is an operand of `reader`."""

    def named(self, name: str) -> Pattern:
        """Gives the name to the tensor that this matches."""
        return _Then(self, lambda match, x: match.binding(name, x))

    def node(self, name: str) -> Pattern:
        """Gives the name to the last node that this matches."""
        return _Then(self, lambda match, x: match.binding(name, x.producer()))

    def where(self, test: Callable[[Value], object]) -> Pattern:
        return _Then(self, lambda match, x: [match] if test(x) else [])

    def __or__(self, other: Term) -> Pattern:
        return _Either([self, _pattern(other)])

    def __add__(self, other: Term) -> Pattern:
        return _Joined("Add", [self, _pattern(other)])

    def __radd__(self, other: float) -> Pattern:
        return _pattern(other) + self

    def __sub__(self, other: Term) -> Pattern:
        return Op("Sub")(self, other)

    def __rsub__(self, other: float) -> Pattern:
        return _pattern(other) - self

    def __mul__(self, other: Term) -> Pattern:
        return _Joined("Mul", [self, _pattern(other)])

    def __rmul__(self, other: float) -> Pattern:
        return _pattern(other) * self

    def __truediv__(self, other: Term) -> Pattern:
        return Op("Div")(self, other) if isinstance(other, Pattern) else self * (1 / other)

    def __rtruediv__(self, other: float) -> Pattern:
        quotient = _pattern(other) / self
        return quotient | Op("Reciprocal")(self) if other == 1 else quotient

    def __pow__(self, exponent: int) -> Pattern:
        return _Joined("Mul", [self] * exponent)

    def __matmul__(self, other: Pattern) -> Pattern:
        return Op("MatMul")(self, other)

    def __neg__(self) -> Pattern:
        return Op("Neg")(self) | self * -1


class Var(Pattern):
    """As an attribute of an op, it takes the attribute's value."""

    def __init__(self, name: str) -> None:
        self.name = name

    def read(self, x: Value, reader: ir.Node | None) -> object:
        """What the name stands for, or None if `x` will not do."""
        return x

    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        if (meaning := self.read(x, reader)) is not None:
            yield from match.binding(self.name, meaning)


class Const(Var):
    def read(self, x: Value, reader: ir.Node | None) -> Value | None:
        return None if x.weight is None else x


class Number(Var):
    def read(self, x: Value, reader: ir.Node | None) -> float | None:
        return _number(x, reader)


class Ints(Var):
    def read(self, x: Value, reader: ir.Node | None) -> list[int] | None:
        known = x.known
        return None if known is None or known.dtype.kind != "i" else known.ravel().tolist()


class Maybe(Pattern):
    """An operand that may be left out."""

    def __init__(self, operand: Term) -> None:
        self._operand = _pattern(operand)

    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        return self._operand.extend(match, x, reader)


class Op:
    """One or more types of op. Calling it gives the pattern of a node."""

    def __init__(self, *op_types: str) -> None:
        self.op_types = frozenset(op_types)

    def __or__(self, other: Op) -> Op:
        return Op(*self.op_types, *other.op_types)

    def __call__(self, *given: Term | EllipsisType, **attributes: Any) -> Pattern:
        listed = [_pattern(x) for x in given if not isinstance(x, EllipsisType)]
        return _Node(self.op_types, listed, attributes, is_open=len(listed) < len(given))

    def around(self, inner: Pattern) -> Pattern:
        """`inner`, within any number of these ops, each of which takes it as its first operand."""
        return _Around(self.op_types, inner)


def once(pattern: Pattern) -> Pattern:
    """Matches only a tensor that has one use, so that replacing that use removes its node."""
    return pattern.where(lambda x: len(x.uses()) == 1)


def every(number: int) -> Pattern:
    """A small constant of any shape that holds only this number."""
    constant = Const(f"every {number}")
    return constant.where(lambda x: x.known is not None and (x.known == number).all())


class _Literal(Pattern):
    def __init__(self, number: float) -> None:
        self.number = number

    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        if (found := _number(x, reader)) is None or x.weight is None:
            return
        wanted, stored = self.number, x.weight.stored_dtype
        if stored.kind in "fV" and stored.itemsize > 1:
            wanted = np.array(wanted, stored).astype(x.element).item()
        if found == wanted:
            yield match


class _Divisor(Number):
    """Stands for the factor that dividing by a number amounts to."""

    def read(self, x: Value, reader: ir.Node | None) -> float | None:
        found = _number(x, reader)
        return 1 / found if found else None


class _Node(Pattern):
    def __init__(
        self,
        op_types: frozenset[str],
        given: Sequence[Pattern],
        attributes: dict[str, Any],
        is_open: bool,
    ) -> None:
        self.op_types, self._operands = op_types, given
        self._attributes, self._is_open = attributes, is_open

    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        node = x.producer()
        if node is None or node.op_type not in self.op_types or x.index() != 0:
            return
        if not self._is_open and self._overlooks_something(node):
            return
        ways = [match]
        for pattern, operand in zip(
            self._operands, operands(node, len(self._operands)), strict=False
        ):
            if operand is not None:
                ways = [way for each in ways for way in pattern.extend(each, operand, node)]
            elif not isinstance(pattern, Maybe):
                return
        for name, wanted in self._attributes.items():
            found = attribute(node, name, schemas.default(node.op_type, name))
            if isinstance(wanted, Var):
                ways = [way for each in ways for way in each.binding(wanted.name, found)]
            elif found != wanted:
                return
        if ways and has_ranks(node):
            yield from (way.covering(node) for way in ways)

    def _overlooks_something(self, node: ir.Node) -> bool:
        return len(node.inputs) > len(self._operands) or any(
            attribute(node, name) != schemas.default(node.op_type, name)
            for name in node.attributes
            if name not in self._attributes
        )


class _Either(Pattern):
    def __init__(self, choices: Sequence[Pattern]) -> None:
        self._choices = choices
        if all(choice.op_types for choice in choices):
            self.op_types = frozenset().union(*(choice.op_types for choice in choices))

    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        for choice in self._choices:
            yield from choice.extend(match, x, reader)


class _Joined(Pattern):
    """A sum or a product. Its last node may split the terms in any way."""

    def __init__(self, op_type: str, terms: Sequence[Pattern]) -> None:
        self.op_type, self.terms = op_type, list[Pattern]()
        for term in terms:
            if isinstance(term, _Joined) and term.op_type == op_type:
                self.terms += term.terms
            else:
                self.terms.append(term)
        self.op_types = frozenset({op_type})
        if op_type == "Mul" and any(map(_as_divisor, self.terms)):
            self.op_types |= {"Div"}
        if op_type == "Mul" and len(set(self.terms)) == 1:
            self.op_types |= {"Pow"}

    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        if (node := x.producer()) is not None and node.op_type in self.op_types:
            for spelling in self._spellings[node.op_type]:
                yield from spelling.extend(match, x, reader)

    @cached_property
    def _spellings(self) -> dict[str, list[Pattern]]:
        found: dict[str, list[Pattern]] = {op_type: [] for op_type in self.op_types}
        for left, right in self._splits():
            found[self.op_type].append(Op(self.op_type)(self._of(left), self._of(right)))
            if "Div" in found and len(right) == 1 and (divisor := _as_divisor(right[0])):
                quotient = self._of(left) / divisor
                found["Div"].append(quotient.where(lambda y: y.element.kind == "f"))
        if "Pow" in found:
            found["Pow"].append(Op("Pow")(self.terms[0], len(self.terms)))
        return found

    def _splits(self) -> Iterable[tuple[tuple[Pattern, ...], tuple[Pattern, ...]]]:
        """Each distinct way to put the terms on two sides, the written order first."""
        splits = []
        for sides in itertools.product((True, False), repeat=len(self.terms)):
            left = tuple(itertools.compress(self.terms, sides))
            right = tuple(itertools.compress(self.terms, (not side for side in sides)))
            if left and right:
                splits.append((left, right))
        return dict.fromkeys(splits)

    def _of(self, terms: Sequence[Pattern]) -> Pattern:
        return terms[0] if len(terms) == 1 else _Joined(self.op_type, terms)


class _Then(Pattern):
    """A pattern, and then a step that adds to each of its matches or drops it."""

    def __init__(self, inner: Pattern, step: Callable[[Match, Value], Iterable[Match]]) -> None:
        self.op_types, self._inner, self._step = inner.op_types, inner, step

    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        for way in self._inner.extend(match, x, reader):
            yield from self._step(way, x)


class _Around(Pattern):
    def __init__(self, passed: frozenset[str], inner: Pattern) -> None:
        self._passed, self._inner = passed, inner
        self.op_types = inner.op_types and inner.op_types | passed

    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        passed: list[ir.Node] = []
        while True:
            for way in self._inner.extend(match, x, reader):
                yield way.covering(*reversed(passed))
            if (reader := x.producer()) is None or reader.op_type not in self._passed:
                return
            passed.append(reader)
            x = operands(reader)[0]


def _pattern(term: Term) -> Pattern:
    return term if isinstance(term, Pattern) else _Literal(term)


def _as_divisor(factor: Pattern) -> Pattern | None:
    if isinstance(factor, _Literal) and factor.number:
        return _Literal(1 / factor.number)
    return _Divisor(factor.name) if isinstance(factor, Number) else None


def _number(x: Value, reader: ir.Node | None) -> float | None:
    if (weight := x.weight) is None or weight.size != 1:
        return None
    if weight.dims and reader is not None:
        others = (each.shape for each in reader.inputs if each is not None and each is not x)
        if all(len(shape or ()) < len(weight.dims) for shape in others):
            return None
    number: float = weight.numpy().item()
    return number
