"""What attention does to its scores before the softmax: scales, biases and boolean masks."""

from collections.abc import Iterator
from typing import NamedTuple

from offchip.graph.rewrites.ops import Not, Reshape, Where
from offchip.graph.rewrites.patterns import Match, Number, Var, once
from offchip.graph.rewrites.recognisers.recogniser import Nodes
from offchip.graph.value import Value

_MOST_STEPS = 8


class Bias(NamedTuple):
    """scores + factor * x

    `scores` is there for its shape, which `x` broadcasts against. That may not be the product's:
    some models split the heads from the batch only for this step. The last axis is always the keys.
    """

    x: Value
    factor: float
    scores: Value


class Mask(NamedTuple):
    """A score stays where `x` equals `keeps`. Elsewhere it becomes `fill`, or has `fill` added."""

    x: Value
    keeps: bool
    fill: float
    adds: bool
    scores: Value  # as for Bias


class Scores(NamedTuple):
    """`source` times `scale`, and then each of `masks` in turn."""

    source: Value
    scale: float = 1.0
    masks: tuple[Bias | Mask, ...] = ()
    nodes: Nodes = ()


inner, x, scale, fill = once(Var("inner")), Var("x"), Number("scale"), Number("fill")
_FLAG = Not(x).named("negated") | x
_SELECTION = Where(_FLAG, 0, fill).named("keeps") | Where(_FLAG, fill, 0)
_STEP = (
    inner * scale
    | inner + _SELECTION.named("added")
    | inner + x
    | (inner - x).named("subtracted")
    | Where(_FLAG, inner, fill).named("keeps")
    | Where(_FLAG, fill, inner)
    | Reshape(inner, ...).named("reshaped")
)


def readings(y: Value, steps: int = _MOST_STEPS) -> Iterator[Scores]:
    """Each way to read `y` as some tensor that was scaled and masked."""
    yield Scores(y)
    for match in _STEP.matches(y) if steps else ():
        for scores in readings(match["inner"], steps - 1):
            if later := _after(scores, match, y):
                yield later._replace(nodes=(*scores.nodes, *match.nodes))


def _after(scores: Scores, step: Match, y: Value) -> Scores | None:
    names, before = step.names, step["inner"]
    if "reshaped" in names:
        return scores if before.dims[-1:] == y.dims[-1:] else None
    if "scale" in names:
        masks = tuple(_scaled(mask, step["scale"]) for mask in scores.masks)
        return scores._replace(scale=scores.scale * step["scale"], masks=masks)
    mask: Bias | Mask
    if "fill" in names:
        keeps = ("keeps" in names) != ("negated" in names)
        mask = Mask(step["x"], keeps, step["fill"], "added" in names, before)
    else:
        mask = Bias(step["x"], -1.0 if "subtracted" in names else 1.0, before)
    return scores._replace(masks=(*scores.masks, mask))


def _scaled(mask: Bias | Mask, scale: float) -> Bias | Mask:
    if isinstance(mask, Bias):
        return mask._replace(factor=mask.factor * scale)
    return mask._replace(fill=mask.fill * scale)
