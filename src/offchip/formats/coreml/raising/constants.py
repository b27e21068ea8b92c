"""Writes the graph's constants into a program. A compressed weight keeps its codes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.formats.coreml.mil.program import DTYPES, SUB_BYTE_BITS, TensorType
from offchip.formats.coreml.mil.tensors import to_bytes
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.raising.integers import HIGHEST, LOWEST
from offchip.formats.coreml.raising.target import Target
from offchip.graph.compression import Compressed, Reader
from offchip.graph.weight import Weight
from offchip.spec import Array

_PALETTE_BITS = (1, 2, 4, 6, 8)  # iOS 18 added 3


def constant(mb: MilBuilder, weight: Weight, target: Target) -> Var:
    """As fp32, int32 or bool. Floats stay unread. A vector, such as a bias, is always plain."""
    dtype = weight.dtype.numpy()
    if dtype.kind == "b":
        return mb.const(weight.numpy())
    if dtype.kind in "iu":
        return mb.const(_as_int32(weight.numpy()))
    if weight.compressed is not None and len(weight.dims) > 1:
        if (kept := _compressed(mb, weight.compressed, target)) is not None:
            return kept
        target.note(
            f"Some compressed weights are stored plain, as ios{target.opset} lacks their form."
        )
    return _lazy(mb, weight.numpy, weight.dims, "fp32")


def _as_int32(values: Array) -> Array:
    if values.size and not LOWEST <= values.min() <= values.max() <= HIGHEST:
        far = max(values.min().item(), values.max().item(), key=abs)
        raise NotImplementedError(f"the integer {far:,}, as Core ML's have only 32 bits")
    return values.astype(np.int32)


def _lazy(mb: MilBuilder, read: Reader, shape: tuple[int, ...], dtype: str) -> Var:
    stored = DTYPES[dtype]
    return mb.const(Weight(lambda: np.asarray(read(), stored).reshape(shape), shape, stored), dtype)


def _compressed(mb: MilBuilder, weight: Compressed, target: Target) -> Var | None:
    if weight.bits > 8 or math.prod(weight.block) == 1:
        return None
    weight = _in_whole_blocks(weight)
    form = _scaled if weight.table is None else _palette
    if (found := form(mb, weight, target)) is None:
        return None
    return mb.op(*found, [TensorType("fp32", weight.shape)])[0]


_Constexpr = tuple[str, dict[str, Any]]  # an op, and its arguments


def _scaled(mb: MilBuilder, weight: Compressed, target: Target) -> _Constexpr | None:
    sign, grid = "" if weight.signed else "u", weight.grid
    scale = weight.scale or (lambda: np.ones(grid))
    offset = weight.offset or (lambda: np.zeros(grid, weight.code_dtype))
    is_whole = offset().dtype.kind in "iu"
    varying = [axis for axis, count in enumerate(grid) if count > 1]
    is_affine = len(varying) <= 1 and all(weight.block[axis] == 1 for axis in varying) and is_whole
    if (weight.bits <= 4 or not is_affine) and target.reaches(18):
        codes = f"{sign}int{4 if weight.bits <= 4 else 8}"
        return "constexpr_blockwise_shift_scale", {
            "data": _lazy(mb, weight.codes, weight.shape, codes),
            "scale": _lazy(mb, scale, grid, "fp32"),
            "offset": weight.offset and _lazy(mb, offset, grid, codes if is_whole else "fp32"),
        }
    if not (is_affine and target.reaches(16)):
        return None
    each = tuple(grid[axis] for axis in varying)
    return "constexpr_affine_dequantize", {
        "quantized_data": _lazy(mb, weight.codes, weight.shape, f"{sign}int8"),
        "zero_point": _lazy(mb, offset, each, f"{sign}int8"),
        "scale": _lazy(mb, scale, each, "fp32"),
        "axis": varying[0] if varying else 0,
    }


def _palette(mb: MilBuilder, weight: Compressed, target: Target) -> _Constexpr | None:
    assert weight.table is not None
    codes, entries = f"uint{weight.bits}", 2**weight.bits
    if codes not in (*SUB_BYTE_BITS, "uint8"):
        return None
    is_simple = math.prod(weight.grid) == 1 and weight.bits in _PALETTE_BITS
    if target.opset >= 18 or (not is_simple and target.reaches(18)):
        return "constexpr_lut_to_dense", {
            "indices": _lazy(mb, weight.codes, weight.shape, codes),
            "lut": _lazy(mb, weight.table, (*weight.grid, entries, 1), "fp32"),
        }
    if not (is_simple and target.reaches(16)):
        return None
    packed_bytes = math.ceil(math.prod(weight.shape) * weight.bits / 8)
    return "constexpr_lut_to_dense", {
        "indices": _lazy(mb, lambda: to_bytes(weight.codes(), codes), (packed_bytes,), "uint8"),
        "lut": _lazy(mb, weight.table, (entries,), "fp32"),
        "shape": mb.const(weight.shape, "uint32"),
    }


def _in_whole_blocks(weight: Compressed) -> Compressed:
    """MIL has no block that is cut short, so all may have to be smaller."""
    block = tuple(map(math.gcd, weight.block, weight.shape))
    if block == weight.block:
        return weight
    sizes = zip(weight.shape, block, weight.block, strict=True)
    boxes = np.ix_(*(np.arange(0, size, new) // old for size, new, old in sizes))

    def regridded(part: Reader | None) -> Callable[[], Array] | None:
        return None if part is None else lambda: part()[boxes]

    return replace(
        weight,
        block=block,
        scale=regridded(weight.scale),
        offset=regridded(weight.offset),
        table=regridded(weight.table),
    )
