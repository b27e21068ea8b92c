"""How an output tensor is taken for a picture or for sound."""

import numpy as np

from offchip.inputs.pixels import is_dark
from offchip.spec import Array

_FEWEST_SAMPLES = 16  # an output that is shorter is not taken for sound
# The span of values that is drawn from black to white: the first of these that holds them all.
_USUAL_SPANS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


def holds_sound(shape: tuple[int, ...]) -> bool:
    sizes = sorted(size for size in shape if size != 1)
    return sizes[:-1] in ([], [2]) and max(shape, default=0) >= _FEWEST_SAMPLES


def as_frames(tensor: Array, step_shape: tuple[int, ...]) -> Array:
    """One step of mono or stereo sound, or several end to end, as [frames, channels]."""
    sizes = [size for size in step_shape if size != 1]
    if len(sizes) == 1:
        return tensor.reshape(-1, 1)
    steps = tensor.reshape(-1, *sizes)
    return (steps.swapaxes(1, 2) if sizes[0] == 2 else steps).reshape(-1, 2)


def holds_picture(shape: tuple[int, ...]) -> bool:
    sizes = [size for size in shape if size != 1]
    return 0 not in sizes and (len(sizes) == 2 or (len(sizes) == 3 and 3 in sizes[::2]))


def as_pixels(tensor: Array) -> Array:
    """A tensor that holds a picture, as [height, width] or [height, width, 3]."""
    pixels = tensor.squeeze()
    return pixels.transpose(1, 2, 0) if pixels.ndim == 3 and pixels.shape[2] != 3 else pixels


def likely_span(pixels: Array) -> tuple[float, float]:
    finite = pixels[np.isfinite(pixels)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    for black, white in _USUAL_SPANS:
        overshoot = (white - black) / 10  # a generator's output is seldom clamped
        if black - overshoot <= low and high <= white + overshoot and not is_dark(high, white):
            return black, white
    return low, high
