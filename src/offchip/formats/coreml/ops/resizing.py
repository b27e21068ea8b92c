"""Ops that change an image's size."""

from collections.abc import Sequence

import numpy as np

from offchip.formats.coreml.ops.registry import Call, Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

# Each of MIL's sampling modes, and ONNX's name for it where it has one.
_SAMPLING_MODES = {
    "DEFAULT": "asymmetric",
    "STRICT_ALIGN_CORNERS": "align_corners",
    "UNALIGN_CORNERS": "half_pixel",
    "ALIGN_CORNERS": None,
    "OFFSET_CORNERS": None,
}


@lowering("crop")
def crop(g: Builder, x: Value, crop_height: Ints, crop_width: Ints) -> Value:
    if len(crop_height) != 2 or len(crop_width) != 2 or min(*crop_height, *crop_width) < 0:
        raise ValueError("each crop must be two numbers, neither negative")
    (top, bottom), (left, right) = crop_height, crop_width
    return g.Slice(x, [top, left], [-bottom or 2**62, -right or 2**62], [-2, -1])


@lowering("upsample_nearest_neighbor")
def upsample_nearest_neighbor(
    g: Builder, call: Call, x: Value, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Value:
    """Pixel i comes from floor(i * old size / new size)."""
    factors = scale_factor_height, scale_factor_width
    if all(factor >= 1 and factor % 1 == 0 for factor in factors):
        return g.Resize(
            x,
            None,
            [1.0] * (x.rank - 2) + [*factors],
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
    for axis, new in enumerate(_scaled(g, call, x, factors), x.rank - 2):
        x = g.Gather(x, _count_to(g, new) * g.size(x, axis) / new, axis=axis)
    return x


@lowering("upsample_bilinear")
def upsample_bilinear(
    g: Builder,
    call: Call,
    x: Value,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool | None = None,
) -> Value:
    if align_corners and half_pixel_centers:
        raise ValueError("'align_corners' and 'half_pixel_centers' cannot both be true")
    unaligned = "DEFAULT" if half_pixel_centers is False else "UNALIGN_CORNERS"
    sizes = _scaled(g, call, x, (scale_factor_height, scale_factor_width))
    return _linear(g, x, sizes, "STRICT_ALIGN_CORNERS" if align_corners else unaligned)


@lowering("resize_nearest_neighbor")
def resize_nearest_neighbor(
    g: Builder, x: Value, target_size_height: int, target_size_width: int
) -> Value:
    return _nearest(g, x, [g.vector(target_size_height), g.vector(target_size_width)], "DEFAULT")


@lowering("resize_bilinear")
def resize_bilinear(
    g: Builder,
    x: Value,
    target_size_height: int = 1,
    target_size_width: int = 1,
    sampling_mode: str = "DEFAULT",
) -> Value:
    return _linear(g, x, [g.vector(target_size_height), g.vector(target_size_width)], sampling_mode)


@lowering("resize", since=17)
def resize(
    g: Builder,
    x: Value,
    shape: Value,
    resized_dims: int,
    interpolation_mode: str = "LINEAR",
    sampling_mode: str = "DEFAULT",
) -> Value:
    """The last axes take the last sizes of `shape`, where a zero keeps the input's."""
    interpolate = {"LINEAR": _linear, "NEAREST_NEIGHBOR": _nearest}.get(interpolation_mode)
    if interpolate is None:
        raise ValueError(f"there is no interpolation_mode {interpolation_mode!r}")
    if resized_dims > min(x.rank, shape.size or x.rank):
        raise ValueError(f"its input and 'shape' must each have {resized_dims} axes to resize")
    given = {axis: g.Gather(g.vector(shape), [axis]) for axis in range(-resized_dims, 0)}
    sizes = [
        size if size.known else g.Where(g.Equal(size, 0), g.size(x, axis), size)
        for axis, size in given.items()
    ]
    return interpolate(g, x, sizes, sampling_mode)


def grid(g: Builder, old: Value, new: Value, sampling_mode: str) -> Value:
    """Where each of `new` samples lies among `old` pixels. `old` may be fractional."""
    _check_mode(sampling_mode)
    i = g.cast(_count_to(g, new), np.float32)
    old, new = g.cast(old, np.float32), g.cast(new, np.float32)
    if sampling_mode == "DEFAULT":
        points = i * old / new
    elif sampling_mode == "UNALIGN_CORNERS":
        points = (i + 0.5) * old / new - 0.5
    elif sampling_mode == "OFFSET_CORNERS":
        points = (i + 0.5) * g.Max(old - 1, 1) / new
    else:
        points = i * (old - 1) / g.Max(new - 1, 1)
        if sampling_mode == "ALIGN_CORNERS":
            points = g.Where(g.Equal(new, 1), (old - 1) / 2, points)
    return g.Min(g.Max(points, 0), old - 1)


def _linear(g: Builder, x: Value, sizes: Sequence[Value], sampling_mode: str) -> Value:
    _check_mode(sampling_mode)
    if x.rank == 4 and len(sizes) == 2 and (mode := _SAMPLING_MODES[sampling_mode]):
        shape = g.vector(g.Shape(x, end=2), *sizes)
        return g.Resize(x, None, None, shape, mode="linear", coordinate_transformation_mode=mode)
    for axis, new in enumerate(sizes, x.rank - len(sizes)):
        points = grid(g, g.size(x, axis), new, sampling_mode)
        below, above = (
            g.Gather(x, g.cast(whole, np.int64), axis=axis)
            for whole in (g.Floor(points), g.Ceil(points))
        )
        share = g.reshape(points - g.Floor(points), [new, *[1] * (x.rank - 1 - axis)])
        x = g.cast(below, np.float32) * (1 - share) + g.cast(above, np.float32) * share
    return x


def _nearest(g: Builder, x: Value, sizes: Sequence[Value], sampling_mode: str) -> Value:
    """By default, the pixel under each new one's centre: Apple converts TensorFlow's rule to it."""
    for axis, new in enumerate(sizes, x.rank - len(sizes)):
        old = g.size(x, axis)
        if sampling_mode in ("DEFAULT", "UNALIGN_CORNERS"):  # in integers, so that ties are exact
            indices = (2 * _count_to(g, new) + 1) * old / (2 * new)
        else:
            indices = g.cast(grid(g, old, new, sampling_mode) + 0.5, np.int64)
        x = g.Gather(x, indices, axis=axis)
    return x


def _scaled(g: Builder, call: Call, x: Value, factors: Sequence[float]) -> list[Value]:
    """floor(size * factor) of the last two axes. Where that is a near thing, the file decides."""
    if x.rank < 2 or not all(0 < factor < np.inf for factor in factors):
        raise ValueError(f"it cannot scale {list(x.dims)} by {list(factors)}")
    sizes = []
    for axis, factor in enumerate(factors, -2):
        old, declared = x.dims[axis], (call.declared().shape or (None, None))[axis]
        if isinstance(old, int) and declared is not None and abs(old * factor - declared) < 1:
            sizes.append(g.vector(declared))
        elif factor % 1 == 0 and factor < 2**31:  # in integers, a flexible size can be followed
            sizes.append(g.size(x, axis) * int(factor))
        else:
            sizes.append(g.cast(g.cast(g.size(x, axis), np.float32) * factor, np.int64))
    return sizes


def _count_to(g: Builder, size: Value) -> Value:
    return g.Range(0, g.reshape(size, []), 1)


def _check_mode(sampling_mode: str) -> None:
    if sampling_mode not in _SAMPLING_MODES:
        raise ValueError(f"there is no sampling_mode {sampling_mode!r}")
