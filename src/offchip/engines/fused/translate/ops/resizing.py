"""Resizing, by repeating each element or by linear interpolation."""

from collections.abc import Callable

from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import (
    FLOAT,
    INT64,
    Axis,
    Expr,
    Tensor,
    number,
    position,
)
from offchip.engines.fused.translate.node import Node
from offchip.engines.fused.translate.ops.indexing import taken
from offchip.engines.fused.translate.ops.registry import translates
from offchip.graph.sizes import Size, at_most, maximum

_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")}


def _float(size: Size) -> Expr:
    return number(size, FLOAT)


def _centres(i: Expr, old: Size, new: Size) -> Expr:
    return (i + 0.5) / (_float(new) / _float(old)) - 0.5


# Where in the old axis each position of the new one lies.
_POSITIONS: dict[str, Callable[[Expr, Size, Size], Expr]] = {
    "align_corners": lambda i, old, new: i * _float(old - 1) / _float(maximum(new - 1, 1)),
    "asymmetric": lambda i, old, new: i / (_float(new) / _float(old)),
    "half_pixel": _centres,
    "pytorch_half_pixel": lambda i, old, new: _centres(i, old, new) * _float(at_most(2, new)),
}


@translates("Resize")
def resize(s: Schedule, node: Node) -> Tensor:
    x, mode = s.reusable(node[0]), node.get("mode", "nearest")
    rule = node.get("coordinate_transformation_mode", "half_pixel")
    if node.get("axes") or node.get("antialias") or node.get("keep_aspect_ratio_policy"):
        raise Unfit("this kind of resizing")
    if mode == "linear" and rule in _POSITIONS and node.has(3) and x.dtype == FLOAT:
        for axis, size in reversed(list(enumerate(node.sizes(3)))):
            if size != x.shape[axis]:
                x = s.materialise(_interpolated(s, x, axis, size, rule), x.order)
        return x
    scales = node.weight(2) if node.has(2) else None
    rounding = node.get("nearest_mode", "round_prefer_floor")
    repeats = mode == "nearest" and (rule, rounding) in _REPEATING
    if not (repeats and scales and scales.size) or (scales.numpy() % 1).any():
        raise Unfit("this kind of resizing")
    axes, shape = [], []
    for axis, (size, times) in enumerate(zip(x.shape, map(int, scales.numpy()), strict=True)):
        axes += [Axis(size, axis), Axis(times, None)]
        shape.append(size * times)
    return s.reshape(x.reindexed(axes), tuple(shape))


def _interpolated(s: Schedule, x: Tensor, axis: int, new: Size, rule: str) -> Tensor:
    s.require(at_most(0, new), "a size is {}", new)
    old = x.shape[axis]
    place = _POSITIONS[rule](position((1,)).cast(FLOAT), old, new)
    place = place.apply(Op.MAX, 0).apply(Op.MIN, _float(old - 1))

    def neighbours(rounding: Op) -> Tensor:
        indices = s.materialise(Tensor((new,), place.apply(rounding).cast(INT64)))
        return taken(s, x, indices, axis)

    below, above = neighbours(Op.FLOOR), neighbours(Op.CEIL)
    share = Tensor((new,), place - place.apply(Op.FLOOR))
    share = s.reshape(share, (new, *[1] * (x.rank - 1 - axis)))
    return s.map(lambda a, b, t: a * (_float(1) - t) + b * t, below, above, share)
