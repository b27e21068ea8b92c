"""What each SD op computes. Activations are channels-last.

A suffix such as `_bfp` changes how tensors are stored, and not the arithmetic.
"""

import math
from collections.abc import Callable

from offchip.formats.ryzen.constants import DIT_BLOCKS
from offchip.formats.ryzen.meta import Dim
from offchip.formats.ryzen.step import Step
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_Function = Callable[[Builder, Step], Value | list[Value]]
LOWERINGS: dict[str, _Function] = {}

# SDSlice has no start. AMD's tests show these lengths to be the head and the tail of axis 1.
SLICED_HEADS, SLICED_TAILS = (1024, 4096), (154, 160)
_CHANNELS_FIRST, _CHANNELS_LAST, _SWAP_HEADS = [0, 3, 1, 2], [0, 2, 3, 1], [0, 2, 1, 3]
_DIT_EPSILON = 1e-6  # not in the attributes; diffusers' value


def lowering(*kinds: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(kinds, function))
        return function

    return register


@lowering("SDCastBfp2Bf", "SDCastBf2Bfp")
def cast(g: Builder, s: Step) -> Value:
    return s.input(0)


@lowering("SDSilu")
def silu(g: Builder, s: Step) -> Value:
    return _silu(g, s.input(0))


@lowering("SDGelu")
def gelu(g: Builder, s: Step) -> Value:
    return g.Gelu(s.input(0))


@lowering("SDAdd")
def add(g: Builder, s: Step) -> Value:
    constant = s.op.integer("is_bias_add", 0)
    return s.input(0, "a_shape") + (s.weight() if constant else s.input(1, "b_shape"))


@lowering("SDMul")
def mul(g: Builder, s: Step) -> Value:
    return s.input(0, "a_shape") * s.input(1, "b_shape")


@lowering("SDMulAdd")
def mul_add(g: Builder, s: Step) -> Value:
    return s.input(0, "a_shape") * s.input(1, "b_shape") + s.input(2, "c_shape")


@lowering("SDConcat")
def concat(g: Builder, s: Step) -> Value:
    return g.Concat(s.input(0, "a_shape"), s.input(1, "b_shape"), axis=s.op.integer("axis"))


@lowering("SDSlice")
def slice_(g: Builder, s: Step) -> Value:
    return _head_or_tail(g, s, s.input(0), s.op.dims("output_shape"))


@lowering("SDResize")
def resize(g: Builder, s: Step) -> Value:
    x = g.Transpose(s.input(0, "a_shape"), perm=_CHANNELS_FIRST)
    doubled = g.Resize(
        x, None, [1, 1, 2, 2], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    return _channels_last(g, s, doubled, "c_shape")


@lowering("SDDepthToSpace")
def depth_to_space(g: Builder, s: Step) -> Value:
    x = g.Transpose(s.input(0), perm=_CHANNELS_FIRST)
    y = g.DepthToSpace(x, blocksize=s.op.integer("blocksize"), mode=s.op.text("mode", "DCR"))
    return _channels_last(g, s, y)


@lowering("SDConv", "SDConvAdd")
def conv(g: Builder, s: Step) -> Value:
    op, (weight, bias) = s.op, next(s.weights)
    x, filters = (g.Transpose(each, perm=_CHANNELS_FIRST) for each in (s.input(0), weight))
    groups, auto_pad = op.integer("group", 1), op.text("auto_pad", "NOTSET")
    if x.dims[1] != int(filters.dims[1]) * groups:
        raise ValueError(f"its input has {x.dims[1]} channels, which its weight does not take")
    y = g.Conv(
        x,
        filters,
        bias,
        strides=op.integers("strides", [1, 1]),
        dilations=op.integers("dilations", [1, 1]),
        group=groups,
        auto_pad=auto_pad,
        pads=op.integers("pads", [0] * 4) if auto_pad == "NOTSET" else None,
    )
    y = _channels_last(g, s, y)
    return y + s.input(1, "input_shape1") if op.kind == "SDConvAdd" else y


@lowering("SDMatMul")
def matmul(g: Builder, s: Step) -> Value:
    return s.linear(s.input(0))


@lowering("SDGemm", "SDGemmRN")
def gemm(g: Builder, s: Step) -> Value:
    y, heads = _activated(g, s, s.linear(s.input(0))), s.op.integer("trans_head", 0)
    if s.op.kind == "SDGemmRN" or heads == 2:
        scale = s.weight()
        by_head = g.Reshape(y, [0, 0, -1, scale.dims[-1]])
        return g.Transpose(_rms_norm(g, s, by_head, scale), perm=_SWAP_HEADS)
    return _heads_first(g, y, s.op.integer("head_num")) if heads else y


@lowering("SDGemmConcat", "SDGemmRNConcat")
def gemm_concat(g: Builder, s: Step) -> Value:
    heads = s.op.integer("head_num")
    both = [_heads_first(g, s.linear(s.input(i, f"input_shape_{i}")), heads) for i in (0, 1)]
    if s.op.kind == "SDGemmRNConcat":
        both = [_rms_norm(g, s, y, s.weight()) for y in both]
    # The inputs are sorted, smaller first, and SD3 puts the larger (the image's tokens) first.
    return g.Concat(*reversed(both), axis=2)


@lowering("SDSliceGemm")
def slice_gemm(g: Builder, s: Step) -> Value:
    start, end = (g.vector(*map(s.symbols.size, s.op.dims(name))) for name in ("start", "end"))
    axes = s.op.integers("axes")
    x = g.Slice(s.input(0, "slice_shape"), start, end, axes, s.op.integers("step", [1] * len(axes)))
    return s.linear(s.symbols.shaped(x, s.op.dims("input_shape")))


@lowering("SDGemmGemmMulAdd")
def gemm_gemm_mul_add(g: Builder, s: Step) -> Value:
    """The 1 of adaLN's (1 + scale) is already in the first bias."""
    e, x = s.input(0, "input_shape_0"), s.input(1, "input_shape_1")
    return x * s.linear(e) + s.linear(e)


@lowering("SDGemmMulAdd")
def gemm_mul_add(g: Builder, s: Step) -> Value:
    e, x, residual = (s.input(i, f"input_shape_{i}") for i in range(3))
    return residual + s.linear(e) * x


@lowering("SDLayerNorm")
def layer_norm(g: Builder, s: Step) -> Value:
    return _layer_norm(g, s, s.input(0), s.op.number("epsilon", 1e-5))


@lowering("SDRMSNorm")
def rms_norm(g: Builder, s: Step) -> Value:
    return _rms_norm(g, s, s.input(0), s.weight())


@lowering("SDGroupNorm")
def group_norm(g: Builder, s: Step) -> Value:
    x, groups = g.Transpose(s.input(0), perm=_CHANNELS_FIRST), s.op.integer("groups")
    if groups < 1 or int(x.dims[1]) % groups:
        raise ValueError(f"{x.dims[1]} channels do not make {groups} groups")
    ones, zeros, epsilon = [1.0] * groups, [0.0] * groups, s.op.number("epsilon", 1e-5)
    flat = g.InstanceNormalization(g.Reshape(x, [0, groups, -1]), ones, zeros, epsilon=epsilon)
    normal = g.Reshape(flat, g.Shape(x))
    normal.shape = x.shape
    gamma, beta = (g.Reshape(s.weight(), [-1, 1, 1]) for _ in range(2))
    return g.Transpose(_activated(g, s, normal * gamma + beta), perm=_CHANNELS_LAST)


@lowering("SDMHA_VAE", "SDMHA", "SDFlatMHA")
def attention(g: Builder, s: Step) -> Value:
    batch, queries, width, keys = s.op.dims("input_shape")
    lengths = zip(s.inputs, (queries, keys, keys), strict=True)
    # The mask only hides padding, but it tells the older SDMHA, which is today's SDMHA_VAE.
    if s.op.kind == "SDMHA_VAE" or s.op.const_args:
        heads = s.op.integer("num_heads", 1)
        q, k, v = (
            _heads_first(g, s.symbols.shaped(x, [batch, n, width]), heads) for x, n in lengths
        )
    else:
        size = s.symbols.size
        q, k, v = (g.reshape(x, [size(batch), -1, size(n), size(width)]) for x, n in lengths)
        heads = 1
    scale = s.op.number("scale", 0) or 1 / math.sqrt(int(width) / heads)
    scores = g.MatMul(q * scale, g.Transpose(k, perm=[0, 1, 3, 2]))
    return g.Transpose(g.MatMul(g.Softmax(scores), v), perm=_SWAP_HEADS)


@lowering(*DIT_BLOCKS)
def dit_block(g: Builder, s: Step) -> list[Value]:
    """From attention's result to the next block's input. The weights are taken as they lie."""
    if s.op.kind == "SDDITSIBBF16":
        a = _head_or_tail(g, s, s.input(0, "slice_shape"), s.op.dims("input_shape"))
    else:
        a = s.input(0)
    e, residual = s.input(1, "input_shape1"), s.input(2, "input_shape2")
    e = g.Reshape(e, [0, 1, e.dims[-1]])
    attended = residual + s.linear(a) * s.linear(e)
    modulated = _layer_norm(g, s, attended, _DIT_EPSILON) * s.linear(e) + s.linear(e)
    hidden = attended + s.linear(g.Gelu(s.linear(modulated))) * s.linear(e)
    y = _layer_norm(g, s, hidden, _DIT_EPSILON) * s.linear(e) + s.linear(e)
    return [hidden, y][-len(s.op.out_args) :]


def _silu(g: Builder, x: Value) -> Value:
    return x * g.Sigmoid(x)


def _activated(g: Builder, s: Step, x: Value) -> Value:
    match s.op.text("nonlinear").lower(), s.op.integer("activation", 0):
        case ("silu", _) | ("", 1):
            return _silu(g, x)
        case "gelu", 0:
            return g.Gelu(x)
        case "", 0:
            return x
    raise NotImplementedError(f"the activation {s.op.text('nonlinear') or s.op.text('activation')}")


def _layer_norm(g: Builder, s: Step, x: Value, epsilon: float) -> Value:
    if s.op.integer("axis", -1) not in (-1, x.rank - 1):
        raise NotImplementedError("a layer norm over more than the last axis")
    return g.LayerNormalization(x, s.weight(), s.weight(), epsilon=epsilon)


def _rms_norm(g: Builder, s: Step, x: Value, scale: Value) -> Value:
    return x / g.Sqrt(g.ReduceMean(x * x, [-1]) + s.op.number("epsilon", 1e-6)) * scale


def _heads_first(g: Builder, x: Value, heads: int) -> Value:
    """From [batch, tokens, heads * width] to [batch, heads, tokens, width]."""
    if x.rank != 3 or heads < 1 or int(x.dims[2]) % heads:
        raise ValueError(f"a tensor of shape {list(x.dims)} does not make {heads} heads")
    return g.Transpose(g.Reshape(x, [0, 0, heads, int(x.dims[2]) // heads]), perm=_SWAP_HEADS)


def _channels_last(g: Builder, s: Step, x: Value, shape_attribute: str = "output_shape") -> Value:
    y = g.Transpose(x, perm=_CHANNELS_LAST)
    if len(s.op.texts(shape_attribute)) == 4:
        s.symbols.label(y, s.op.dims(shape_attribute))
    return y


def _head_or_tail(g: Builder, s: Step, x: Value, dims: tuple[Dim, ...]) -> Value:
    lengths = set(s.symbols.column(dims[1])) if len(dims) == x.rank == 3 else set()
    if lengths and x.dims[2] == dims[2]:
        length = g.vector(s.symbols.size(dims[1]))
        if lengths <= set(SLICED_HEADS):
            return g.Slice(x, [0], length, [1])
        if lengths <= set(SLICED_TAILS):
            return g.Slice(x, -length, g.size(x, 1), [1])
    raise NotImplementedError(f"a slice to {list(dims)}, as a meta does not say where it starts")
