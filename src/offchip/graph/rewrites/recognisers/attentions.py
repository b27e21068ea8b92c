"""softmax(q k^T s + mask) v, however the scale is spread over the factors."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import onnx_ir as ir

from offchip.graph.nodes import attribute, operands, result
from offchip.graph.rewrites.ops import (
    Einsum,
    Equal,
    IsNaN,
    Not,
    ReduceMax,
    Reshape,
    Softmax,
    Where,
)
from offchip.graph.rewrites.patterns import Ints, Pattern, Var
from offchip.graph.rewrites.recognisers.heads import Heads, ungrouped, unscaled
from offchip.graph.rewrites.recognisers.masks import Bias, Mask, Scores, readings
from offchip.graph.rewrites.recognisers.recogniser import Description, Nodes, Recogniser, spelling
from offchip.graph.value import Value

Zeroed = Literal["nothing", "nan", "hidden rows"]


class Groups(NamedTuple):
    """Head h of the queries reads head h // `size` of this key and this value."""

    key: Heads
    value: Heads
    size: int


@dataclass(frozen=True)
class Attention(Description):
    """y = softmax(scale * query @ key^T, after each of `masks` in turn) @ value

    `query` and `value` are [..., tokens, width], and the axes before those broadcast. Nothing else
    reads the scores or the softmax, so they need never be held whole.

    Attributes:
        zeroed: Which results of the softmax become 0: those that are NaN, or the rows in which
            the one mask adds -inf to every score.
        groups: If `key` and `value` only repeat fewer heads, those.
    """

    query: Value
    key: Heads
    value: Value
    scale: float
    masks: tuple[Bias | Mask, ...]
    zeroed: Zeroed
    groups: Groups | None


def _product(left: Pattern, right: Pattern) -> Pattern:
    return left @ right | Einsum(left, right, ...)


_SOFTMAX = Softmax(Var("logits"), axis=Var("axis")).node("core")
_IS_NAN = IsNaN(_SOFTMAX) | Not(Equal(_SOFTMAX, _SOFTMAX))
_IS_HIDDEN = Equal(ReduceMax(Var("row_mask"), Ints("row_axes")), -math.inf)
_GUARDED = Where(_IS_NAN, 0, _SOFTMAX).node("nan_guard") | Where(_IS_HIDDEN, 0, _SOFTMAX)
_WEIGHTS = Reshape.around(_SOFTMAX | _GUARDED).named("weights")
_ANY_PRODUCT = _product(Var("left"), Var("right"))


@spelling(_product(_WEIGHTS, Var("value")))
def _attention(
    y: Value,
    core: ir.Node,
    nodes: Nodes,
    logits: Value,
    axis: int,
    weights: Value,
    value: Value,
    nan_guard: ir.Node | None = None,
    row_mask: Value | None = None,
    row_axes: list[int] | None = None,
) -> Attention | None:
    if axis not in (-1, logits.rank - 1) or _swaps_right(nodes[-1]) is not False:
        return None
    scores = next((s for s in readings(logits) if _is_product(s.source)), None)
    if scores is None or (first := scores.source.producer()) is None:
        return None
    inner = (first, *scores.nodes, *nodes)
    if value.producer() in inner or not _is_closed(inner):
        return None
    if any(node.op_type == "Reshape" for node in inner) and weights.dims != scores.source.dims:
        return None
    zeroed: Zeroed = "nothing" if nan_guard is None else "nan"
    if row_mask is not None:
        if row_axes not in ([-1], [row_mask.rank - 1]) or not _adds_only(scores, row_mask):
            return None
        zeroed = "hidden rows"
    left, right = operands(first)
    (query, _), query_scale, query_nodes = unscaled(Heads.of(left))
    key, key_scale, key_nodes = unscaled(Heads.of(right, swapped=not _swaps_right(first)))
    covered = (*query_nodes, *key_nodes, *inner)
    scale = scores.scale * query_scale * key_scale
    groups = _groups(key, value)
    return Attention(y, core, covered, query, key, value, scale, scores.masks, zeroed, groups)


def _is_product(y: Value) -> bool:
    match = _ANY_PRODUCT.match(y)
    return match is not None and _swaps_right(match.nodes[0]) is not None


def _swaps_right(product: ir.Node) -> bool | None:
    """False for a @ b, and True for a @ b^T. None for any other product, such as one of vectors."""
    if len(product.inputs) != 2 or any(x.rank < 2 for x in operands(product)):
        return None
    if product.op_type == "MatMul":
        return False
    terms = attribute(product, "equation").replace(" ", "").replace("...", "*")
    letters = "".join(dict.fromkeys(terms.replace(",", "").replace("->", "")))
    if len(letters) < 3:
        return None
    batch, (i, k, j) = letters[:-3], list(letters[-3:])
    forms = {f"{batch}{i}{k},{batch}{k}{j}": False, f"{batch}{i}{k},{batch}{j}{k}": True}
    given, _, kept = terms.partition("->")
    return forms.get(given) if kept == f"{batch}{i}{j}" and "*" not in (i, j, k) else None


def _is_closed(inner: Nodes) -> bool:
    """Whether all that follows from the first node's result leads only to the last node."""
    reached = {inner[0]}
    for node in inner[:-1]:
        if node in reached:
            reached.update(result(node).consumers())
    return reached <= set(inner)


def _adds_only(scores: Scores, added: Value) -> bool:
    match scores.masks:
        case [Bias(x, factor)]:
            return x is added and factor > 0
        case [Mask(adds=True, fill=fill)]:
            return fill == -math.inf and added.producer() in scores.nodes
    return False


def _groups(key: Heads, value: Value) -> Groups | None:
    (keys, size), (values, value_size) = ungrouped(key), ungrouped(Heads.of(value))
    return Groups(keys, values, size) if size == value_size > 1 else None


attention = Recogniser[Attention](_attention)
