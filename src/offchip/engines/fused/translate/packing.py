"""Lays a weight out in panels, as the right side of a matrix product."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offchip.engines.fused.schedule.tensors import FLOAT, Buffer, DType, Expr, Tensor, View, load
from offchip.engines.fused.targets.native import Target
from offchip.engines.fused.translate.weights import LEAST_BLOCK, LOADABLE, Stored, compact
from offchip.graph.sizes import nominal
from offchip.graph.weight import Coded
from offchip.spec import Array

_INT32 = np.dtype(np.int32)
_MOST_TABLE_VECTORS = 8  # looking up in more takes longer than reading decoded weights


class Panels(NamedTuple):
    right: Tensor  # and `packed`: as in `Product`
    packed: bool
    scale: Tensor | None = None  # (*batch, columns), to multiply the product by


def in_panels(weight: Stored, target: Target, width: int, in_pairs: bool) -> Panels:
    """From (*batch, depth, columns). `in_pairs` is the layout for 16-bit rows, if it is int8."""
    *batch, depth, columns = map(nominal, weight.shape)
    shape = (*batch, math.ceil(columns / width), depth, width)

    def panelled(x: Array) -> Array:
        x = np.broadcast_to(x, (*x.shape[:-1], columns))
        if spare := -columns % width:
            x = np.concatenate([x, x[..., -1:].repeat(spare, -1)], -1)
        return x.reshape(*x.shape[:-1], -1, width).swapaxes(-2, -3)

    def plain(dtype: DType, data: Callable[[], Array]) -> Tensor:
        return Tensor.over(Buffer(dtype, math.prod(shape), "constant", 0, data), shape)

    coded = weight.read().moved(compact, codes=False)
    if coded.scale is None and coded.table is None:
        return Panels(plain(coded.codes.dtype, lambda: panelled(weight.read().codes)), True)
    if (codes := _centred(coded)) is not None and coded.scale is not None:
        laid = panelled(codes)
        if in_pairs:  # two steps of depth lie side by side
            laid = laid.reshape(*shape[:-2], -1, 2, width).swapaxes(-1, -2)
        scale = np.broadcast_to(coded.scale[..., 0, :], (*batch, columns)).astype(FLOAT)
        return Panels(plain(codes.dtype, lambda: laid), True, Tensor.of(scale))
    block = _block_length(coded, depth)
    if block >= min(LEAST_BLOCK, depth):
        parts = coded.moved(lambda x: panelled(x[..., ::block, :])[..., None, :], codes=False)
        blocks = panelled(coded.codes).reshape(*shape[:-2], -1, block, width)
        if (decoding := _decoding(parts._replace(codes=blocks), target)) is not None:
            return Panels(decoding, False)
    exact = coded.table is not None and coded.table.dtype.name in LOADABLE
    dtype = coded.table.dtype if exact and coded.table is not None else FLOAT
    return Panels(plain(dtype, lambda: panelled(weight.decoded())), True)


def _centred(coded: Coded) -> Array | None:
    """Signed bytes that need only a scale for each column, if the weight can be put so."""
    if coded.scale is None or coded.scale.shape[-2] != 1:
        return None
    if coded.offset is None and coded.codes.dtype == np.int8:
        return coded.codes
    shifted = coded.codes.astype(FLOAT) - (0 if coded.offset is None else coded.offset)
    with np.errstate(invalid="ignore"):
        codes: Array = shifted.astype(np.int8)
    return codes if np.array_equal(codes, shifted) else None


def _block_length(coded: Coded, depth: int) -> int:
    """The longest steps of depth within which no scale or offset changes."""
    length = depth
    for x in (coded.scale, coded.offset):
        if x is not None and x.shape[-2] > 1:
            changed = (x[..., 1:, :] != x[..., :-1, :]).any(-1).reshape(-1, depth - 1).any(0)
            length = math.gcd(length, *(np.flatnonzero(changed) + 1).tolist())
    return length


def _decoding(coded: Coded, target: Target) -> Tensor | None:
    """The parts have the axes (*batch, panel, block, step in the block, column), or size one."""
    offset = np.zeros((1,) * coded.codes.ndim, _INT32) if coded.offset is None else coded.offset
    if coded.table is None:
        assert coded.scale is not None
        lowest = int(coded.codes.min())
        codes = _small_integers(coded.codes.astype(_INT32) - lowest)
        shift, scale = (_beside(x, codes) for x in (offset.astype(FLOAT) - lowest, coded.scale))
        return codes.map(lambda code: (code.cast(FLOAT) - shift) * scale)
    # Each vector of columns gets the stretch of the table that it uses, to look up in registers.
    lanes, width = target.lanes, coded.codes.shape[-1]
    offset = np.broadcast_to(offset, (*offset.shape[:-1], width))
    firsts = offset.reshape(*offset.shape[:-1], -1, lanes).min(-1).repeat(lanes, -1)
    indices = coded.codes + (offset - firsts)
    if (vectors := int(indices.max()) // lanes + 1) > _MOST_TABLE_VECTORS or not target.is_x86:
        return None
    codes, places = _small_integers(indices), firsts + np.arange(width) % lanes
    pieces = (coded.table.take(places + i * lanes, mode="clip") for i in range(vectors))
    table = [_beside(piece, codes) for piece in pieces]
    return codes.map(lambda code: code.call("look_up", *table, dtype=FLOAT))


def _small_integers(values: Array) -> Tensor:
    """Numbers from zero. The steps in a block become two axes, so that two can share a byte."""
    *outer, steps, width = values.shape
    if values.max() >= 16 or steps % 2:
        narrow = values.astype(np.uint8 if values.max() < 256 else _INT32)
        return Tensor.of(narrow[..., None, :]).map(lambda x: x.cast(_INT32))
    both = (values[..., 0::2, None, :] | values[..., 1::2, None, :] << 4).astype(np.uint8)
    shift = load(View(None, 0, (*[0] * len(outer), 0, 4, 0))).cast(_INT32)
    pairs = Tensor.of(both).expanded((*outer, steps // 2, 2, width))
    return pairs.map(lambda x: x.cast(_INT32).call("nibble", shift))


def _beside(part: Array, codes: Tensor) -> Expr:
    return Tensor.of(part.astype(FLOAT)[..., None, :]).expanded(codes.shape).expr
