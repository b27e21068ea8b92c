"""The table of weight formats. A GEMM's weight takes the first one that suits it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offchip.engines.fused.schedule.tensors import FLOAT, INT16, DType
from offchip.engines.fused.targets.target import Target
from offchip.engines.fused.weights import dots, packing
from offchip.engines.fused.weights.stored import StoredWeight
from offchip.graph.sizes import Size, bounds, nominal

FEW_ROWS = 4  # up to here, codes are decoded in registers: a panel of floats would not repay
_LEAST_BLOCK = 8  # codes that share a scale; with fewer, decoding ahead takes less memory
_MOST_TABLE_VECTORS = 8  # looking up in more takes longer than reading decoded weights
_LEAST_ROWS_TO_ROUND = 3  # with fewer, a GEMM only waits for its weights
_MOST_IGNORED = 0.375  # past this share, too many activations would count as outliers
IGNORED_BELOW = 1 / 16  # of the root mean square of a column's weights
_CHUNK = 2**20  # elements


@dataclass
class Use:
    """A weight of (*batch, K, N), and what is known of the GEMM that reads it."""

    weight: StoredWeight
    target: Target
    m: Size  # the rows of A
    a_is_matrix: bool  # and not windows that slide over a tensor

    @cached_property
    def is_int8(self) -> bool:
        """Whether it is signed bytes times a finite scale for each column."""
        compressed = self.weight.compressed
        if compressed is None or compressed.scale is None or self.weight.rounding:
            return False
        if compressed.grid[-2] != 1 or not np.isfinite(compressed.scale()).all():
            return False
        return packing.fits_int8(compressed)

    @cached_property
    def ignored_share(self) -> float:
        """The greatest share of the channels along K that any one column all but ignores."""
        assert self.weight.compressed
        codes = packing.centred_codes(self.weight.compressed)
        *_, k, n = codes.shape
        at_once, most = max(_CHUNK * n // codes.size, 1), 0
        for first in range(0, n, at_once):
            squares = np.square(codes[..., first : first + at_once], dtype=np.int16)
            mean = squares.sum(-2, np.float32, keepdims=True) / k
            least_read = np.ceil(mean * IGNORED_BELOW**2).astype(np.int16)  # 0 in a dead column
            most = max(most, int((squares < least_read).sum(-2, np.int32).max()))
        return most / int(k)


class WeightFormat(NamedTuple):
    name: str
    suits: Callable[[Use], bool]
    pack: Callable[[StoredWeight, Target, int], packing.Panels]  # the last is a panel's width
    dot: dots.Dot  # of the panels, after any decoding
    activations: DType = FLOAT  # what A must be


def _suits_int16_activations(use: Use) -> bool:
    if not (use.weight.half_precision and use.a_is_matrix):
        return False
    if nominal(use.m) < _LEAST_ROWS_TO_ROUND:
        return False
    return use.is_int8 and use.ignored_share <= _MOST_IGNORED


def _suits_pairs(use: Use) -> bool:
    is_even = use.weight.shape[-2] % 2 == 0
    return use.target.has_dot_pairs and is_even and _suits_int16_activations(use)


def _suits_quads(use: Use) -> bool:
    is_in_fours = use.weight.shape[-2] % 4 == 0
    return use.target.has_dot_quads and is_in_fours and _suits_int16_activations(use)


def _suits_blocks(use: Use) -> bool:
    compressed = use.weight.compressed
    if compressed is None or compressed.scale is None:
        return False
    is_narrower = compressed.code_dtype.itemsize < use.weight.dtype.itemsize
    return is_narrower and compressed.block[-2] >= min(_LEAST_BLOCK, compressed.shape[-2])


def _suits_palette(use: Use) -> bool:
    compressed, lanes = use.weight.compressed, use.target.lanes
    if compressed is None or compressed.table is None:
        return False
    vectors = math.ceil(packing.palette_entries(compressed, lanes) / lanes)
    least_block = max(_LEAST_BLOCK, vectors * FLOAT.itemsize)  # or tables outweigh their codes
    is_shared = compressed.block[-2] >= min(least_block, compressed.shape[-2])
    has_few_rows = bounds(use.m)[0] <= FEW_ROWS  # then nothing hides the time of a look-up
    most_vectors = use.target.quick_table_vectors if has_few_rows else _MOST_TABLE_VECTORS
    return is_shared and vectors <= most_vectors


def _is_stored_as(name: str) -> Callable[[Use], bool]:
    return lambda use: use.weight.dtype.name == name


FORMATS = (
    WeightFormat("int8 pairs", _suits_pairs, packing.int8_in_words(2), dots.INT8_PAIRS, INT16),
    WeightFormat("int8 quads", _suits_quads, packing.int8_in_words(4), dots.INT8_QUADS, INT16),
    WeightFormat("int8", lambda use: use.is_int8, packing.int8, dots.INT8),
    WeightFormat("scaled blocks", _suits_blocks, packing.scaled_blocks, dots.FLOAT32),
    WeightFormat("palette", _suits_palette, packing.palette, dots.FLOAT32),
    WeightFormat("float16", _is_stored_as("float16"), packing.plain, dots.FLOAT16),
    WeightFormat("bfloat16", _is_stored_as("bfloat16"), packing.plain, dots.BFLOAT16),
    WeightFormat("float32", _is_stored_as("float32"), packing.plain, dots.FLOAT32),
)


def format_for(use: Use) -> WeightFormat:
    return next(row for row in FORMATS if row.suits(use))
