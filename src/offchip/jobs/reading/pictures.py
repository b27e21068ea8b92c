"""Pictures as a model's inputs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from offchip.errors import InputError
from offchip.inputs.pixels import in_eight_bits, is_dark, is_deep, white_of
from offchip.inputs.validating import checked_array
from offchip.jobs.listener import Note
from offchip.media.images import Picture
from offchip.spec import Array, Spec, show_shape, usual_shape

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class _Axes:
    """Where a tensor keeps a picture."""

    height: int
    width: int
    channel: int | None


def fit_picture(
    picture: Picture, spec: Spec, shape: tuple[int, ...] | None, note: Note
) -> Image | Array:
    """An image of an allowed size for an image input, or its pixels for a plain tensor."""
    from PIL.Image import Resampling

    if spec.pixels and not spec.image:
        as_image = replace(spec, image=spec.pixels, pixels=None)
        return checked_array(as_image, fit_picture(picture, as_image, shape, note))
    usual = shape or usual_shape(spec)
    axes = _Axes(2, 3, 1) if spec.image else _picture_axes(usual, spec)
    if axes is None:
        raise InputError(
            f"{picture.label} is an image, but input {spec.name!r} has shape"
            f" {show_shape(spec.shape)}, which does not hold one.",
            remedy="Give it a .npy file.",
        )
    colour = axes.channel is not None and usual[axes.channel] == 3
    takes_floats = spec.image == "F" if spec.image else spec.dtype.kind not in "iub"
    image, white = _seen(picture, spec, colour, takes_floats, note)
    size = (shape[axes.width], shape[axes.height]) if shape else _allowed_size(image, spec, axes)
    if size != image.size:
        note(
            f"resized {picture.label} from {image.width}x{image.height} to {size[0]}x{size[1]} "
            f"for input {spec.name!r}."
        )
        image = image.resize(size, Resampling.BILINEAR)
    if spec.image:
        return image

    pixels = np.asarray(image)
    if colour and pixels.ndim == 2:
        pixels = np.dstack([pixels] * 3)
    if colour and axes.channel is not None and axes.channel < axes.height:
        pixels = pixels.transpose(2, 0, 1)
    sizes = {axes.width: size[0], axes.height: size[1]}
    pixels = pixels.reshape([sizes.get(axis, other) for axis, other in enumerate(usual)])
    note(
        f"input {spec.name!r} is a plain tensor, so it gets {'RGB' if colour else 'grey'} values "
        f"from 0 to {1 if takes_floats else 255}. For any other scaling, give it a .npy file."
    )
    return pixels.astype(np.float32) / white if takes_floats else pixels


def _picture_axes(usual: tuple[int, ...], spec: Spec) -> _Axes | None:
    rank = len(usual)
    layouts = [_Axes(rank - 2, rank - 1, rank - 3), _Axes(rank - 3, rank - 2, rank - 1)]
    for axes in layouts if rank > 2 else [_Axes(0, 1, None)] if rank == 2 else []:
        channels = 1 if axes.channel is None else usual[axes.channel]
        declared = spec.shape or usual
        has_area = declared[axes.height] != 1 and declared[axes.width] != 1
        if channels in (1, 3) and has_area and math.prod(usual[:-3]) == 1:
            return axes
    return None


def _seen(
    picture: Picture, spec: Spec, colour: bool, takes_floats: bool, note: Note
) -> tuple[Image, int]:
    """The picture as a viewer shows it, and its value for white. An image input's is 255."""
    from PIL.Image import fromarray

    image, mode = picture.image, "RGB" if colour else "F" if takes_floats else "L"
    if not is_deep(image):
        opaque = _over_white(picture, note) if image.has_transparency_data else image
        return (opaque if opaque.mode == "L" else opaque.convert("RGB")).convert(mode), 255
    values = np.asarray(image, np.float32)
    if image.mode == spec.image == "F":  # such as a map of depths, which has no white
        span = f"from {values.min():g} to {values.max():g}"
        note(f"input {spec.name!r} gets the values of {picture.label} as they are, {span}.")
        return image, 255

    white = white_of(image, picture.label)
    change = f"read {picture.label} with 0 as black and {white:,} as white"
    if is_dark(values.max(), white):
        change += f". It is nearly black: its brightest value is {values.max():g}"
    note(f"{change}.")
    if not takes_floats:
        return in_eight_bits(image, white).convert(mode), 255
    return (fromarray(values / (white / 255)), 255) if spec.image else (fromarray(values), white)


def _over_white(picture: Picture, note: Note) -> Image:
    from PIL import Image

    image = picture.image.convert("RGBA")
    if np.asarray(image.getchannel("A")).min() == 255:
        return image
    note(f"{picture.label} is partly transparent, so it is laid over white.")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)


def _allowed_size(image: Image, spec: Spec, axes: _Axes) -> tuple[int, int]:
    """The allowed width and height that are nearest to the image's own."""
    width, height = image.size
    if spec.enumerated:
        return min(
            ((shape[axes.width], shape[axes.height]) for shape in spec.enumerated),
            key=lambda size: math.hypot(math.log(size[0] / width), math.log(size[1] / height)),
        )
    (min_width, max_width), (min_height, max_height) = (
        _size_limits(spec, axis) for axis in (axes.width, axes.height)
    )
    enlarged = max(1, min_width / width, min_height / height)
    scale = min(enlarged, max_width / width, max_height / height)  # keeps the aspect if it can
    return max(round(width * scale), min_width), max(round(height * scale), min_height)


def _size_limits(spec: Spec, axis: int) -> tuple[int, float]:
    fixed = spec.shape[axis] if spec.shape else None
    low, high = spec.ranges[axis] if spec.ranges else (fixed or 1, fixed)
    return max(low, 1), high or math.inf
