"""Pictures as a model's inputs, and a model's outputs as pictures."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

import numpy as np

from offchip.errors import InputError
from offchip.media import Note
from offchip.spec import Array, Spec, show_shape, usual_shape

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows many more, some of which start other programs or match almost any bytes.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
# The span of values that is drawn from black to white: the first of these that holds them all.
_USUAL_SPANS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


@dataclass(frozen=True)
class Picture:
    image: Image
    label: str


@dataclass(frozen=True)
class _Axes:
    """Where a tensor keeps a picture."""

    height: int
    width: int
    channel: int | None


def read_picture(file: IO[bytes], label: str) -> Picture | None:
    """The picture in a file, upright, or None if the file is not a picture."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(file, formats=_FORMATS)
        return Picture(ImageOps.exif_transpose(image), label)
    except UnidentifiedImageError:
        return None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise InputError(f"cannot read the image {label}: {str(error).rstrip('.')}.") from error


def fit_picture(
    picture: Picture, spec: Spec, shape: tuple[int, ...] | None, note: Note
) -> Image | Array:
    """An image of an allowed size for an image input, or its pixels for a plain tensor."""
    from PIL.Image import Resampling

    usual = shape or usual_shape(spec)
    axes = _Axes(2, 3, 1) if spec.image else _picture_axes(usual, spec)
    if axes is None:
        raise InputError(
            f"{picture.label} is an image, but input {spec.name!r} has shape"
            f" {show_shape(spec.shape)}, which does not hold one.",
            remedy="Give it a .npy file.",
        )
    colour = axes.channel is not None and usual[axes.channel] == 3
    exact = spec.image == "F" or (not spec.image and spec.dtype.kind not in "iub")
    image = _in_mode(picture, "RGB" if colour else "F" if exact else "L", note)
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
    if colour and axes.channel is not None and axes.channel < axes.height:
        pixels = pixels.transpose(2, 0, 1)
    sizes = {axes.width: size[0], axes.height: size[1]}
    pixels = pixels.reshape([sizes.get(axis, other) for axis, other in enumerate(usual)])
    note(
        f"input {spec.name!r} is a plain tensor, so it gets {'RGB' if colour else 'grey'} values "
        f"from 0 to {1 if exact else 255}. For any other scaling, give it a .npy file."
    )
    return pixels.astype(np.float32) / 255 if exact else pixels


def holds_picture(shape: tuple[int, ...]) -> bool:
    sizes = [size for size in shape if size != 1]
    return 0 not in sizes and (len(sizes) == 2 or (len(sizes) == 3 and 3 in sizes[::2]))


def as_pixels(tensor: Array) -> Array:
    """A tensor that holds a picture, as [height, width] or [height, width, 3]."""
    pixels = tensor.squeeze()
    return pixels.transpose(1, 2, 0) if pixels.ndim == 3 and pixels.shape[2] != 3 else pixels


def write_png(file: IO[bytes], pixels: Array, span: tuple[float, float]) -> None:
    """Draw the values in `span` from black to white."""
    from PIL import Image

    low, high = span
    levels = np.nan_to_num((pixels.astype(np.float64) - low) * 255 / ((high - low) or 1))
    Image.fromarray(levels.clip(0, 255).round().astype(np.uint8)).save(file, "PNG")


def likely_span(pixels: Array) -> tuple[float, float]:
    finite = pixels[np.isfinite(pixels)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    for black, white in _USUAL_SPANS:
        overshoot = (white - black) / 10  # a generator's output is seldom clamped
        if black - overshoot <= low and high <= white + overshoot and high > white / 16:
            return black, white
    return low, high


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


def _in_mode(picture: Picture, mode: str, note: Note) -> Image:
    """The picture as a viewer shows it, with values from 0 to 255."""
    from PIL import Image

    image = picture.image
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversions would clip
        grey = np.asarray(image).astype(np.float32) / 257
        image = Image.fromarray(grey if mode == "F" else grey.round())
    elif image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            note(f"{picture.label} is partly transparent, so it is laid over white.")
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if image.mode not in ("L", "F"):
        image = image.convert("RGB")
    return image.convert(mode)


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
