"""Attention, as `scaled_dot_product_attention`. A form that it lacks is left to its nodes."""

import math

import numpy as np

from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import layer
from offchip.formats.coreml.raising.shapes import (
    fixed,
    is_wide,
    with_rank,
)
from offchip.graph.builder import Builder
from offchip.graph.rewrites.recognisers import Attention, Bias, Mask
from offchip.graph.value import Value
from offchip.spec import Shape

_SWALLOWS_ANY_SCORE = -1e30  # so adding it is the same as putting it in a score's place


@layer(Attention)
def attention_layer(g: Builder, mil: Mil, found: Attention) -> Value | None:
    query, value = found.query, found.value
    key = g.Transpose(found.key.x, perm=list(found.key.perm))
    width, batch = query.dims[-1], fixed(found.y)[:-2]
    if not isinstance(width, int) or not batch or is_wide(found.y):
        return None
    if not all(_fills(fixed(x)[:-2], batch) for x in (query, key, value)):  # MIL cannot broadcast
        return None
    scores = (*fixed(found.y)[:-1], fixed(key)[-2])
    if not all(_is_added(mask, scores) for mask in found.masks) or not mil.target.reaches(18):
        return None

    if not math.isclose(factor := found.scale * math.sqrt(width), 1, rel_tol=1e-6):
        query = query * factor
    addends = [with_rank(g, _addend(g, mask), query.rank) for mask in found.masks]
    mask, is_hidden = g.Sum(*addends) if addends else None, None
    if mask is not None and _may_zero_rows(found):
        # Such a row is shown whole and its result is zeroed, so that no NaN is ever made.
        is_hidden = g.Equal(g.ReduceMax(mask, [-1]), -np.inf)
        mask = g.Max(mask, g.Where(is_hidden, 0.0, -np.inf))
    y = mil.scaled_dot_product_attention(query=query, key=key, value=value, attn_mask=mask)
    return y if is_hidden is None else y * g.cast(g.Not(is_hidden), np.float32)


def _fills(own: Shape, whole: Shape) -> bool:
    """Whether no axis plainly broadcasts. A flexible one is taken to be as long as the other."""
    pairs = zip(own, whole, strict=False)
    return len(own) == len(whole) and all(
        a == b or (None in (a, b) and 1 not in (a, b)) for a, b in pairs
    )


def _is_added(mask: Bias | Mask, scores: Shape) -> bool:
    """Whether it amounts to an addend with a number for each key, and no axis that is new."""
    if isinstance(mask, Mask) and not (mask.adds or mask.fill <= _SWALLOWS_ANY_SCORE):
        return False
    own = fixed(mask.x)
    if not (_fills(fixed(mask.scores), scores) and _fills(own[-1:], scores[-1:])):
        return False
    pairs = zip(own[::-1], scores[::-1], strict=False)
    return len(own) <= len(scores) and all(a == 1 or _fills((a,), (b,)) for a, b in pairs)


def _may_zero_rows(found: Attention) -> bool:
    match found.masks:
        case [Mask(fill=fill)] if math.isfinite(fill):
            return False
    return found.zeroed != "nothing"


def _addend(g: Builder, mask: Bias | Mask) -> Value:
    if isinstance(mask, Bias):
        return mask.x if mask.factor == 1 else mask.x * mask.factor
    return g.Where(mask.x, 0.0, mask.fill) if mask.keeps else g.Where(mask.x, mask.fill, 0.0)
