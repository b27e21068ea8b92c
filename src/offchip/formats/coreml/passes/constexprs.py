"""The two spellings of a compressed weight.

Before iOS 18, codes and masks are packed into bytes, and scales lie along one axis. From iOS 18 on,
they are tensors of the weight's own rank. An op with no other spelling comes back as it is.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from offchip.formats.coreml.checks.sites import Site
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.editing import lazy_literal, literal
from offchip.formats.coreml.mil.program import SUB_BYTE_BITS, Literal, Operation, TensorType
from offchip.formats.coreml.mil.tensors import byte_count, fixed_shape, from_bytes, to_bytes
from offchip.spec import Array

_PACKED_WIDTHS = (1, 2, 4, 6, 8)


def unpacked(site: Site, weights: Weights) -> Operation:
    """As iOS 18 spells it."""
    parts, shape = _parts(site), fixed_shape(_type(site.results[-1].type))

    def spread(role: str, dtype: str) -> Literal:
        kind = TensorType(dtype, shape)
        return _changed(parts[role], kind, weights, lambda x: from_bytes(x, dtype, shape))

    if site.kind == "constexpr_sparse_to_dense" and len(parts) == 3:
        return _with(site, nonzero_data=parts["nonzero_data"], mask=spread("mask", "uint1"))
    if site.kind == "constexpr_lut_to_dense" and len(parts) == 3:
        entries = _size(parts["lut"])
        tables = (*[1] * len(shape), entries, 1)
        indices = spread("indices", f"uint{entries.bit_length() - 1}")
        return _with(site, indices=indices, lut=_reshaped(parts["lut"], tables, weights))
    return site.operation


def packed(site: Site, weights: Weights) -> Operation:
    """As iOS 16 spells it."""
    parts = _parts(site)
    shape = literal(fixed_shape(_type(site.results[-1].type)), "uint32")

    def in_bytes(role: str) -> Literal:
        dtype = _type(parts[role].type).dtype
        kind = TensorType("uint8", (byte_count(dtype, _size(parts[role])),))
        return _changed(parts[role], kind, weights, lambda x: to_bytes(x, dtype))

    if not parts:
        return site.operation
    if site.kind == "constexpr_sparse_to_dense":
        return _with(site, nonzero_data=parts["nonzero_data"], mask=in_bytes("mask"), shape=shape)
    if site.kind == "constexpr_lut_to_dense":
        bits = SUB_BYTE_BITS.get(_type(parts["indices"].type).dtype, 8)
        if bits in _PACKED_WIDTHS and _size(parts["lut"]) == 2**bits:
            lut = _reshaped(parts["lut"], (2**bits,), weights)
            return _with(site, indices=in_bytes("indices"), lut=lut, shape=shape)
    if site.kind == "constexpr_blockwise_shift_scale":
        return _along_one_axis(site, parts, weights)
    return site.operation


def _along_one_axis(site: Site, parts: dict[str, Literal], weights: Weights) -> Operation:
    codes, grid = _type(parts["data"].type), fixed_shape(_type(parts["scale"].type))
    axis, count = int(np.argmax(grid)), math.prod(grid)
    is_per_channel = count == grid[axis] and count in (1, fixed_shape(codes)[axis])
    if codes.dtype not in ("int8", "uint8") or not is_per_channel:
        return site.operation
    sizes = (count,) if count > 1 else ()
    offset = parts.get("offset") or literal(np.zeros(sizes), codes.dtype)
    op = _with(
        site,
        quantized_data=parts["data"],
        scale=_reshaped(parts["scale"], sizes, weights),
        zero_point=_reshaped(offset, sizes, weights),
        axis=literal(axis, "int32"),
    )
    return replace(op, kind="constexpr_affine_dequantize")


def _parts(site: Site) -> dict[str, Literal]:
    """The op's operands by role. There are none if one of them is itself compressed."""
    parts = {role: x for role, x in site.operation.attributes.items() if role != "name"}
    for role, (x,) in site.arguments.items():
        if x.literal is None:
            return {}
        parts[role] = x.literal
    return parts


def _with(site: Site, **parts: Literal) -> Operation:
    name = {role: x for role, x in site.operation.attributes.items() if role == "name"}
    arguments = {role: (x,) for role, x in parts.items()}
    return replace(site.operation, arguments=dict(arguments), attributes=name)


def _changed(
    x: Literal, kind: TensorType, weights: Weights, change: Callable[[Array], Array]
) -> Literal:
    return lazy_literal(lambda: change(weights.values(x).ravel()), kind)


def _reshaped(x: Literal, shape: tuple[int, ...], weights: Weights) -> Literal:
    return _changed(x, replace(_type(x.type), shape=shape), weights, lambda y: y.reshape(shape))


def _size(x: Literal) -> int:
    return math.prod(fixed_shape(_type(x.type)))


def _type(kind: object) -> TensorType:
    assert isinstance(kind, TensorType)
    return kind
