"""Decides how a weight may be rounded to int16, which kernels then do a panel at a time.

Each column has a step. A panel keeps to float32, which steps of zero say, if a few large weights
would make a column's steps too coarse for its others, or if a column ignores unusually many
channels: that would turn too many activations into outliers, for all the panels.
"""

from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from offchip.engines.fused.schedule.tensors import FLOAT, Tensor
from offchip.engines.fused.weights.dots import INT16_NORM, INT16_PEAK, INT16_RUN
from offchip.engines.fused.weights.formats import IGNORED_BELOW
from offchip.engines.fused.weights.packing import panelled
from offchip.engines.fused.weights.stored import StoredWeight
from offchip.graph.sizes import ceil_divide
from offchip.spec import Array

UNUSED = -1.0  # as an ignored share: no panel is rounded, so no row need be
_CHUNK = 2**18  # elements, which stay in the cache
_CLIPPED_AT = 8192  # steps: a larger weight counts as no more, since a row may have a zero there
_LEAST_RMS = 1425  # steps, at which rounding adds as much noise as rounding to fp16 does
_MOST_IGNORED = 0.33  # past this share, even normally distributed rows have many outliers
_USUAL_PANELS = 0.9  # of all; the columns of the others ignore more
_TOLERATED_SHARE = 0.02  # that a panel may ignore beyond the usual
_LEAST_PANELS = 0.5  # a smaller share would not repay rounding the activations
_STEP_RANGE = 2.0**-50, 2.0**20  # in which no square or product leaves float32's range


class RoundedWeight:
    """It is measured only when its constants are written, while LLVM compiles."""

    def __init__(self, weight: StoredWeight, width: int, from_codes: bool) -> None:
        """`from_codes` says whether kernels decode the weight, or have its declared values."""
        self._weight, self._width, self._from_codes = weight, width, from_codes

    def column_steps(self) -> Tensor:
        """(*batch, panel, column)."""
        *batch, _, n = self._weight.shape
        shape = (*batch, ceil_divide(n, self._width), self._width)
        return Tensor.constant(shape, FLOAT, lambda: self._decided[0])

    def ignored_share(self) -> float:
        """The most of any column that has a step, or UNUSED."""
        return self._decided[1]

    @cached_property
    def _decided(self) -> tuple[Array, float]:
        with np.errstate(all="ignore"):
            parts = [_measured(x) for x in _columns(self._weight, self._from_codes)]
        steps, ignored = np.moveaxis(panelled(np.concatenate(parts, -1), self._width), -2, 0)
        shares = np.where((steps > 0).all(-1), ignored.max(-1), np.inf)
        allowed = shares[shares <= _MOST_IGNORED]
        if allowed.size < _LEAST_PANELS * shares.size:
            return np.zeros_like(steps), UNUSED
        usual = np.quantile(allowed, _USUAL_PANELS, method="higher")
        share = float(allowed[allowed <= usual + _TOLERATED_SHARE].max())
        return np.where(shares[..., None] <= share, steps, 0), share


def _columns(weight: StoredWeight, from_codes: bool) -> Iterator[Array]:
    """Some at a time, as floats of (*batch, column, K)."""
    *_, k, n = weight.shape
    at_once, n_axis = max(_CHUNK // k, 1), weight.rank - 2
    parts = (slice(first, first + at_once) for first in range(0, n, at_once))
    turned = weight.permuted([*range(n_axis), n_axis + 1, n_axis])
    if from_codes and turned.compressed:
        compressed = turned.compressed.loaded()
        chunks = (compressed.sliced(n_axis, part).decoded() for part in parts)
    else:
        values = turned.values()
        chunks = (values[..., part, :] for part in parts)
    return map(_as_floats, chunks)


def _as_floats(x: Array) -> Array:
    """A table is three times as quick as NumPy's conversion of float16."""
    if x.dtype == np.float16:
        return _every_float16().take(x.view(np.uint16))
    return np.asarray(x, FLOAT, order="C")


@cache
def _every_float16() -> Array:
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(FLOAT)


def _measured(columns: Array) -> Array:
    """(*batch, 2, column): the step or else zero, and the share of channels that it ignores."""
    squares, k = np.square(columns), columns.shape[-1]
    runs = np.add.reduceat(squares, range(0, k, INT16_RUN), -1)
    steps = np.sqrt(np.maximum(squares.max(-1) / INT16_PEAK**2, runs.max(-1) / INT16_NORM**2))
    steps *= 1 + 2**-16  # a code must not pass the peak by the error of this arithmetic
    clipped = np.minimum(squares, np.square(steps * _CLIPPED_AT)[..., None], out=squares).mean(-1)
    ignored = (squares < (clipped * IGNORED_BELOW**2)[..., None]).sum(-1, np.int32) / np.float32(k)
    lowest, highest = _STEP_RANGE
    is_fine = (clipped >= np.square(steps * _LEAST_RMS)) & (steps > lowest) & (steps < highest)
    steps = np.where(is_fine, steps, 0)
    if (is_empty := runs.max(-1) == 0).any():
        steps[is_empty & ~columns.any(-1)] = 1
    return np.stack([steps, ignored], -2).astype(FLOAT)
