"""The ops that quantise and dequantise: ONNX's own, and those that ONNX Runtime's quantiser writes.

A constant that is dequantised becomes a weight that keeps its codes. Anything else is spelled out
as arithmetic, or ONNX Runtime would quantise the activations that meet it too.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from offchip.formats.onnx.file_node import Extension, FileNode, Typed
from offchip.formats.onnx.ops import special, to_eight_bits
from offchip.formats.onnx.read import element_type
from offchip.graph.compression import Compressed, Reader
from offchip.graph.value import Value
from offchip.graph.weight import Weight
from offchip.spec import Array


@special("DequantizeLinear")
def dequantize_linear(node: FileNode) -> list[Typed]:
    code = node.attributes.get("output_dtype")
    declared = element_type(code, "its result") if code else node.operand(1).declared
    if compressed := _dequantised_constant(node):
        return [Typed(_as_value(node, compressed, declared), declared)]
    x = node.g.cast(node.operand(0).value, np.float32)
    if node.optional(2) is not None:
        x = x - _spread(node, 2)
    return [Typed(x * _spread(node, 1), declared)]


@special("QuantizeLinear")
def quantize_linear(node: FileNode) -> list[Typed]:
    g, zero = node.g, node.optional(2)
    code = node.attributes.get("output_dtype") or onnx.TensorProto.UINT8
    to = element_type(code, "its result") if zero is None else zero.declared
    scaled = g.cast(node.operand(0).value, np.float32) / _spread(node, 1)
    shift = 0.0 if zero is None else _spread(node, 2)
    if "int" not in to.name:
        return [Typed(to_eight_bits(g, scaled + shift, to, node.attributes.get("saturate", 1)), to)]
    bounds = ir.DataType.from_numpy(to)
    return [Typed(g.Clip(g.Round(scaled) + shift, float(bounds.min), float(bounds.max)), to)]


def matmul_n_bits(node: FileNode) -> list[Typed]:
    """A product with a weight of [N, K], in blocks along K. `accuracy_level` only allows less."""
    n, k, length = (node.attribute(name) for name in ("N", "K", "block_size"))
    bits, (x, declared) = _packed_bits(node), node.operand(0)
    if node.attributes.get("weight_prepacked"):
        raise NotImplementedError("weights that are packed for a GPU")
    if min(n, k, length) < 1:
        raise ValueError("N, K and block_size must be positive")
    blocks = math.ceil(k / length)
    codes = _unpacked(_constant(node, 1), bits, (n, blocks * length))
    compressed = Compressed(
        (n, k),
        (1, min(length, k)),
        bits,
        signed=False,
        codes=lambda: codes()[:, :k],
        scale=_reshaped(_constant(node, 2), (n, blocks)),
        offset=_zero_points(node, bits, (n, blocks)),
    )
    if node.optional(4) is not None:
        compressed = _regrouped(compressed, _constant(node, 4).numpy())
    y = node.g.MatMul(x, _as_value(node, compressed.transposed([1, 0]), declared))
    return [Typed(y if node.optional(5) is None else y + node.operand(5).value, declared)]


def gather_block_quantized(node: FileNode) -> list[Typed]:
    """Rows of a table that has blocks along one axis. Bytes hold several codes along the last."""
    data, declared = _constant(node, 0), node.operand(2).declared
    kind = node.operand(0).declared
    if not _is_code(kind) or not data.size:
        raise NotImplementedError(f"a table of {kind} with the shape {list(data.dims)}")
    in_bytes = kind == np.uint8
    bits = _packed_bits(node) if in_bytes else _bits(kind)
    shape = (*data.dims[:-1], data.dims[-1] * 8 // bits) if in_bytes else data.dims
    block, axis = [1] * len(shape), node.attributes.get("quantize_axis", 1)
    block[axis] = min(node.attributes.get("block_size", 128), shape[axis])
    if block[axis] < 1:
        raise ValueError("block_size must be positive")
    codes = _unpacked(data, bits, shape) if in_bytes else _integers(data, kind, shape)
    table = Compressed(shape, tuple(block), bits, _is_signed(kind), codes)
    table = replace(table, scale=_reshaped(_constant(node, 2), table.grid))
    if in_bytes:
        table = replace(table, offset=_zero_points(node, bits, table.grid))
    elif node.optional(3) is not None:
        table = replace(table, offset=_integers(_constant(node, 3), kind, table.grid))
    indices, along = node.operand(1).value, node.attributes.get("gather_axis", 0)
    return [Typed(node.g.Gather(_as_value(node, table, declared), indices, axis=along), declared)]


MICROSOFT: dict[str, Extension] = {
    "com.microsoft.DequantizeLinear": dequantize_linear,
    "com.microsoft.GatherBlockQuantized": gather_block_quantized,
    "com.microsoft.MatMulNBits": matmul_n_bits,
    "com.microsoft.QuantizeLinear": quantize_linear,
}


def _dequantised_constant(node: FileNode) -> Compressed | None:
    """The structure of a DequantizeLinear's result, if all its operands are constants."""
    (x, kind), zero = node.operand(0), node.optional(2)
    if not (_is_code(kind) and all(y is None or y.value.weight for y in node.inputs)):
        return None
    if not (x.rank and x.size):
        return None
    data, scale = _constant(node, 0), _constant(node, 1)
    block = list(data.dims)
    if scale.size > 1:
        axis, length = node.attributes.get("axis", 1), node.attributes.get("block_size")
        block = [1] * x.rank if length else block
        block[axis] = min(length or 1, data.dims[axis])
    if min(block) < 1:
        raise ValueError("block_size must be positive")
    codes = _integers(data, kind, data.dims)
    compressed = Compressed(data.dims, tuple(block), _bits(kind), _is_signed(kind), codes)
    grid = compressed.grid
    parts = [scale] if zero is None else [scale, _constant(node, 2)]
    if any(part.size != math.prod(grid) for part in parts) or (zero and zero.declared != kind):
        return None  # against the standard, but it may still broadcast
    offset = None if zero is None else _integers(parts[1], kind, grid)
    return replace(compressed, scale=_reshaped(scale, grid), offset=offset)


def _as_value(node: FileNode, compressed: Compressed, declared: np.dtype[Any]) -> Value:
    if declared.kind not in "fV":
        raise ValueError(f"its result must be real numbers, not {declared}")
    stored_dtype = declared if declared.itemsize == 2 else np.dtype(np.float32)

    def values() -> Array:
        with np.errstate(all="ignore"):
            return compressed.decoded().astype(stored_dtype, copy=False)

    return node.g.constant(Weight(values, compressed.shape, stored_dtype, compressed=compressed))


def _zero_points(node: FileNode, bits: int, grid: tuple[int, ...]) -> Reader:
    """Input 3 of ONNX Runtime's ops: packed like the codes, or floats, or else the middle code."""
    if node.optional(3) is None:
        return lambda: np.full(grid, 2 ** (bits - 1), np.uint8)
    given = _constant(node, 3)
    return (
        _unpacked(given, bits, grid) if given.stored_dtype == np.uint8 else _reshaped(given, grid)
    )


def _regrouped(compressed: Compressed, groups: Array) -> Compressed:
    """`groups` names the block that each index along K belongs to."""
    k, blocks = compressed.shape[1], compressed.grid[1]
    groups = groups.ravel()[:k]
    if groups.size < k or not 0 <= groups.min() <= groups.max() < blocks:
        raise ValueError(f"g_idx must name one of {blocks} blocks for each of {k} channels")
    if np.array_equal(groups, np.arange(k) // compressed.block[1]):
        return compressed
    scale, offset = compressed.scale, compressed.offset
    assert scale and offset
    return replace(
        compressed,
        block=(1, 1),
        scale=lambda: scale()[:, groups],
        offset=lambda: offset()[:, groups],
    )


def _constant(node: FileNode, index: int) -> Weight:
    if (weight := node.operand(index).value.weight) is None:
        raise NotImplementedError(f"this op where its input {index} is not a constant")
    return weight


def _packed_bits(node: FileNode) -> int:
    bits: int = node.attributes.get("bits", 4)
    if bits not in (2, 4, 8):
        raise NotImplementedError(f"codes of {bits} bits")
    return bits


def _is_code(kind: np.dtype[Any]) -> bool:
    return "int" in kind.name and _bits(kind) <= 16


def _is_signed(kind: np.dtype[Any]) -> bool:
    return kind.name.startswith("int")


def _bits(kind: np.dtype[Any]) -> int:
    return ir.DataType.from_numpy(kind).bitwidth


def _reshaped(x: Weight, shape: tuple[int, ...]) -> Reader:
    if x.size != math.prod(shape):
        raise ValueError(f"an operand has {x.size:,} elements, where it needs {list(shape)}")
    return lambda: x.stored().reshape(shape)


def _integers(x: Weight, kind: np.dtype[Any], shape: tuple[int, ...]) -> Reader:
    """As one of NumPy's own types. A folded QuantizeLinear leaves them in a working type."""
    read = _reshaped(x, shape)
    dtype = f"{'i' if _is_signed(kind) else 'u'}{kind.itemsize}"
    return lambda: read().astype(dtype, copy=False)


def _unpacked(packed: Weight, bits: int, shape: tuple[int, ...]) -> Reader:
    """Each byte holds several codes, the first in its low bits. Each row starts a new byte."""
    if packed.stored_dtype != np.uint8:
        raise ValueError(f"packed codes must be uint8, not {packed.stored_dtype}")
    *rows, length = shape
    read = _reshaped(packed, (*rows, math.ceil(length * bits / 8), 1))

    def unpack() -> Array:
        codes = read() >> np.arange(0, 8, bits, dtype=np.uint8)
        codes &= 2**bits - 1
        return np.asarray(codes.reshape(*rows, -1)[..., :length])

    return unpack


def _spread(node: FileNode, index: int) -> Value:
    """A scale or a zero point, shaped to broadcast over the first operand."""
    g, x = node.g, node.operand(0).value
    given = g.cast(node.operand(index).value, np.float32)
    if given.size == 1:
        return g.reshape(given, [])
    axis = range(x.rank)[node.attributes.get("axis", 1)]
    if not (block := node.attributes.get("block_size")):
        return g.Reshape(given, [-1] + [1] * (x.rank - 1 - axis))
    if x.weight and (weight := given.weight) and _has_blocks(x.weight, weight, axis, block):
        places = np.arange(x.weight.dims[axis]) // block  # so that a weight stays a constant
        spread = Weight(lambda: weight.numpy().take(places, axis), x.weight.dims, np.float32)
        return g.constant(spread)
    return g.Gather(given, g.Range(0, g.Squeeze(g.size(x, axis)), 1) / block, axis=axis)


def _has_blocks(x: Weight, scale: Weight, axis: int, block: int) -> bool:
    grid = list(x.dims)
    grid[axis] = math.ceil(grid[axis] / block)
    return list(scale.dims) == grid
