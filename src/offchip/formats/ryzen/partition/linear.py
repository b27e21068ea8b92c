"""Convolutions and linear layers, and adaLN's modulation, which fuses two of the latter."""

from dataclasses import replace
from typing import cast

import numpy as np
import onnx_ir as ir

from offchip.errors import InputError
from offchip.formats.ryzen.bfp import BLOCK
from offchip.formats.ryzen.meta import BFP, Dim
from offchip.formats.ryzen.packing import round_up
from offchip.formats.ryzen.partition.affine import absorb_affine
from offchip.formats.ryzen.partition.editor import Declined, Editor, constant, explain, name_of
from offchip.formats.ryzen.partition.kernel import (
    Constant,
    Kernel,
    Piece,
    conv_part,
    gemm_part,
    kernel_of,
)
from offchip.formats.ryzen.partition.layout import channels_last, lineage
from offchip.formats.ryzen.partition.pointwise import token_run
from offchip.graph.builder import origin_of
from offchip.graph.nodes import attribute, only_reader, operands, result
from offchip.graph.rewrites.ops import AnyReshape, Conv, Pad, Slice
from offchip.graph.rewrites.patterns import Ints, Maybe, Op, Var, once
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value
from offchip.graph.weight import Weight
from offchip.spec import Array

_FEWEST_CHANNELS = 4

x, SDGemm = Var("x"), Op("SDGemm")
_CONTROL = AnyReshape.around(SDGemm(...))
_ZERO_PADDING = Pad(x, Ints("widths"), Maybe(0), Maybe(Ints("axes")))


@rule(Conv(x, Var("filters"), Maybe(Var("bias")), ...))
def conv(e: Editor, node: ir.Node, x: Value, filters: Value, bias: Value | None = None) -> None:
    weight, spatial = _weight(filters), x.rank - 2
    if spatial > 2:
        raise Declined("DynamicDispatch has no 3-D convolution")
    if attribute(node, "group", 1) != 1 or set(attribute(node, "dilations", [1])) != {1}:
        raise Declined("AMD lists no kernel for a grouped or dilated convolution")
    channels = weight.dims[1]
    if wrong := set(e.rows.sizes(x.dims[1])) - {channels}:
        raise InputError(f"{origin_of(node)} takes {channels} channels, and is given {min(wrong)}.")
    shift = None if bias is None else constant(bias, "bias")
    y, scale, shift = absorb_affine(result(node), 1, None, shift)
    auto_pad, pads = (
        attribute(node, "auto_pad", "NOTSET"),
        attribute(node, "pads", [0] * 2 * spatial),
    )
    if auto_pad == "NOTSET":
        x, pads = _without_padding(e, x, pads)
    x, channels = _with_more_channels(e, x, channels)
    flat = [1] * (2 - spatial)  # a 1-D convolution is a 2-D one of height 1
    part = conv_part((weight.dims[0], *flat, *weight.dims[2:], channels))

    def ordered() -> Array:
        values = weight.numpy().reshape(*weight.dims[:2], *part.shape[1:3]).transpose(0, 2, 3, 1)
        missing = part.shape[3] - weight.dims[1]
        return np.pad(
            values * scale.astype(np.float32)[:, None, None, None], [(0, 0)] * 3 + [(0, missing)]
        )

    def image(tensor: Value) -> list[Dim]:
        return [tensor.dims[0], *flat, *tensor.dims[2:], tensor.dims[1]]

    kernel = Kernel(
        "SDConv",
        name_of(node),
        {
            "auto_pad": auto_pad,
            "dilations": [1, 1],
            "group": 1,
            "kernel_shape": part.shape[1:3],
            "pads": pads if spatial == 2 else [0, pads[0], 0, pads[1]],
            "strides": flat + attribute(node, "strides", [1] * spatial),
            "input_shape": image(x),
            "output_shape": image(y),
            "weight_shape": part.shape,
        },
        [Constant("weights", BFP, [Piece(part, ordered, shift)])],
        [BFP, "float"],
    )
    e.offload(y, kernel, [(x, channels_last(x.rank))], channels_last(y.rank))


@rule(x @ Var("matrix"))
def linear(e: Editor, node: ir.Node, x: Value, matrix: Value) -> None:
    if matrix.weight is None or matrix.rank != 2:
        raise Declined("outside attention, DynamicDispatch multiplies only by a constant matrix")
    weight, (rows, columns) = matrix.weight, matrix.weight.dims
    if rows % BLOCK:
        raise Declined(f"its {rows} input features are not a multiple of {BLOCK}")
    y, scale, shift = absorb_affine(result(node), -1, None, None)
    shape = e.tokens(x.dims)
    piece = Piece(
        gemm_part(rows, columns), lambda: weight.numpy() * scale.astype(np.float32), shift
    )
    kernel = Kernel(
        "SDGemm",
        name_of(node),
        {"input_shape": shape, "output_shape": [*shape[:2], columns], "weight_shape": weight.dims},
        [Constant("weights", BFP, [piece])],
        [BFP, "bfloat16"],
    )
    kernel.attributes["bias_enable"] = 1
    if (gelu := only_reader(y)) and gelu.op_type == "Gelu":
        y, kernel.attributes["nonlinear"] = result(gelu), "Gelu"
    if not e.rows.knows(y):
        raise Declined("its result has a size that depends on the data")
    e.offload(y, kernel, [(x, None)])


@rule(SDGemm(Slice(x, ...).named("tokens")))
def sliced_linear(e: Editor, node: ir.Node, x: Value, tokens: Value) -> None:
    """A layer that reads a run of tokens, as those after joint attention do."""
    kernel = cast(Kernel, kernel_of(node))
    if "nonlinear" not in kernel.attributes and (run := token_run(e, tokens)):
        sliced = replace(kernel, type="SDSliceGemm", attributes=kernel.attributes.copy())
        sliced.attributes |= {"slice_shape": x.dims, "axes": 1}
        sliced.attributes |= {"start": run[:1], "end": run[1:], "step": 1}
        e.offload(result(node), sliced, [(x, None)])


@rule(once(x * Var("factor")) + Var("addend"))
def modulation(e: Editor, node: ir.Node, x: Value, factor: Value, addend: Value) -> None:
    """x * G0(e) + G1(e), which is adaLN's scale and shift, and r + G(e) * x, which is its gate."""
    y = result(node)
    if y.rank != 3 or x.dims != y.dims or x.weight is not None:
        return
    if (scale := _control(factor, y)) is None:
        return
    if (shift := _control(addend, y)) is not None and shift.inputs[0] is scale.inputs[0]:
        _fuse(e, node, "SDGemmGemmMulAdd", [scale, shift], [x])
    elif addend.dims == y.dims and addend.weight is None:
        _fuse(e, node, "SDGemmMulAdd", [scale], [x, addend])


def _control(x: Value, modulated: Value) -> ir.Node | None:
    """The SDGemm that gives `x` and nothing else, if `x` has one row for each sample."""
    shape = [modulated.dims[0], 1, modulated.dims[2]]
    if list(x.dims) != shape or not (match := _CONTROL.match(x)):
        return None
    if not all(only_reader(result(node)) for node in match.nodes):
        return None
    gemm = match.nodes[0]
    given = cast(Kernel, kernel_of(gemm)).attributes
    return gemm if "nonlinear" not in given and given["output_shape"] == shape else None


def _fuse(e: Editor, add: ir.Node, kind: str, gemms: list[ir.Node], inputs: list[Value]) -> None:
    y, layers = result(add), [cast(Kernel, kernel_of(node)) for node in gemms]
    shapes = [layers[0].attributes["input_shape"], *(x.dims for x in inputs)]
    pieces = [layer.constants[0].pieces[0] for layer in layers]
    kernel = Kernel(kind, name_of(add), {f"input_shape_{i}": s for i, s in enumerate(shapes)})
    kernel.attributes |= {f"weight_shape_{i}": piece.part.shape for i, piece in enumerate(pieces)}
    kernel.attributes |= {"output_shape": y.dims, "bias_enable": 1}
    kernel.constants, kernel.weight_dtypes = [Constant("weights", "uint8", pieces)], [BFP]
    e.offload(y, kernel, [(x, None) for x in (operands(gemms[0])[0], *inputs)])


def _weight(x: Value) -> Weight:
    if x.weight is None:
        raise Declined("its filters are computed, and DynamicDispatch needs constants")
    return x.weight


def _without_padding(e: Editor, x: Value, pads: list[int]) -> tuple[Value, list[int]]:
    """Zeros that a Pad adds around the image go into the convolution's own padding."""
    if not (match := _ZERO_PADDING.match(x)) or not e.rows.knows(source := match["x"]):
        return x, pads
    every = np.zeros((2, x.rank), int)
    every[:, match.names.get("axes", slice(None))] = np.reshape(match["widths"], (2, -1))
    if every[:, :2].any() or every.min() < 0:
        return x, pads
    return source, (every[:, 2:].ravel() + pads).tolist()


def _with_more_channels(e: Editor, x: Value, channels: int) -> tuple[Value, int]:
    """AMD's kernels take 4 channels, or a multiple of 8. The model's input is padded to fit."""
    wanted = _FEWEST_CHANNELS if channels <= _FEWEST_CHANNELS else round_up(channels, BLOCK)
    if wanted == channels or not lineage(e.rows, x)[0].is_graph_input():
        return x, channels
    widths = [0] * (2 * x.rank)
    widths[x.rank + 1] = wanted - channels
    padded = e.g.Pad(x, widths, 0.0)
    padded.shape = ir.Shape([x.dims[0], wanted, *x.dims[2:]])
    reason = f"it pads {channels} channels to the {wanted} that a convolution kernel takes"
    explain(cast(ir.Node, padded.producer()), reason)
    return padded, wanted
