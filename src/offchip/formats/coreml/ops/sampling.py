"""Ops that read an image at points that a tensor gives.

ONNX's GridSample has no padding value, ties its kind of reflection to `align_corners`, and would
need a copy of the image for each box. So the pixels are gathered.
"""

import numpy as np

from offchip.formats.coreml.ops.registry import lowering
from offchip.formats.coreml.ops.resizing import grid
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_BOX_MODES = (
    "CORNERS_HEIGHT_FIRST",
    "CORNERS_WIDTH_FIRST",
    "CENTER_SIZE_HEIGHT_FIRST",
    "CENTER_SIZE_WIDTH_FIRST",
)


@lowering("resample")
def resample(
    g: Builder,
    x: Value,
    coordinates: Value,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
    coordinates_format: Value | None = None,
    coordinates_type: Value | None = None,
) -> Value:
    """Only Apple's compiler writes the last two arguments, and only to spell out its defaults."""
    if coordinates.rank != 4 or (isinstance(pair := coordinates.dims[3], int) and pair != 2):
        raise ValueError(f"'coordinates' must be [batch, h, w, 2], not {list(coordinates.dims)}")
    points = g.cast(coordinates, np.float32)
    columns, rows = (
        _in_pixels(g.Gather(points, i, axis=3), _extent(x, axis), coordinates_mode, align_corners)
        for i, axis in enumerate((3, 2))
    )
    images = _indices_along(x, 0)
    return _sample(g, x, images, rows, columns, sampling_mode, padding_mode, padding_value)


@lowering("affine")
def affine(
    g: Builder,
    x: Value,
    transform_matrix: Value,
    output_height: int,
    output_width: int,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Value:
    if coordinates_mode.lower() != "normalized_minus_one_to_one":
        raise NotImplementedError(f"the coordinates_mode {coordinates_mode!r}")

    def across(size: int) -> Value:
        steps = max(size - 1, 1) if align_corners else size
        return (2 * g.cast(g.Range(0, size, 1), np.float32) - (size - 1)) / steps

    u, v = g.reshape(across(output_width), [-1, 1]), g.reshape(across(output_height), [-1, 1, 1])
    matrix = g.reshape(transform_matrix, [g.size(transform_matrix, 0), 1, 1, 2, 3])
    by_u, by_v, shift = (g.Gather(matrix, column, axis=4) for column in range(3))
    points = by_u * u + by_v * v + shift
    return resample(
        g, x, points, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners
    )


@lowering("crop_resize")
def crop_resize(
    g: Builder,
    x: Value,
    roi: Value,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: str = "CORNERS_HEIGHT_FIRST",
    sampling_mode: str = "DEFAULT",
    pad_value: float = 0.0,
) -> Value:
    """A region is a box in every image, or an image's index and a box."""
    if roi.rank != 5 or roi.dims[2] not in (4, 5):
        raise ValueError(f"'roi' must be [n, 1, 4 or 5, 1, 1], not {list(roi.dims)}")
    count, regions = g.size(roi, 0), g.Flatten(roi)
    if roi.dims[2] == 5:
        per_box, indices = g.vector(1), g.Gather(regions, 0, axis=1)
        boxes = g.Slice(regions, [1], [5], [1])
    else:
        per_box, indices = g.size(x, 0), g.Tile(_indices_along(x, 0), count)
        boxes = g.reshape(g.Tile(regions, g.vector(1, per_box)), [count * per_box, 4])
    y = crop_resize_17(
        g,
        x,
        boxes,
        indices,
        target_height,
        target_width,
        normalized_coordinates,
        spatial_scale,
        box_coordinate_mode,
        sampling_mode,
        pad_value,
    )
    return g.reshape(y, [count, per_box, g.size(x, 1), target_height, target_width])


@lowering("crop_resize", since=17)
def crop_resize_17(
    g: Builder,
    x: Value,
    boxes: Value,
    box_indices: Value | None = None,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: str = "CORNERS_HEIGHT_FIRST",
    sampling_mode: str = "DEFAULT",
    pad_value: float = 0.0,
) -> Value:
    """A box runs from the centre of its first pixel to that of its last, and may run backwards."""
    if box_coordinate_mode not in _BOX_MODES:
        raise ValueError(f"there is no box_coordinate_mode {box_coordinate_mode!r}")
    boxes = g.cast(boxes, np.float32) * spatial_scale

    def along(axis: int, target: int) -> tuple[Value, Value]:
        """The points on one axis, a row for each box, and whether each is in the image."""
        column = axis - 2 if box_coordinate_mode.endswith("HEIGHT_FIRST") else 3 - axis
        start, end = (g.Gather(boxes, [c], axis=1) for c in (column, column + 2))
        if box_coordinate_mode.startswith("CENTER_SIZE"):
            start, end = start - end / 2, start + end / 2
        last = _extent(x, axis) - 1
        if normalized_coordinates:
            start, end = start * last, end * last
        offsets = grid(g, g.Abs(end - start) + 1, g.vector(target), sampling_mode)
        points = start + g.Sign(end - start) * offsets
        points = g.Min(g.Max(points, g.Min(start, end)), g.Max(start, end))  # against rounding
        inside = g.And(g.GreaterOrEqual(points, 0), g.LessOrEqual(points, last))
        others = [4 - axis]
        return g.Unsqueeze(points, others), g.Unsqueeze(inside, others)

    (rows, row_inside), (columns, column_inside) = along(2, target_height), along(3, target_width)
    images = _indices_along(boxes, 0) if box_indices is None else box_indices
    y = _sample(g, x, images, rows, columns, "bilinear", "border")
    return g.Where(g.Unsqueeze(g.And(row_inside, column_inside), [1]), y, pad_value)


def _sample(
    g: Builder,
    x: Value,
    images: Value,
    rows: Value,
    columns: Value,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float = 0.0,
) -> Value:
    """[n, channels, h, w] from n images' indices, and points that broadcast to [n, h, w]."""
    if x.rank != 4:
        raise ValueError(f"its input must be [batch, channels, h, w], not {list(x.dims)}")
    padding_mode = padding_mode.lower()
    row_taps = _taps(g, rows, _extent(x, 2), sampling_mode.lower(), padding_mode)
    column_taps = _taps(g, columns, _extent(x, 3), sampling_mode.lower(), padding_mode)
    if padding_mode == "constant":
        x = g.Pad(x, [0, 0, 1, 1] * 2, padding_value)
    pixels = g.Flatten(g.Transpose(x, perm=[0, 2, 3, 1]), axis=3)
    top = g.Unsqueeze(g.cast(images, np.int64), [1, 2]) * g.size(x, 2)
    first, *others = (
        g.Gather(pixels, (top + row) * g.size(x, 3) + column) * g.Unsqueeze(a * b, [3])
        for row, a in row_taps
        for column, b in column_taps
    )
    return g.Transpose(sum(others, first), perm=[0, 3, 1, 2])


def _taps(
    g: Builder, points: Value, size: Value, sampling_mode: str, padding_mode: str
) -> list[tuple[Value, Value]]:
    """The pixels that make up each point along one axis, with their weights."""
    points = _folded(g, points, size, padding_mode)
    if sampling_mode == "nearest":
        taps = [(g.Round(points), points * 0 + 1)]
    elif sampling_mode == "bilinear":
        below = g.Floor(points)
        taps = [(below, 1 - (points - below)), (below + 1, points - below)]
    else:
        raise ValueError(f"there is no sampling_mode {sampling_mode!r}")

    def index(pixel: Value) -> Value:
        # For "constant", the image has gained a border of the padding value.
        pixel = g.Min(pixel, size) + 1 if padding_mode == "constant" else g.Min(pixel, size - 1)
        return g.cast(g.Where(g.IsNaN(pixel), 0, pixel), np.int64)  # the weight carries a NaN on

    return [(index(pixel), weight) for pixel, weight in taps]


def _folded(g: Builder, points: Value, size: Value, padding_mode: str) -> Value:
    """Points in the image, or just outside for "constant", that have the same values."""

    def mirrored(distance: Value, period: Value) -> Value:
        phase = g.Mod(g.Abs(distance), period, fmod=1)
        return g.Min(phase, period - phase)

    if padding_mode == "constant":
        return g.Max(g.Min(points, size), -1)
    if padding_mode == "reflection":
        points = mirrored(points, g.Max(2 * size - 2, 1))
    elif padding_mode == "symmetric":
        points = mirrored(points + 0.5, 2 * size) - 0.5
    elif padding_mode != "border":
        raise ValueError(f"there is no padding_mode {padding_mode!r}")
    return g.Max(g.Min(points, size - 1), 0)


def _in_pixels(points: Value, size: Value, coordinates_mode: str, align_corners: bool) -> Value:
    if coordinates_mode.lower() == "unnormalized":
        return points
    if coordinates_mode.lower() == "normalized_minus_one_to_one":
        points = (points + 1) / 2
    elif coordinates_mode.lower() != "normalized_zero_to_one":
        raise ValueError(f"there is no coordinates_mode {coordinates_mode!r}")
    return points * (size - 1) if align_corners else points * size - 0.5


def _extent(x: Value, axis: int) -> Value:
    g = Builder.of(x)
    return g.cast(g.size(x, axis), np.float32)


def _indices_along(x: Value, axis: int) -> Value:
    g = Builder.of(x)
    return g.Range(0, g.reshape(g.size(x, axis), []), 1)
