"""The NPU's attention, which takes no mask, and the projections that feed it."""

import math

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.packing import round_up
from offchip.formats.ryzen.partition.editor import Declined, Editor, name_of
from offchip.formats.ryzen.partition.kernel import Constant, Kernel, kernel_of
from offchip.formats.ryzen.partition.layout import lineage, permuted, same_bytes
from offchip.graph.nodes import operands
from offchip.graph.rewrites import recognisers
from offchip.graph.rewrites.ops import Softmax
from offchip.graph.rewrites.patterns import Op
from offchip.graph.rewrites.recognisers import Attention
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

_SWAP_HEADS = [0, 2, 1, 3]
_MASK_MULTIPLE = 256
_FLASH_QUERIES, _FLASH_KEYS = 256, 128  # from these lengths on, AMD uses its tiled kernel


@rule(recognisers.attention.called("found"))
def attention(e: Editor, node: ir.Node, found: Attention) -> Value:
    if reason := _obstacle(e, found):
        products = (each for each in found.nodes if each.op_type in ("Einsum", "MatMul"))
        raise Declined(reason, found.core, *products)
    q, v, scale = found.query, found.value, found.scale
    batch, queries, width, length = q.dims[0], q.dims[-2], q.dims[-1], v.dims[-2]
    heads = int(q.dims[1]) if q.rank == 4 else 1
    kernel = Kernel("SDMHA_VAE", name_of(found.core), {"num_heads": heads})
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
    inputs = [q, e.transposed(*found.key), v]
    y = e.insert(kernel, inputs, [batch, queries, heads * int(width)], node)
    if q.rank == 3:
        return y
    y = e.g.Reshape(y, [0, 0, heads, width])
    y.shape = ir.Shape([batch, queries, heads, width])
    return e.transposed(y, _SWAP_HEADS)


@rule(Softmax(...))
def other_softmax() -> None:
    """It needs a later sweep than `attention`, which starts from a node past the softmax."""
    raise Declined("DynamicDispatch has a softmax only within attention")


@rule(Op("SDConcat", "SDFlatMHA", "SDLayerNorm", "SDMHA", "SDRMSNorm")(...))
def heads_first(e: Editor, node: ir.Node) -> None:
    """A projection can write its heads first, which saves a trip to the CPU to transpose them."""
    for x in operands(node):
        root, *views = lineage(e.rows, x)
        kernel = kernel_of(root.producer())
        if kernel is None or kernel.type != "SDGemm":
            continue
        if any(len(each.uses()) > 1 for each in (root, *views)):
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


def _obstacle(e: Editor, found: Attention) -> str | None:
    q, k, v = found.query, found.key.x, found.value
    if found.y.rank not in (3, 4):
        return "DynamicDispatch's attention takes only three or four axes"
    if found.masks:
        return "DynamicDispatch's attention takes no mask or bias"
    if found.zeroed != "nothing":
        return "DynamicDispatch's attention does not replace NaN"
    static = all(isinstance(d, int) for d in (*q.dims[1:-2], q.dims[-1]))
    keys = tuple(permuted(k.dims, found.key.perm))
    alike = q.dims[:-2] == keys[:-2] == v.dims[:-2] and q.dims[-1] == v.dims[-1]
    if not (static and alike and found.scale > 0 and all(map(e.rows.knows, (q, k, v)))):
        return "DynamicDispatch's attention needs the same heads and width for Q, K and V"
    return None
