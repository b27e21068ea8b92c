"""The ways to store a weight in fewer bits. Each needs only the weight, and no inputs.

coremltools writes the same forms, but offers its compressors only for a whole model at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from offchip.formats.coreml.binaries.kmeans import cluster
from offchip.formats.coreml.compressing.balancing import balanced
from offchip.formats.coreml.mil.tensors import bounds, byte_count
from offchip.graph.compression import in_blocks
from offchip.spec import Array

_BLOCK = 32
_FINE_BINS, _BINS_PER_ENTRY, _LEAST_BINS = 2**16, 4, 256


class Dense(NamedTuple):
    """A weight's values as float32, with the type that it is declared to have."""

    values: Array
    dtype: np.dtype[np.floating]
    output_axis: int | None  # None for a vector
    input_axis: int | None


@dataclass(frozen=True)
class Encoding:
    """value = table[code] * scale, where either may be absent.

    Only the table and the scales are held. The codes are worked out each time that they are needed.
    """

    dense: Dense
    code_type: str  # as MIL names it
    codes: Callable[[], Array]
    table: Array | None = None
    scale: Array | None = None  # of the weight's rank: one for each block

    @property
    def bytes(self) -> int:
        extras = sum(part.nbytes for part in (self.table, self.scale) if part is not None)
        return byte_count(self.code_type, self.dense.values.size) + extras

    def decoded(self) -> Array:
        """As float32, and rounded as the package's ops will round them."""
        codes = self.codes()
        values = codes if self.table is None else self.table.astype(np.float32).take(codes)
        if self.scale is not None:
            values = _each_block(np.multiply, values, self.scale).astype(self.dense.dtype)
        return values.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Scheme:
    name: str
    since: int  # the first opset that has it
    encode: Callable[[Dense], Encoding]


def _half(dense: Dense) -> Encoding:
    def codes() -> Array:
        with np.errstate(over="ignore"):
            return dense.values.astype(np.float16)

    return Encoding(dense, "fp16", codes)


def _linear(code_type: str, block: int | None, dense: Dense) -> Encoding:
    """The finest step that clips nothing, for each output channel or each block of its inputs."""
    low, high = bounds(code_type)
    peaks = _reduced(np.max, dense, block) / high, _reduced(np.min, dense, block) / low
    scale = _as_scale(np.maximum(*peaks), dense)

    def codes() -> Array:
        steps = _each_block(np.divide, dense.values, scale)
        places = (np.rint(steps).clip(low, high) - low).astype(np.uint8)
        levels = np.arange(low, high + 1, dtype=np.float32)
        places = _with_balance(places, dense._replace(values=steps), levels, scale.size)
        return levels.astype(np.int8).take(places)

    return Encoding(dense, code_type, codes, scale=scale)


def _palette(bits: int, dense: Dense, *, is_scaled: bool = False) -> Encoding:
    """One table for the weight. If `is_scaled`, its output channels are first made alike."""
    scale = None
    if is_scaled:
        powers = _reduced(np.mean, dense._replace(values=np.square(dense.values, dtype=np.float64)))
        scale = _as_scale(np.sqrt(powers), dense)

    def scaled() -> Array:
        return dense.values if scale is None else _each_block(np.divide, dense.values, scale)

    places, centres = _binned(scaled())
    counts = np.bincount(places.ravel(), minlength=_FINE_BINS)
    table = _k_means(centres, counts, 2**bits).astype(dense.dtype)
    levels = table.astype(np.float32)
    code_of_bin = np.searchsorted(levels[1:] / 2 + levels[:-1] / 2, centres).astype(np.uint8)

    def codes() -> Array:
        values = scaled()
        nearest = code_of_bin.take(_binned(values)[0])
        return _with_balance(nearest, dense._replace(values=values), levels, len(values))

    return Encoding(dense, f"uint{bits}", codes, table, scale)


def _with_balance(codes: Array, dense: Dense, levels: Array, blocks: int) -> Array:
    """Within each kernel of a convolution, and then within each channel or block."""
    if codes.ndim < 3 or dense.output_axis != 0:
        return codes
    for run in sorted({math.prod(codes.shape[2:]), codes.size // blocks} - {1}):
        codes = balanced(codes, dense.values, levels, run)
    return codes


def _binned(values: Array) -> tuple[Array, Array]:
    """Each value's bin in a fine histogram, and the bins' centres."""
    low, high = float(values.min()), float(values.max())
    width = (high - low) / (_FINE_BINS - 1) or 1.0
    places = ((values - low) / width + 0.5).astype(np.uint16)
    return places, low + width * np.arange(_FINE_BINS)


def _k_means(centres: Array, counts: Array, entries: int) -> Array:
    """Bins are merged first, for speed. They stay finest where the best entries lie closest."""
    groups = max(_BINS_PER_ENTRY * entries, _LEAST_BINS)
    density = np.cumsum(np.cbrt(counts))
    by_density = np.searchsorted(density, np.arange(groups) * density[-1] / groups)
    starts = np.union1d(by_density, np.arange(0, _FINE_BINS, _FINE_BINS // _LEAST_BINS))
    masses, sums = (np.add.reduceat(x, starts) for x in (counts, counts * centres))
    filled = masses > 0
    found = cluster(sums[filled] / masses[filled], entries, weights=masses[filled]).centroids
    return np.pad(found, (0, entries - len(found)), "edge")


def _reduced(reduce: Callable[..., Array], dense: Dense, block: int | None = None) -> Array:
    """One value for each output channel, or for each block of inputs where those divide evenly."""
    sizes = list(dense.values.shape)
    if dense.output_axis is not None:
        sizes[dense.output_axis] = 1
    if block and dense.input_axis is not None and sizes[dense.input_axis] % block == 0:
        sizes[dense.input_axis] = block
    return reduce(in_blocks(dense.values, sizes), axis=tuple(range(1, 2 * len(sizes), 2)))


def _as_scale(steps: Array, dense: Dense) -> Array:
    return np.maximum(steps.astype(dense.dtype), np.finfo(dense.dtype).smallest_subnormal)


def _each_block(apply: np.ufunc, values: Array, scale: Array) -> Array:
    block = [size // count for size, count in zip(values.shape, scale.shape, strict=True)]
    each = in_blocks(scale.astype(np.float32), [1] * scale.ndim)
    result: Array = apply(in_blocks(values, block), each, dtype=np.float32)
    return result.reshape(values.shape)


SCHEMES = (
    Scheme("float16", 16, _half),
    Scheme("int8", 16, partial(_linear, "int8", None)),
    Scheme("int4-block", 18, partial(_linear, "int4", _BLOCK)),
    *(Scheme(f"palette{bits}", 16, partial(_palette, bits)) for bits in (8, 6, 4)),
    Scheme("palette3", 18, partial(_palette, 3)),
    Scheme("palette2", 16, partial(_palette, 2)),
    *(
        Scheme(f"palette{bits}-scaled", 18, partial(_palette, bits, is_scaled=True))
        for bits in (6, 4, 3, 2)
    ),
)
