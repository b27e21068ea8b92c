"""Einsum. MIL's own knows two equations, so this takes `matmul`, a pair of operands at a time."""

import string
from collections import Counter
from typing import NamedTuple

from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    Size,
    counting,
    product,
    reshaped,
    size_of,
    sizes_of,
)
from offchip.graph.builder import Builder
from offchip.graph.value import Value


class _Term(NamedTuple):
    """An operand of Einsum, with a letter for each axis."""

    x: Value
    letters: str


@raising("Einsum")
def einsum(g: Builder, *given: Value, equation: str) -> Value:
    inputs, output = _spelled_out(equation, given)
    terms = [_without_repeats(g, _Term(*pair)) for pair in zip(given, inputs, strict=True)]
    done = terms[0]
    for index, term in enumerate(terms[1:], 2):
        done = _contracted(g, done, term, output + "".join(inputs[index:]))
    return _arranged(g, _summed(g, done, output), output)


def _spelled_out(equation: str, given: tuple[Value, ...]) -> tuple[list[str], str]:
    """The letters of the operands and of the result, with new ones for an ellipsis."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [x.rank - len(term.replace("...", "")) for x, term in zip(given, terms, strict=True)]
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(counts)]
    if not arrow:
        output = "..." + "".join(
            sorted(c for c, n in Counter(left).items() if c.isalpha() and n == 1)
        )
    inputs = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, counts, strict=True)]
    return inputs, output.replace("...", spare)


def _without_repeats(g: Builder, term: _Term) -> _Term:
    """A letter that comes twice takes a diagonal."""
    x, letters = term
    for letter in dict.fromkeys(letters):
        while letters.count(letter) > 1:
            pair = [letters.index(letter), letters.rindex(letter)]
            others = [axis for axis in range(x.rank) if axis not in pair]
            x = g.Transpose(x, perm=others + pair)
            *sizes, size, _ = sizes_of(g, x)
            flat = reshaped(g, x, [*sizes, size * size])
            x = g.Gather(flat, counting(g, size) * (size + 1), axis=-1)
            letters = "".join(letters[axis] for axis in others) + letter
    return _Term(x, letters)


def _summed(g: Builder, term: _Term, kept: str) -> _Term:
    axes = [axis for axis, letter in enumerate(term.letters) if letter not in kept]
    x = g.ReduceSum(term.x, axes, keepdims=0) if axes else term.x
    return _Term(x, "".join(letter for letter in term.letters if letter in kept))


def _arranged(g: Builder, term: _Term, letters: str) -> Value:
    return g.Transpose(term.x, perm=list(map(term.letters.index, letters))) if letters else term.x


def _contracted(g: Builder, a: _Term, b: _Term, kept: str) -> _Term:
    a = _summed(g, a, kept + b.letters)
    b = _summed(g, b, kept + a.letters)
    batch = "".join(c for c in a.letters if c in b.letters and c in kept)
    inner = "".join(c for c in a.letters if c in b.letters and c not in kept)
    rows = "".join(c for c in a.letters if c not in b.letters)
    columns = "".join(c for c in b.letters if c not in a.letters)

    def sizes(term: _Term, letters: str) -> list[Size]:
        return [size_of(g, term.x, term.letters.index(letter)) for letter in letters]

    def matrices(term: _Term, *groups: str) -> Value:
        x = _arranged(g, term, batch + "".join(groups))
        return reshaped(g, x, [*sizes(term, batch), *(product(sizes(term, n)) for n in groups)])

    y = g.MatMul(matrices(a, rows, inner), matrices(b, inner, columns))
    y = reshaped(g, y, [*sizes_of(g, y)[:-2], *sizes(a, rows), *sizes(b, columns)])
    return _Term(y, batch + rows + columns)
