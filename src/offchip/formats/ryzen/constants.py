"""What lies in each op's constants, and how it is tiled.

A meta gives neither tiles nor the order within a fused constant. offchip records both in the
metas that it writes. For others, the order is a guess and the tiles are recovered from the bytes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.base import limits
from offchip.formats.ryzen.meta import Meta, Op
from offchip.formats.ryzen.packing import KINDS, Conv, Gemm, MatMul, Part, Plain, UnbiasedGemm
from offchip.spec import Array

DIT_BLOCKS = ("SDDITSIBBF16", "SDDITIBBF16", "SDDITTBBF16")
_DIT_EXPANSION = 4  # of the feed-forward layer; the attributes do not give it


def layout(meta: Meta, op: Op) -> list[tuple[str, list[Part]]]:
    """The parts of each constant that bears on the op's result. Raises ValueError."""
    expected = _expected(meta, op)
    if len(op.const_args) < len(expected):
        raise ValueError(f"it needs {len(expected)} constants, and has {len(op.const_args)}")
    recorded = meta.own_record.get("constants") or {}
    found = [
        (name, _from_record(name, recorded[name], parts) if name in recorded else parts)
        for name, parts in zip(op.const_args, expected, strict=False)
    ]
    for part in (part for _, parts in found for part in parts):
        _check_shape(part)
    return found


def is_recorded(meta: Meta, name: str) -> bool:
    return name in (meta.own_record.get("constants") or {})


def is_tiled(part: Part) -> bool:
    return type(part) is not Plain


def record(parts: Sequence[Part]) -> list[dict[str, Any]]:
    """The parts, in the order that they lie in, for `aux_info.offchip.constants`."""
    return [
        {"kind": p.kind, "shape": list(p.shape)} | ({"tile": list(p.tile)} if any(p.tile) else {})
        for p in parts
    ]


def can_have_size(parts: Sequence[Part], size: int) -> bool:
    return size in _sizes(parts)


def tiled(parts: Sequence[Part], data: Array) -> list[Part]:
    """The parts with the tiles that their bytes show. Raises ValueError rather than guess."""
    found = []
    for index, part in enumerate(parts):
        rest = _sizes(parts[index + 1 :])
        fitting = [p for p in _options(part) if len(data) - p.size in rest]
        if not fitting:
            raise ValueError("its size fits no known layout")
        if len(_options(part)) > 1:
            fitting = [p for p in fitting if p.could_be(data[: p.size])]
        if not fitting:
            raise ValueError(
                "its bytes fit no known layout, so it is damaged or comes from a newer packer"
            )
        chosen, *others = fitting
        if not all(_reads_alike(chosen, other, data) for other in others):
            tiles = ", ".join("x".join(map(str, p.tile)) for p in fitting[:4])
            raise ValueError(
                f"its tile size is ambiguous ({tiles}{', ...' if fitting[4:] else ''})."
                " If you know it, record it in the meta's aux_info.offchip.constants"
            )
        found.append(chosen)
        data = data[chosen.size :]
    return found


def _expected(meta: Meta, op: Op) -> list[list[Part]]:
    def gemm(suffix: str = "") -> Part:
        kind = Gemm if op.integer("bias_enable", 1) else UnbiasedGemm
        return kind(op.integers(f"weight_shape{suffix}"))

    def head(suffix: str = "") -> Part:
        return Plain((gemm(suffix).shape[-1] // max(op.integer("head_num"), 1),))

    def width(attribute: str = "input_shape") -> int:
        stated = op.dims(attribute) if op.has(attribute) else meta.tensor_map[op.in_args[0]].dims
        return int(stated[-1])

    match op.kind:
        case "SDConv" | "SDConvAdd":
            return [[Conv(op.integers("weight_shape"))]]
        case "SDGemm" | "SDGemmRN" if op.kind == "SDGemmRN" or op.integer("trans_head", 0) == 2:
            scale = Plain(op.integers("scale_shape")) if op.has("scale_shape") else head()
            return [[gemm(), scale]]
        case "SDGemm" | "SDSliceGemm":
            return [[gemm()]]
        case "SDMatMul":
            return [[MatMul(op.integers("weight_shape"))]]
        case "SDGemmMulAdd":
            return [[gemm("_0")]]
        case "SDGemmGemmMulAdd" | "SDGemmConcat":
            return [[gemm("_0"), gemm("_1")]]
        case "SDGemmRNConcat":
            return [[gemm("_0"), gemm("_1"), head("_0"), head("_1")]]
        case "SDAdd" if op.integer("is_bias_add", 0):
            return [[Plain(op.integers("b_shape"))]]
        case "SDLayerNorm":
            return [[Plain((width(),))], [Plain((width(),))]]
        case "SDGroupNorm":
            return [[Plain((width(),)), Plain((width(),))]]
        case "SDRMSNorm":
            return [[Plain((width(),))]]
        case kind if kind in DIT_BLOCKS:
            n, inner = width("output_shape"), _DIT_EXPANSION * width("output_shape")
            control, norm = Gemm((width("input_shape1"), n)), [Plain((n,)), Plain((n,))]
            attention = [Gemm((width(), n)), control, *norm, control, control]
            feed_forward = [Gemm((n, inner)), Gemm((inner, n)), control, *norm, control, control]
            return [[*attention, *feed_forward]]
    return []


def _from_record(name: str, entries: Any, expected: list[Part]) -> list[Part]:
    try:
        parts = [
            KINDS[entry["kind"]](tuple(entry["shape"]), tuple(entry.get("tile", (0, 0))))
            for entry in entries
        ]
        for part, wanted in zip(parts, expected, strict=True):
            _check_shape(part)
            sound = part.kind == wanted.kind and all(type(size) is int for size in part.tile)
            if not sound or part not in replace(part, tile=(0, 0)).tilings():
                raise ValueError
    except (KeyError, TypeError, ValueError, AttributeError):
        raise ValueError(f"aux_info.offchip gives {name!r} a layout that does not fit") from None
    return parts


def _check_shape(part: Part) -> None:
    shape = part.shape
    rank = 4 if isinstance(part, Conv) else len(shape) if type(part) is Plain else 2
    sizes = all(type(size) is int and size > 0 for size in shape)
    if len(shape) != rank or not sizes or math.prod(shape) > limits.TENSOR_ELEMENTS:
        raise ValueError(f"a {part.kind} weight cannot have the shape {list(shape)}")


def _options(part: Part) -> list[Part]:
    return [part] if any(part.tile) else list(part.tilings())


def _sizes(parts: Sequence[Part]) -> set[int]:
    """Every size that the parts can have together."""
    totals = {0}
    for part in parts:
        sizes = {option.size for option in _options(part)}
        totals = {total + size for total in totals for size in sizes}
        if len(totals) > 2**20:
            raise ValueError("its weights can be tiled in too many ways to try")
    return totals


def _reads_alike(first: Part, second: Part, data: Array) -> bool:
    own = data[: first.size]
    return (
        first.size == second.size
        and np.array_equal(first.weight(own), second.weight(own))
        and np.array_equal(np.asarray(first.bias(own)), np.asarray(second.bias(own)))
    )
