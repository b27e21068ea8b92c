"""softmax(q k^T s) v, however the scale is spread over its factors."""

import math

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.packing import round_up
from offchip.formats.ryzen.partition.editor import (
    Declined,
    Editor,
    name_of,
    number,
    only_user,
    other_operand,
    rule,
)
from offchip.formats.ryzen.partition.kernel import Constant, Kernel, kernel_of
from offchip.formats.ryzen.partition.views import lineage, same_bytes
from offchip.graph.nodes import attribute, operands, producer, result, sole_producer
from offchip.graph.value import Value

_SWAP_HEADS = [0, 2, 1, 3]
_MASK_MULTIPLE = 256
_FLASH_QUERIES, _FLASH_KEYS = 256, 128  # from these lengths on, AMD uses its tiled kernel


@rule("Softmax")
def attention(e: Editor, node: ir.Node) -> None:
    weights, last = result(node), only_user(result(node), "MatMul")
    if last is None or operands(last)[0] is not weights or weights.rank not in (3, 4):
        raise Declined("the NPU has a softmax only within attention")
    scores, scale = _unscaled(operands(node)[0])
    first = sole_producer(scores, "MatMul")
    if first is None or attribute(node, "axis", -1) not in (-1, weights.rank - 1):
        raise Declined("the NPU's attention takes no mask or bias", last, *_products(scores))
    (q, q_scale), (keys, k_scale) = map(_unscaled, operands(first))
    v, y, scale = operands(last)[1], result(last), scale * q_scale * k_scale
    if not all(map(e.rows.knows, (q, keys, v, y))) or not scale > 0 or not _are_alike(q, keys, v):
        reason = "the NPU's attention needs queries, keys and values with the same heads and width"
        raise Declined(reason, first, last)
    batch, queries, width, length = q.dims[0], q.dims[-2], q.dims[-1], v.dims[-2]
    heads = int(q.dims[1]) if q.rank == 4 else 1
    kernel = Kernel("SDMHA_VAE", name_of(node), {"num_heads": heads})
    kernel.attributes["input_shape"] = [batch, queries, width, length]
    if not math.isclose(scale, int(width) ** -0.5, rel_tol=1e-6):
        kernel.attributes["scale"] = scale
    if heads == 1:
        longest = max(e.rows.sizes(length))
        mask = np.where(np.arange(round_up(longest, _MASK_MULTIPLE)) < longest, 0, -np.inf)
        kernel.constants, kernel.attributes["op_version"] = [Constant.vector("mask", mask)], "v1.0"
    elif min(e.rows.sizes(queries)) >= _FLASH_QUERIES and min(e.rows.sizes(length)) >= _FLASH_KEYS:
        kernel.type = "SDMHA"
        kernel.attributes |= {"op_version": "v2", "is_flash_mha": 1}
    else:
        kernel.type = "SDFlatMHA"
        kernel.attributes |= {"op_version": "v1.1", "is_flat_mha_1_1": 1}
    swap = [*range(q.rank - 2), q.rank - 1, q.rank - 2]
    with e.g.replacing(last):
        inputs = [q, e.transposed(keys, swap), v]
        new = e.insert(kernel, inputs, [batch, queries, heads * int(width)], last)
        if q.rank == 4:
            new = e.g.Reshape(new, [0, 0, heads, width])
            new.shape = ir.Shape([batch, queries, heads, width])
            new = e.transposed(new, _SWAP_HEADS)
    e.replace(y, new)


@rule("SDConcat", "SDFlatMHA", "SDLayerNorm", "SDMHA", "SDRMSNorm")
def heads_first(e: Editor, node: ir.Node) -> None:
    """A projection can write its heads first, which saves a trip to the CPU to transpose them."""
    for x in operands(node):
        root, *views = lineage(e.rows, x)
        kernel = kernel_of(producer(root, "SDGemm"))
        if kernel is None or any(len(each.uses()) > 1 for each in (root, *views)):
            continue
        if x.rank != 4 or root in same_bytes(e.rows, x):
            continue
        batch, heads, tokens, width = x.dims
        if not (isinstance(heads, int) and isinstance(width, int)):
            continue
        fits = kernel.attributes["output_shape"] == [batch, tokens, heads * width]
        if fits and root in same_bytes(e.rows, x, _SWAP_HEADS):
            kernel.attributes |= {"trans_head": 1, "head_num": heads}
            root.shape = x.shape
            e.replace(x, root)


def _unscaled(x: Value) -> tuple[Value, float]:
    """A tensor and the number that `x` is it times."""
    scale = 1.0
    while node := sole_producer(x, "Mul", "Div"):
        source = min(operands(node), key=lambda each: each.weight is not None)
        factor = number(other_operand(node, source))
        if not factor or source.shape != x.shape:
            break
        if node.op_type == "Div" and source is not operands(node)[0]:
            break
        x, scale = source, scale * (factor if node.op_type == "Mul" else 1 / factor)
    return x, scale


def _are_alike(q: Value, keys: Value, v: Value) -> bool:
    static = all(isinstance(d, int) for d in (*q.dims[1:-2], q.dims[-1]))
    same_heads = q.rank > 2 and q.dims[:-2] == keys.dims[:-2] == v.dims[:-2]
    return static and same_heads and q.dims[-1] == v.dims[-1]


def _products(masked: Value) -> list[ir.Node]:
    """The product of queries and keys, under a mask."""
    node = producer(masked, "Add", "Where")
    found = (producer(_unscaled(x)[0], "MatMul") for x in (operands(node) if node else ()))
    return [product for product in found if product is not None]
