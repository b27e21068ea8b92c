"""Pictures to the [1, channels, height, width] tensors that a program sees, and back."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from offchip.errors import InputError
from offchip.spec import COLOUR, Array, Spec, usual_shape

if TYPE_CHECKING:
    from PIL.Image import Image

_USUAL_WHITES = (1, 255, 65_535, 2**31 - 1, 2**32 - 1)


def pixels(spec: Spec, value: Any) -> Any:
    """A PIL image as rows of RGB or grey pixels. Anything else passes."""
    pil = sys.modules.get("PIL.Image")  # whoever holds an image has imported it
    if pil is None or not isinstance(value, pil.Image):
        return value
    if is_deep(value) and spec.image != "F":  # converting would clip it, or leave it black
        value = in_eight_bits(value, white_of(value, f"input {spec.name!r}"))
    return np.asarray(value.convert("RGB" if spec.image in COLOUR else spec.image))


def is_deep(image: Image) -> bool:
    """Whether it is grey, with 16 or 32 bits to a pixel."""
    return image.mode.startswith(("I", "F"))


def white_of(image: Image, label: str) -> int:
    """The value that means white in a deep picture. With 32 bits, only its values can tell."""
    if image.mode.startswith("I;16"):
        return 65_535
    values = np.asarray(image)
    low, high = float(values.min()), float(values.max())
    for white in _USUAL_WHITES:
        overshoot = white / 10  # as after sharpening or resampling
        if high <= white + overshoot:
            if low >= -overshoot and (white == 1 or not is_dark(high, white)):
                return white
            break
    raise InputError(
        f"cannot tell what is black and what is white in {label}, whose values run from {low:g}"
        f" to {high:g}.",
        remedy="Scale them to run from 0 to 1, or give them as an array.",
    )


def is_dark(brightest: float, white: float) -> bool:
    return brightest <= white / 16


def in_eight_bits(image: Image, white: int) -> Image:
    from PIL.Image import fromarray

    return fromarray(np.rint(np.asarray(image) * (255 / white)).clip(0, 255).astype(np.uint8))


def to_tensor(spec: Spec, rows: Array) -> Array:
    """Lay out rows of RGB or grey pixels. An array of any other shape passes."""
    if spec.image not in COLOUR:
        return rows[None, None] if rows.ndim == 2 else rows
    return as_planes(spec, rows)[None] if rows.ndim == 3 and rows.shape[2] == 3 else rows


def as_planes(spec: Spec, rows: Array) -> Array:
    """From (..., height, width, RGB) to the model's (..., channel, height, width)."""
    return np.moveaxis(rows[..., ::-1] if spec.image == "BGR" else rows, -1, -3)


def remedy(spec: Spec, refused: tuple[int, ...]) -> str:
    *leading, height, width = usual_shape(spec)
    if list(refused[:-2]) == leading:
        return f"Resize the picture, as with image.resize(({width}, {height}))."
    rows = f"[height, width{', 3' if spec.image in COLOUR else ''}]"
    return f"Give a PIL image, or its pixels as {rows}."


def from_tensor(spec: Spec, tensor: Array) -> Image:
    from PIL.Image import fromarray

    planes = tensor.reshape(-1, *tensor.shape[-2:])
    if spec.image == "F":
        return fromarray(planes[0])
    levels = np.rint(np.nan_to_num(planes).clip(0, 255)).astype(np.uint8)
    if spec.image == "L":
        return fromarray(levels[0])
    return fromarray(np.dstack(levels[::-1] if spec.image == "BGR" else levels))
