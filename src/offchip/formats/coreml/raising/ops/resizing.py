"""Resize: MIL's own ops where they mean the same, and else gathers of the pixels to be mixed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offchip.formats.coreml.ops.operands import along, axis_of, is_float
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.evaluating import computed
from offchip.formats.coreml.raising.interpolation import continued, shares
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    Size,
    counting,
    dim_of,
    moved,
    plain,
    real,
    size_of,
    sizes_in,
)
from offchip.graph.builder import Builder
from offchip.graph.nodes import attributes
from offchip.graph.value import Value
from offchip.spec import Array

_SAMPLING_MODES = {
    "align_corners": "STRICT_ALIGN_CORNERS",
    "asymmetric": "DEFAULT",
    "half_pixel": "UNALIGN_CORNERS",
}
_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_MOST_IN_A_MATRIX = 2**23
_MOST_GATHERS = 4


@dataclass(frozen=True)
class _Change:
    """What happens to one axis. `scale` is None if the new size was given instead."""

    axis: int
    old: Size
    new: Size
    scale: float | None = None
    region: tuple[float, float] = (0, 1)

    @property
    def factor(self) -> int | None:
        """The scale, if it is known to be whole."""
        scale = self.scale
        if scale is None and isinstance(self.old, int) and isinstance(self.new, int):
            scale = self.new / self.old
        return int(scale) if scale is not None and scale % 1 == 0 else None

    @property
    def is_even(self) -> bool:
        """Whether the new pixels cover just the old ones, and there are several."""
        if not (isinstance(self.old, int) and isinstance(self.new, int)):
            return self.scale is None and isinstance(self.new, int) and self.new > 1
        return self.new > 1 and (self.scale is None or self.scale * self.old == self.new)


@raising("Resize")
def resize(
    g: Builder,
    mil: Mil,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    placing = coordinate_transformation_mode
    changes = _changes(g, x, scales, sizes, [axis_of(x, a) for a in axes or range(x.rank)])
    if keep_aspect_ratio_policy != "stretch" and sizes is not None:
        changes = _in_proportion(changes, keep_aspect_ratio_policy)
    if placing == "tf_crop_and_resize":
        if roi is None or roi.known is None:
            raise NotImplementedError("this op with a region known only at run time")
        regions = roi.known.reshape(2, -1).T.tolist()
        changes = [replace(c, region=tuple(r)) for c, r in zip(changes, regions, strict=True)]
    changes = [each for each in changes if each.factor != 1 or each.region != (0, 1)]
    if (
        changes
        and not antialias
        and (y := _as_one_op(g, mil, x, changes, mode, placing, nearest_mode))
    ):
        return y

    y = x if mode == "nearest" else real(g, x)
    is_outside = g.constant(False)
    for change in changes:
        if (matrix := _matrix(change, attributes(mil.node))) is not None:
            y = _by_matrix(g, y, change.axis, matrix)
            is_outside = g.Or(is_outside, along(g, g.constant(~matrix.any(1)), change.axis, x.rank))
        elif antialias or exclude_outside or placing == "tf_crop_and_resize":
            raise NotImplementedError("this form of it on a flexible or very long axis")
        else:
            places = _places(g, change, placing)
            y = _interpolated(g, y, change.axis, places, mode, nearest_mode, cubic_coeff_a)
    return g.Where(is_outside, extrapolation_value, y) if placing == "tf_crop_and_resize" else y


def _changes(
    g: Builder, x: Value, scales: Value | None, sizes: Value | None, axes: list[int]
) -> list[_Change]:
    changes = []
    if sizes is not None:
        for axis, size in zip(axes, sizes_in(g, sizes), strict=True):
            is_same = dim_of(size) == x.dims[axis]
            changes.append(_Change(axis, size_of(g, x, axis), size, 1.0 if is_same else None))
        return changes
    if scales is None or scales.known is None:
        raise NotImplementedError("this op with scales known only at run time")
    for axis, scale in zip(axes, scales.known.tolist(), strict=True):
        old = size_of(g, x, axis)
        if scale % 1 == 0:
            new = old * int(scale)
        else:
            new = plain(g.cast(g.Floor(real(g, old) * scale), np.int64))
        changes.append(_Change(axis, old, new, scale))
    return changes


def _in_proportion(changes: list[_Change], policy: str) -> list[_Change]:
    pairs = [(c.old, c.new) for c in changes if isinstance(c.old, int) and isinstance(c.new, int)]
    if len(pairs) < len(changes):
        raise NotImplementedError(f"the policy {policy!r} on flexible axes")
    scale = (min if policy == "not_larger" else max)(new / old for old, new in pairs)
    sizes = [int(scale * old + 0.5) for old, _ in pairs]
    return [replace(c, new=size, scale=scale) for c, size in zip(changes, sizes, strict=True)]


def _as_one_op(
    g: Builder, mil: Mil, x: Value, changes: list[_Change], mode: str, placing: str, rounding: str
) -> Value | None:
    """MIL resizes the last two axes of an image. A signal becomes an image of one row."""
    by_axis = {change.axis - x.rank: change for change in changes}
    if not is_float(x) or x.rank not in (3, 4) or min(by_axis) < 2 - x.rank:
        return None
    image = x if x.rank == 4 else g.Unsqueeze(x, [2])
    height, width = (by_axis[axis].factor if axis in by_axis else 1 for axis in (-2, -1))
    factors = {"scale_factor_height": height, "scale_factor_width": width}
    placing = "half_pixel" if placing in _CENTRED else placing
    repeats = (placing, rounding[:5]) in (("asymmetric", "floor"), ("half_pixel", "round"))
    sizes = [by_axis[axis].new if axis in by_axis else image.dims[axis] for axis in (-2, -1)]
    if mode == "nearest" and repeats and height and width:
        y = mil.upsample_nearest_neighbor(x=image, **factors)
    elif mode != "linear" or placing not in _SAMPLING_MODES:
        return None
    elif height and width and placing != "asymmetric":
        y = mil.upsample_bilinear(x=image, align_corners=placing == "align_corners", **factors)
    elif all(c.is_even for c in changes) and all(isinstance(size, int) for size in sizes):
        targets = {"target_size_height": sizes[0], "target_size_width": sizes[1]}
        y = mil.resize_bilinear(x=image, sampling_mode=_SAMPLING_MODES[placing], **targets)
    else:
        return None
    return y if x.rank == 4 else g.Squeeze(y, [2])


def _matrix(change: _Change, settings: dict[str, Any]) -> Array | None:
    """How much of each old pixel each new one has. ONNX Runtime tells, by resizing an identity."""
    old, new = change.old, change.new
    if not (isinstance(old, int) and isinstance(new, int)):
        return None
    if old * max(old, new) > _MOST_IN_A_MATRIX:
        return None
    others = ("axes", "extrapolation_value", "keep_aspect_ratio_policy")
    settings = {name: value for name, value in settings.items() if name not in others}
    start, stop = change.region
    given: list[Any] = [np.eye(old, dtype=np.float32), np.array([0, start, 1, stop], np.float32)]
    given += [None, [old, new]] if change.scale is None else [[1.0, change.scale]]
    found = computed("Resize", given, settings)
    return found[0].T if found and found[0].shape == (old, new) else None


def _by_matrix(g: Builder, x: Value, axis: int, matrix: Array) -> Value:
    most = np.count_nonzero(matrix, axis=1).max()
    if most > _MOST_GATHERS:
        return moved(g, g.MatMul(moved(g, x, axis, -1), matrix.T), -1, axis)
    places = np.argsort(matrix == 0, axis=1, kind="stable")[:, : max(most, 1)]
    weights = np.take_along_axis(matrix, places, axis=1)
    if most == 1 and np.isin(weights, (0, 1)).all():
        return g.Gather(x, places[:, 0], axis=axis)
    pairs = zip(places.T, weights.T, strict=True)
    return _mixed(g, x, axis, [(g.constant(p), g.constant(share)) for p, share in pairs])


def _mixed(g: Builder, x: Value, axis: int, parts: Sequence[tuple[Value, Value]]) -> Value:
    """Each part has the places of old pixels, and their shares."""
    terms = (g.Gather(x, at, axis=axis) * along(g, share, axis, x.rank) for at, share in parts)
    return g.Sum(*terms)


def _places(g: Builder, change: _Change, placing: str) -> Value:
    """Where each new pixel lies among the old ones. It rounds as ONNX Runtime does, for ties."""
    i, old, new = (real(g, n) for n in (counting(g, change.new), change.old, change.new))
    scale = new / old if change.scale is None else change.scale
    centred = (i + 0.5) / scale - 0.5
    match placing:
        case "align_corners":
            return i * (old - 1) / g.Max(new - 1, 1)
        case "asymmetric":
            return i / scale
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + old / 2 * (1 - new / (old * scale))
        case "pytorch_half_pixel":
            return centred * g.Min(new - 1, 1)
    raise NotImplementedError(f"the coordinate_transformation_mode {placing!r}")


def _nearest(g: Builder, places: Value, rounding: str) -> Value:
    match rounding:
        case "ceil":
            return g.Ceil(places)
        case "floor":
            return g.Floor(places)
        case "round_prefer_ceil":
            return g.Floor(places + 0.5)
        case "round_prefer_floor":
            return g.Ceil(places - 0.5)
    raise ValueError(f"there is no nearest_mode {rounding!r}")


def _interpolated(
    g: Builder, x: Value, axis: int, places: Value, mode: str, rounding: str, a: float
) -> Value:
    def within(whole: Value, step: int = 0) -> Value:
        return continued(g, g.cast(whole, np.int64) + step, g.size(x, axis), "border")

    if mode == "nearest":
        return g.Gather(x, within(_nearest(g, places, rounding)), axis=axis)
    left = g.Floor(places)
    found = shares(g, places - left, mode, a)
    return _mixed(g, x, axis, [(within(left, step), share) for step, share in found.items()])
