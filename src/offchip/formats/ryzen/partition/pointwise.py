"""Ops that work in any layout, and so follow that of their operands.

They are too light to repay two casts, so they go to the NPU only beside an op that is there.
"""

import operator
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.meta import Dim
from offchip.formats.ryzen.ops import SLICED_HEADS, SLICED_TAILS
from offchip.formats.ryzen.partition.editor import Declined, Editor, Perm, name_of
from offchip.formats.ryzen.partition.kernel import Constant, Kernel, Piece, kernel_of
from offchip.formats.ryzen.partition.layout import (
    channels_last,
    lineage,
    permuted,
    same_bytes,
    users,
)
from offchip.graph.nodes import attribute, attributes, only_reader, operands, result
from offchip.graph.rewrites import recognisers
from offchip.graph.rewrites.ops import Add, Concat, DepthToSpace, Gelu, Mul, Resize, Sigmoid, Slice
from offchip.graph.rewrites.patterns import Ints, Maybe, Op, Var
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

x = Var("x")
_SLICE = Slice(x, Var("starts"), Var("ends"), Ints("axes"))
_Elementwise = Op(
    *("Abs", "Add", "Clip", "Div", "Elu", "Erf", "Exp", "HardSigmoid", "HardSwish", "LeakyRelu"),
    *("Mish", "Mul", "Neg", "Relu", "Sigmoid", "Softplus", "Sub", "Tanh"),
)
_DUMMY, _SMALL_DUMMY = 128, 64
# The ways of saying that output pixel i is input pixel i // 2.
_DOUBLINGS = {("asymmetric", "floor"), ("asymmetric", "round_prefer_floor")} | {
    (coordinates, f"round_prefer_{way}")
    for coordinates in ("half_pixel", "pytorch_half_pixel")
    for way in ("floor", "ceil")
}


@rule(Sigmoid(x))
def silu(e: Editor, node: ir.Node, x: Value) -> None:
    """It starts from the sigmoid, which `in_the_npus_layout` would otherwise take first."""
    mul = only_reader(result(node))
    if mul is None or not (found := recognisers.silu.at(result(mul))) or found.core is not node:
        raise Declined("DynamicDispatch has a sigmoid only within SiLU")
    y = found.y
    perm = _layout(e, [x], y, mul)
    shape = permuted(x.dims, perm)
    kernel = Kernel("SDSilu", name_of(node), {"input_shape": shape, "output_shape": shape})
    kernel.attributes["weight_shape"], kernel.constants = [_DUMMY], [Constant.dummy(_DUMMY)]
    e.offload(y, kernel, [(x, perm)], perm)


@rule(Gelu(x, ...))
def gelu(e: Editor, node: ir.Node, x: Value) -> None:
    y = result(node)
    perm = _layout(e, [x], y)
    shape = e.tokens(permuted(x.dims, perm))
    kernel = Kernel("SDGelu", name_of(node), {"input_shape": shape, "output_shape": shape})
    kernel.constants = [Constant.dummy(_SMALL_DUMMY)]
    e.offload(y, kernel, [(x, perm)], perm)


@rule((Add | Mul)(...))
def binary(e: Editor, node: ir.Node) -> None:
    y = result(node)
    a, b = sorted(operands(node), key=lambda x: (x.weight is not None, x.dims != y.dims))
    if b.weight is not None and (node.op_type == "Mul" or b.size == 1):
        raise Declined("no layer before it can take the constant into its weights")
    if a.dims != y.dims:
        raise Declined("DynamicDispatch broadcasts only the second operand")
    perm = _layout(e, [a, b], y)
    if missing := y.rank - b.rank:
        b = e.g.Unsqueeze(b, list(range(missing)))
    shapes = {f"{k}_shape": permuted(x.dims, perm) for k, x in zip("abc", (a, b, y), strict=True)}
    kernel = Kernel(f"SD{node.op_type}", name_of(node), {**shapes})
    if node.op_type == "Add":
        kernel.attributes["is_bias_add"] = int(b.weight is not None)
    if b.weight is None:
        e.offload(y, kernel, [(a, perm), (b, perm)], perm)
        return
    addend = Piece.plain(b.weight.numpy().transpose(perm or range(y.rank)))
    kernel.constants, kernel.weight_dtypes = [Constant("addend", "uint16", [addend])], ["bfloat16"]
    e.offload(y, kernel, [(a, perm)], perm)


@rule(Concat(...))
def concat(e: Editor, node: ir.Node) -> None:
    parts, y = operands(node), result(node)
    if len(parts) != 2 or y.rank not in (3, 4):
        raise Declined("DynamicDispatch joins only two tensors, of three or four axes")
    perm, axis = _layout(e, parts, y), attribute(node, "axis") % y.rank
    shapes = {f"{k}_shape": permuted(x.dims, perm) for k, x in zip("abc", (*parts, y), strict=True)}
    kernel = Kernel(
        "SDConcat", name_of(node), {"axis": perm.index(axis) if perm else axis, **shapes}
    )
    e.offload(y, kernel, [(x, perm) for x in parts], perm)


@rule(Slice(x, ...))
def slice_(e: Editor, node: ir.Node, x: Value) -> None:
    y = result(node)
    if (run := token_run(e, y)) is None:
        raise Declined("DynamicDispatch slices only the second axis of three, from a known place")
    lengths = set(e.rows.sizes(y.dims[1]))
    is_head = run[0] == 0 and lengths <= set(SLICED_HEADS)
    if not (is_head or (run[1] == x.dims[1] and lengths <= set(SLICED_TAILS))):
        raise Declined(
            "DynamicDispatch's slice has no start, and knows only SD3's two runs of tokens"
        )
    _layout(e, [x], y)
    kernel = Kernel("SDSlice", name_of(node), {"input_shape": x.dims, "output_shape": y.dims})
    kernel.constants = [Constant("dummy", "uint8", [Piece.plain(np.zeros(_DUMMY // 2))])]
    e.offload(y, kernel, [(x, None)])


@rule(Resize(x, Maybe(Var("region")), Maybe(Var("scales")), ...))
def resize(e: Editor, node: ir.Node, x: Value, scales: Value | None = None) -> None:
    y = result(node)
    how = attribute(node, "coordinate_transformation_mode", "half_pixel")
    picks = attribute(node, "mode", "nearest") == "nearest"
    picks &= (how, attribute(node, "nearest_mode", "round_prefer_floor")) in _DOUBLINGS
    whole = scales is None or (scales.known is not None and not (scales.known % 1).any())
    doubled = (
        [x.dims[0], x.dims[1], *(e.rows.product([d, 2]) for d in x.dims[2:])]
        if x.rank == 4
        else None
    )
    if not (picks and whole and list(y.dims) == doubled):
        raise Declined("DynamicDispatch resizes only by doubling an image, to the nearest pixel")
    _layout(e, [x], y)
    perm = channels_last(4)
    shapes = {"a_shape": permuted(x.dims, perm), "c_shape": permuted(y.dims, perm)}
    kernel = Kernel("SDResize", name_of(node), {**shapes}, [Constant.dummy(_DUMMY)])
    e.offload(y, kernel, [(x, perm)], perm)


@rule(DepthToSpace(x, ...))
def depth_to_space(e: Editor, node: ir.Node, x: Value) -> None:
    y, perm = result(node), channels_last(4)
    _layout(e, [x], y)
    shapes = {"input_shape": permuted(x.dims, perm), "output_shape": permuted(y.dims, perm)}
    e.offload(
        y, Kernel("SDDepthToSpace", name_of(node), attributes(node) | shapes), [(x, perm)], perm
    )


@rule(_Elementwise(...))
def in_the_npus_layout(e: Editor, node: ir.Node) -> Value | None:
    """An op that stays on the CPU between two convolutions needs no transposes around it."""
    given, y = operands(node), result(node)
    variables = [x for x in given if x is not None and x.weight is None]
    if len(variables) != 1 or any(x and x.weight is not None and x.size != 1 for x in given):
        return None
    if variables[0].dims != y.dims or not (perm := _stored_order(e, variables[0])):
        return None
    moved = [e.transposed(x, perm) if x is variables[0] else x for x in given]
    (new,) = e.g.node(node.op_type, moved, attributes(node))
    if (replacement := new.producer()) is not None:
        replacement.metadata_props.update(node.metadata_props)
    return e.transposed(new, np.argsort(perm).tolist())


def token_run(e: Editor, y: Value) -> tuple[Dim, Dim] | None:
    """The start and the end of a slice that cuts only the tokens of [batch, tokens, width]."""
    if not (match := _SLICE.match(y)):
        return None
    x, starts, ends = match["x"], match["starts"], match["ends"]
    if not e.rows.knows(x) or x.rank != 3 or x.dims[::2] != y.dims[::2]:
        return None
    if not (chosen := np.array(match["axes"]) % 3 == 1).any():
        return None
    total, length = x.dims[1], y.dims[1]
    if starts.known is not None and (start := int(starts.known[chosen][0])) >= 0:
        return start, e.rows.combined(operator.add, start, length)
    if ends.known is not None and ends.known[chosen][0] >= max(e.rows.sizes(total)):
        first = e.rows.combined(operator.sub, total, length)
        return (first, total) if min(e.rows.sizes(first)) else None  # a row cannot hold a zero
    return None


def _layout(e: Editor, inputs: Sequence[Value], y: Value, *others: ir.Node) -> Perm:
    """The order of axes in which to work. Declines an op that has no neighbour on the NPU."""
    made_there = [x for x in inputs if kernel_of(lineage(e.rows, x)[0].producer())]
    if y.rank < 2 or not (made_there or any(map(kernel_of, users(y)))):
        raise Declined(
            "no op beside it is on the NPU, so casts would cost more than it does", *others
        )
    if whole := [x for x in (*made_there, *inputs) if x.dims == y.dims and x.weight is None]:
        if whole[0] in made_there:
            return _stored_order(e, whole[0])
    elif made_there and made_there[0].rank == y.rank:
        return _stored_order(e, made_there[0])
    wanted = [attribute(node, "perm") for node in y.consumers() if node.op_type == "Transpose"]
    return channels_last(y.rank) if y.rank > 2 and channels_last(y.rank) in wanted else None


def _stored_order(e: Editor, x: Value) -> Perm:
    """Channels-last, if `x` is a transposed view of a tensor that is stored so."""
    root = lineage(e.rows, x)[0]
    if x.rank < 3 or root in same_bytes(e.rows, x):
        return None
    return channels_last(x.rank) if root in same_bytes(e.rows, x, channels_last(x.rank)) else None
