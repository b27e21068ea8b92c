"""Matrix products, and attention."""

import math
import string
from collections import Counter
from functools import reduce
from typing import NamedTuple

import numpy as np

from offchip.formats.coreml.ops.operands import is_float
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import layer, raising
from offchip.formats.coreml.raising.shapes import (
    Size,
    counting,
    fixed,
    is_wide,
    product,
    reshaped,
    size_of,
    sizes_of,
    with_rank,
)
from offchip.graph.builder import Builder
from offchip.graph.nodes import operands, permutation
from offchip.graph.rewrites.recognisers import Attention, Bias, Linear, Mask
from offchip.graph.value import Value

_SWALLOWS_ANY_SCORE = -1e30  # so adding it is the same as putting it in a score's place


@layer(Linear)
def linear_layer(g: Builder, mil: Mil, found: Linear) -> Value | None:
    if is_wide(found.x) or found.x.rank < 2 or not (is_float(found.x) and found.weight.size):
        return None
    return mil.linear(x=found.x, weight=g.Transpose(found.weight, perm=[1, 0]), bias=found.bias)


@raising("MatMul")
def matmul(g: Builder, mil: Mil, x: Value, y: Value) -> Value:
    """A vector becomes a matrix, as a product with one is reported to fail on a device."""
    if x.rank == 1:
        return g.Squeeze(g.MatMul(g.Unsqueeze(x, [0]), y), [-2 if y.rank > 1 else -1])
    if y.rank == 1:
        return g.Squeeze(g.MatMul(x, g.Unsqueeze(y, [1])), [-1])
    (x, is_x_turned), (y, is_y_turned) = _unturned(x), _unturned(y)
    return mil.matmul(x=x, y=y, transpose_x=is_x_turned, transpose_y=is_y_turned)


def _unturned(x: Value) -> tuple[Value, bool]:
    """What `x` is the transpose of, if it is one of just the last two axes."""
    node = x.producer()
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    if node is not None and node.op_type == "Transpose" and permutation(node) == swap:
        return operands(node)[0], True
    return x, False


@raising("Gemm")
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = g.MatMul(g.Transpose(a) if transA else a, g.Transpose(b) if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)


@layer(Attention)
def attention_layer(g: Builder, mil: Mil, found: Attention) -> Value | None:
    query, value, y = found.query, found.value, found.y
    key = g.Transpose(found.key.x, perm=list(found.key.perm))
    width = query.dims[-1]
    if not isinstance(width, int) or query.rank < 3 or is_wide(y):
        return None
    if any(fixed(x)[:-2] != fixed(query)[:-2] for x in (key, value, y)):  # MIL does not broadcast
        return None
    if not all(_is_added(mask, query, key) for mask in found.masks) or not mil.target.reaches(18):
        return None
    if not math.isclose(factor := found.scale * math.sqrt(width), 1, rel_tol=1e-6):
        query = query * factor
    addends = [with_rank(g, _addend(g, mask), query.rank) for mask in found.masks]
    mask = g.Sum(*addends) if addends else None
    y = mil.scaled_dot_product_attention(query=query, key=key, value=value, attn_mask=mask)
    if mask is None or found.zeroed == "nothing":
        return y
    return g.Where(g.Equal(g.ReduceMax(mask, [-1]), -np.inf), 0, y)


def _is_added(mask: Bias | Mask, query: Value, key: Value) -> bool:
    """Whether it amounts to an addend with a number for each key, and no axis that is new."""
    if isinstance(mask, Mask) and not (mask.adds or mask.fill <= _SWALLOWS_ANY_SCORE):
        return False
    scores = (*fixed(query)[:-1], fixed(key)[-2])
    if fixed(mask.scores) != scores or not 0 < mask.x.rank <= len(scores):
        return False
    pairs = zip(fixed(mask.x)[::-1], scores[::-1], strict=False)
    return fixed(mask.x)[-1] == scores[-1] and all(own in (1, size) for own, size in pairs)


def _addend(g: Builder, mask: Bias | Mask) -> Value:
    if isinstance(mask, Bias):
        return mask.x if mask.factor == 1 else mask.x * mask.factor
    return g.Where(mask.x, 0.0, mask.fill) if mask.keeps else g.Where(mask.x, mask.fill, 0.0)


class _Term(NamedTuple):
    """An operand of Einsum, with a letter for each axis."""

    x: Value
    letters: str


@raising("Einsum")
def einsum(g: Builder, *given: Value, equation: str) -> Value:
    """MIL's own `einsum` knows two equations, so this takes `matmul`, a pair at a time."""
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
        x = _arranged(g, term, reduce(str.__add__, groups, batch))
        return reshaped(g, x, [*sizes(term, batch), *(product(sizes(term, n)) for n in groups)])

    y = g.MatMul(matrices(a, rows, inner), matrices(b, inner, columns))
    y = reshaped(g, y, [*sizes_of(g, y)[:-2], *sizes(a, rows), *sizes(b, columns)])
    return _Term(y, batch + rows + columns)
