"""Counts of what a function holds. They need neither its weights nor a lowering."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from offchip.formats.coreml.mil.program import (
    Blob,
    Block,
    Function,
    Literal,
    Operand,
    Operation,
    TensorType,
    Type,
)
from offchip.formats.coreml.mil.tensors import byte_count
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.pipeline import stage_bodies

# What each decoding op undoes, and the operands that may hold its bulk.
_DECODERS = {
    "constexpr_affine_dequantize": ("quantized", "quantized_data"),
    "constexpr_blockwise_shift_scale": ("quantized", "data"),
    "constexpr_sparse_blockwise_shift_scale": ("quantized", "nonzero_data"),
    "constexpr_lut_to_dense": ("palettized", "indices"),
    "constexpr_lut_to_sparse": ("palettized", "indices_nonzero_data"),
    "constexpr_sparse_to_dense": ("sparse", "nonzero_data"),
    "constexpr_cast": ("", "source_val"),
}


@dataclass
class WeightGroup:
    """The weights that are stored in one way."""

    compression: str  # "none", or such as "quantized" or "sparse + palettized"
    dtype: str  # of the bulk of the stored data: a palette's is that of its indices
    tensors: int = 0
    parameters: int = 0  # once decoded
    bytes: int = 0  # as stored, with scales, tables and masks


@dataclass(frozen=True)
class Summary:
    ops: dict[str, int]  # by kind, commonest first, without constants and their decoding
    precisions: dict[str, int]  # the same ops, by the type of their first result
    weights: list[WeightGroup]  # largest first


@dataclass(frozen=True)
class _Constant:
    type: Type
    parts: tuple[Literal, ...]  # what the file stores for it
    dtype: str
    compression: tuple[str, ...] = ()


def summarize(function: Function) -> Summary:
    computing = [op for op in operations(function.body) if not _is_constant(op)]
    results = (op.outputs[0].type for op in computing if op.outputs)
    precisions = Counter(result.dtype for result in results if isinstance(result, TensorType))
    return Summary(
        ops=dict(Counter(sorted(op.kind for op in computing)).most_common()),
        precisions=dict(precisions.most_common()),
        weights=_weight_groups(function.body),
    )


def declared_flops(function: Function) -> int:
    """A lower bound from the declared types, for a function that cannot be lowered."""
    types = {variable.name: variable.type for variable in function.body.inputs}
    total = 0
    for op in function.body.operations:
        types |= {variable.name: variable.type for variable in op.outputs}
        operands = {
            name: group[0].type if isinstance(group[0], Literal) else types[group[0]]
            for name, group in op.arguments.items()
            if group
        }
        with suppress(LookupError, ArithmeticError):  # a malformed op, or an unknown size
            total += 2 * _multiply_adds(op, operands)
    return total


def _multiply_adds(op: Operation, operands: dict[str, Type]) -> int:
    result = op.outputs[0].type
    if op.kind in ("linear", "conv", "conv_transpose"):
        sliding = operands["x"] if op.kind == "conv_transpose" else result
        return _elements(sliding) * math.prod(_sizes(operands["weight"])[1:])
    if op.kind == "matmul":  # [m, k] by [k, n], however they are transposed
        x, y, z = (math.prod(_sizes(t)[-2:]) for t in (operands["x"], operands["y"], result))
        return _elements(result) * math.isqrt(x * y // z)
    return 0


def _weight_groups(body: Block) -> list[WeightGroup]:
    groups: dict[tuple[str, str], WeightGroup] = {}
    counted: set[object] = set()  # a table or a blob may serve several weights
    constants = (constant for own in stage_bodies(body) for constant in _final_constants(own))
    for weight in filter(_is_weight, constants):
        key = " + ".join(weight.compression) or "none", weight.dtype
        group = groups.setdefault(key, WeightGroup(*key))
        group.tensors += 1
        group.parameters += _elements(weight.type)
        for part in weight.parts:
            identity = part.value if isinstance(part.value, Blob) else part
            if identity not in counted:
                counted.add(identity)
                group.bytes += _stored_bytes(part.type)
    return sorted(groups.values(), key=lambda group: -group.bytes)


def _final_constants(body: Block) -> list[_Constant]:
    """The constants that are not just a step in the decoding of another."""
    named: dict[str, _Constant] = {}
    inline: list[_Constant] = []
    decoded: set[Operand] = set()
    for op in operations(body):
        if not _is_constant(op):
            operands = (operand for group in op.arguments.values() for operand in group)
            inline += [_plain(operand) for operand in operands if isinstance(operand, Literal)]
            continue
        sources = op.attributes | {name: group[0] for name, group in op.arguments.items() if group}
        decoded.update(sources.values())
        parts = {
            name: _plain(source) if isinstance(source, Literal) else named[source]
            for name, source in sources.items()
            if name != "name" and (isinstance(source, Literal) or source in named)
        }
        named |= {output.name: _decoded(op.kind, output.type, parts) for output in op.outputs}
    return inline + [constant for name, constant in named.items() if name not in decoded]


def _plain(literal: Literal) -> _Constant:
    dtype = literal.type.dtype if isinstance(literal.type, TensorType) else ""
    return _Constant(literal.type, (literal,), dtype)


def _decoded(kind: str, result: Type, operands: dict[str, _Constant]) -> _Constant:
    method, bulk_name = _DECODERS.get(kind, ("", "val"))
    bulk = operands.get(bulk_name, _Constant(result, (), "unknown"))
    dtype = bulk.dtype
    if "lut" in operands and "shape" in operands:  # iOS 16 packs indices of any width into bytes
        dtype = f"uint{(_elements(operands['lut'].type) - 1).bit_length()}"
    methods = [method, *(inner for operand in operands.values() for inner in operand.compression)]
    parts = {id(part): part for operand in operands.values() for part in operand.parts}
    return _Constant(
        result, tuple(parts.values()), dtype, tuple(dict.fromkeys(filter(None, methods)))
    )


def _is_constant(op: Operation) -> bool:
    return op.kind == "const" or op.kind.startswith("constexpr_")


def _is_weight(constant: _Constant) -> bool:
    """Whether it is data, and not an op's setting such as a stride or an epsilon."""
    if constant.compression or any(isinstance(part.value, Blob) for part in constant.parts):
        return True
    return constant.dtype.startswith(("fp", "bf")) and _elements(constant.type) > 1


def _sizes(declared: Type) -> list[int]:
    """The shape, with zero for whatever is unknown."""
    known = declared.shape if isinstance(declared, TensorType) else None
    return [0] if known is None else [size or 0 for size in known]


def _elements(declared: Type) -> int:
    return math.prod(_sizes(declared))


def _stored_bytes(declared: Type) -> int:
    if not isinstance(declared, TensorType) or declared.dtype == "string":
        return 0
    return byte_count(declared.dtype, _elements(declared))
