"""Pictures to the [1, channels, height, width] tensors that a program sees, and back."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from offchip.spec import Array, Spec

if TYPE_CHECKING:
    from PIL.Image import Image


def to_tensor(spec: Spec, value: Any) -> Any:
    """Lay out a PIL image, or an array of rows of RGB or grey pixels. Anything else passes."""
    pil = sys.modules.get("PIL.Image")  # whoever holds an image has imported it
    colour = spec.image in ("RGB", "BGR")
    if pil is not None and isinstance(value, pil.Image):
        if value.mode.startswith("I;16") and spec.image != "F":  # converting would clip it
            value = pil.fromarray(np.rint(np.asarray(value) / 257).astype(np.uint8))
        value = np.asarray(value.convert("RGB" if colour else spec.image))
    if not isinstance(value, np.ndarray):
        return value
    if colour and value.ndim == 3 and value.shape[2] == 3:
        planes = value.transpose(2, 0, 1)
        return (planes[::-1] if spec.image == "BGR" else planes)[None]
    return value[None, None] if not colour and value.ndim == 2 else value


def from_tensor(spec: Spec, tensor: Array) -> Image:
    from PIL.Image import fromarray

    planes = tensor.reshape(-1, *tensor.shape[-2:])
    if spec.image == "F":
        return fromarray(planes[0])
    pixels = np.rint(np.nan_to_num(planes).clip(0, 255)).astype(np.uint8)
    if spec.image == "L":
        return fromarray(pixels[0])
    return fromarray(np.dstack(pixels[::-1] if spec.image == "BGR" else pixels))
