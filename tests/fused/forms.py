"""Seeded weights of [K, N] in every form that a file can have them in."""

from typing import NamedTuple

import numpy as np

from offchip.graph.compression import Compressed
from offchip.graph.weight import Weight


class Form(NamedTuple):
    bits: int = 0  # none: the values themselves
    signed: bool = True
    block: tuple = (None, 1)  # None is the whole axis
    offset: str | None = None  # "middle", "integers" or "floats"
    is_palette: bool = False


FORMS = {
    "plain": Form(),
    "int8": Form(8),
    "int8, one scale": Form(8, block=(None, None)),
    "uint8 around 128": Form(8, False, offset="middle"),
    "uint8 with offsets": Form(8, False, offset="integers"),
    "int4": Form(4, offset="integers"),
    "int4 in blocks": Form(4, block=(32, 1)),
    "int4 in odd blocks": Form(4, block=(25, 1), offset="floats"),
    "uint4 in blocks": Form(4, False, (48, 3), offset="integers"),
    "int8 in blocks": Form(8, block=(64, 1)),
    "int16": Form(16),
    "a scale for each row": Form(4, block=(1, None)),
    "palette of 16": Form(4, False, (None, None), is_palette=True),
    "palettes of 4": Form(2, False, (64, 5), is_palette=True),
    "palettes of 16": Form(4, False, (None, 11), is_palette=True),
    "palette of 64": Form(6, False, (None, None), is_palette=True),
    "palette of 256": Form(8, False, (None, None), is_palette=True),
}


def weight_of(compressed, declared):
    def values():
        return compressed.decoded().astype(declared)

    return Weight(values, compressed.shape, declared, compressed=compressed)


def int8_weight(codes, scale, declared=np.float16):
    """With one scale for all of it."""
    scales = np.full((1,) * codes.ndim, scale, declared)
    return weight_of(
        Compressed(codes.shape, codes.shape, 8, True, lambda: codes, lambda: scales), declared
    )


def made(name, shape, declared, ignored=None):
    """The weight, and its values in float64. Where `ignored` is true, they are zero or near it.

    Scales have so few bits that up to 8-bit codes give values which fp16 holds exactly.
    """
    form, rng = FORMS[name], np.random.default_rng(1)
    read = np.ones(shape, bool) if ignored is None else ~ignored
    if not form.bits:
        values = (rng.standard_normal(shape) * read).astype(declared)
        return Weight.of(values), values.astype(float)
    block = tuple(min(length or size, size) for length, size in zip(form.block, shape, strict=True))
    rows, columns = np.ix_(*(np.arange(n) // b for n, b in zip(shape, block, strict=True)))
    grid, half = (rows.max() + 1, columns.max() + 1), 2 ** (form.bits - 1)
    if form.is_palette:
        table = rng.standard_normal((*grid, 2 * half)).astype(declared)
        table[..., 0] = 0
        indices = (rng.integers(0, 2 * half, shape) * read).astype(np.uint8)
        palette = Compressed(shape, block, form.bits, False, lambda: indices, table=lambda: table)
        return weight_of(palette, declared), table[rows, columns, indices].astype(float)
    lowest = -half if form.signed else 0
    offset = np.full(grid, lowest + half)
    if form.offset in ("integers", "floats"):
        offset += rng.integers(-half // 4, half // 4 + 1, grid)
    steps = np.rint(rng.normal(0, half / 2, shape)) * read
    dtype = f"{'i' if form.signed else 'u'}{2 if form.bits > 8 else 1}"
    codes = np.clip(steps + offset[rows, columns], lowest, lowest + 2 * half - 1).astype(dtype)
    if form.offset == "floats":
        offset = (offset + rng.choice([0, 0.25], grid)).astype(declared)
    else:
        offset = offset.astype(dtype)
    scale = (rng.integers(4, 8, grid) / 4 / half).astype(declared)
    shift = (lambda: offset) if form.offset else None
    scaled = Compressed(shape, block, form.bits, form.signed, lambda: codes, lambda: scale, shift)
    exact = (codes - offset[rows, columns].astype(float)) * scale[rows, columns]
    return weight_of(scaled, declared), exact
