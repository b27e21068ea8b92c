"""Layers that change the height and width of images."""

from offchip.formats.coreml.legacy.network.parameters import borders, chosen, pair
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import (
    cut,
    filled,
    on_images,
    positions,
    product,
    reshaped,
    size,
    sizes,
    with_rank,
)
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

_SAMPLING_MODES = {
    "ALIGN_ENDPOINTS_MODE": "ALIGN_CORNERS",
    "ROI_ALIGN_MODE": "OFFSET_CORNERS",
    "STRICT_ALIGN_ENDPOINTS_MODE": "STRICT_ALIGN_CORNERS",
    "UPSAMPLE_MODE": "DEFAULT",
}
_UPSAMPLING_GRIDS = {
    "ALIGN_CORNERS_FALSE": {"align_corners": False, "half_pixel_centers": True},
    "ALIGN_CORNERS_TRUE": {"align_corners": True, "half_pixel_centers": False},
    "DEFAULT": {"align_corners": False, "half_pixel_centers": False},
}
_UPSAMPLINGS = {"NN": "upsample_nearest_neighbor", "BILINEAR": "upsample_bilinear"}
_BOX_MODES = {
    name: name
    for form in ("CORNERS", "CENTER_SIZE")
    for name in (f"{form}_HEIGHT_FIRST", f"{form}_WIDTH_FIRST")
}
_REORGANIZATIONS = {
    "DEPTH_TO_SPACE": ("depth_to_space", "block_size"),
    "PIXEL_SHUFFLE": ("pixel_shuffle", "upscale_factor"),
    "SPACE_TO_DEPTH": ("space_to_depth", "block_size"),
}
_PAD_MODES = {"constant": "constant", "reflection": "reflect", "replication": "replicate"}


@layer("padding", from_end=True)
def padding(mb: MilBuilder, p: Message, x: Var) -> Var:
    if (mode := p.WhichOneof("PaddingType")) is None:
        raise ValueError("it names no type of padding")
    pad = borders(p.paddingAmounts)
    return mb.pad(x=x, pad=pad, mode=_PAD_MODES[mode], constant_val=p.constant.value)


@layer("crop", from_end=True)
def crop(mb: MilBuilder, p: Message, x: Var, like: Var | None = None) -> Var:
    if like is None:
        top, bottom, left, right = borders(p.cropAmounts)
        return cut(cut(x, -2, top, -bottom or None), -1, left, -right or None)
    for axis, offset in enumerate(pair(p.offset, 0), -2):
        x = cut(x, axis, offset, size(like, axis) + offset)
    return x


@layer("upsample", from_end=True)
def upsample(mb: MilBuilder, p: Message, x: Var) -> Var:
    height, width = pair(p.fractionalScalingFactor or p.scalingFactor, 1)
    arguments: dict[str, object] = {"scale_factor_height": height, "scale_factor_width": width}
    if (kind := chosen(p, "mode", _UPSAMPLINGS)) == "upsample_bilinear":
        arguments |= chosen(p, "linearUpsampleMode", _UPSAMPLING_GRIDS)
    return on_images(x, lambda images: mb.op(kind, {"x": images} | arguments)[0])


@layer("resizeBilinear", from_end=True)
def resize_bilinear(mb: MilBuilder, p: Message, x: Var) -> Var:
    height, width = pair(p.targetSize, 1)
    mode = chosen(p.mode, "samplingMethod", _SAMPLING_MODES)
    if mode == "ALIGN_CORNERS" and min(height, width) > 1:
        mode = "STRICT_ALIGN_CORNERS"  # the same grid, for which the engines have a kernel
    arguments = {"target_size_height": height, "target_size_width": width, "sampling_mode": mode}
    return on_images(x, lambda images: mb.resize_bilinear(x=images, **arguments))


@layer("cropResize", from_end=True)
def crop_resize(mb: MilBuilder, p: Message, x: Var, regions: Var) -> Var:
    """A region is a box in every image, or an image's index and a box."""
    height, width = pair(p.targetSize, 1)
    images = reshaped(x, [product(sizes(x, stop=-3)), *sizes(x, -3)])
    regions = with_rank(regions, 5)
    arguments = {
        "x": images,
        "target_height": height,
        "target_width": width,
        "normalized_coordinates": p.normalizedCoordinates,
        "spatial_scale": p.spatialScale or 1.0,
        "box_coordinate_mode": chosen(p.boxIndicesMode, "boxMode", _BOX_MODES),
        "sampling_mode": chosen(p.mode, "samplingMethod", _SAMPLING_MODES),
    }
    if mb.opset < 17:
        return mb.crop_resize(**arguments, roi=regions)
    count, rows = size(regions, 0), reshaped(regions, [size(regions, 0), 1, size(regions, 2)])
    if rows.shape[2] != 5:
        zeros = filled(mb, [count, size(images, 0), 1], 0.0)
        numbers = mb.expand_dims(x=mb.cast(x=positions(images, 0), dtype="fp32"), axes=[1])
        rows = mb.concat(values=[zeros + numbers, zeros + rows], axis=2)
    indices = mb.cast(x=reshaped(cut(rows, 2, 0, 1), [-1]), dtype="int32")
    y = mb.crop_resize(**arguments, boxes=reshaped(cut(rows, 2, 1), [-1, 4]), box_indices=indices)
    return reshaped(y, [count, size(rows, 1), size(images, 1), height, width])


@layer("reorganizeData", from_end=True)
def reorganize_data(mb: MilBuilder, p: Message, x: Var) -> Var:
    kind, block = chosen(p, "mode", _REORGANIZATIONS)
    return on_images(x, lambda images: mb.op(kind, {"x": images, block: p.blockSize})[0])
