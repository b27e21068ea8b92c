"""Each SD op, in a meta as AMD writes one (without recorded tiles), against PyTorch."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ryzen.tools import bf16, in_blocks

import offchip
from offchip.formats.ryzen import buffers, meta
from offchip.formats.ryzen.meta import Attribute, Buffer, Meta, Op, Tensor
from offchip.formats.ryzen.packing import Conv, Gemm, MatMul


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def write_meta(folder, kind, inputs, outputs, constants=(), aux_info=None, **attributes):
    def tensor(label, shape, dtype="bfloat16"):
        size = int(np.prod(shape)) * buffers.ITEM_BYTES[dtype]
        return Tensor(label, buffers.ARGUMENT_IDS[label], dtype, list(shape), size)

    names = {
        "in": {f"x{i}": tensor("in", x.shape) for i, x in enumerate(inputs)},
        "const": {f"c{i}": tensor("const", [len(c)], "uint8") for i, c in enumerate(constants)},
        "out": {f"y{i}": tensor("out", y.shape) for i, y in enumerate(outputs)},
    }
    for (name, constant), data in zip(names["const"].items(), constants, strict=True):
        (folder / f"{name}.const").write_bytes(data)
        constant.file_name, constant.file_size = f"{name}.const", len(data)
    attrs = {name: Attribute.of(value) for name, value in attributes.items()}
    made = Meta(
        op_list=[Op("op", kind, *map(list, names.values()), attrs)],
        fused_tensors={k: Buffer(0, buffers.ARGUMENT_IDS[k], list(v)) for k, v in names.items()},
        tensor_map={name: t for group in names.values() for name, t in group.items()},
        aux_info=aux_info,
    )
    buffers.lay_out(made)
    meta.write(made, path := folder / "op_meta.json")
    return path


@pytest.fixture
def agrees(tmp_path):
    def check(kind, inputs, expected, constants=(), **attributes):
        outputs = expected if isinstance(expected, list) else [expected]
        path = write_meta(tmp_path, kind, inputs, outputs, constants, **attributes)
        model = offchip.load(path, precision="float32", cache=False)
        actual = model.predict({f"x{i}": x for i, x in enumerate(inputs)})
        for found, wanted in zip(actual.values(), outputs, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
        return model

    return check


class Layer:
    """A linear layer whose weights the packed form holds exactly."""

    def __init__(self, inputs, outputs):
        self.weight = in_blocks(torch.randn(inputs, outputs) / inputs**0.5, 0)
        self.bias, self.shape = bf16(torch.randn(outputs)), (inputs, outputs)
        part = Gemm(self.shape, (8, 16))
        self.bytes = part.pack(self.weight.numpy(), self.bias.numpy(), "toward-zero").tobytes()

    def __call__(self, x):
        return x @ self.weight + self.bias


def vector(*shape):
    return bf16(torch.randn(*shape))


def raw(*tensors):
    return b"".join(x.bfloat16().view(torch.int16).numpy().tobytes() for x in tensors)


def heads(x, count):
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def as_image(function, x):
    return function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


@pytest.mark.parametrize("kind", ["SDConv", "SDConv_bfp", "SDConvAdd"])
def test_conv(agrees, kind):
    x, weight, bias = (
        torch.randn(2, 7, 9, 12),
        in_blocks(torch.randn(20, 3, 2, 12)),
        torch.randn(20),
    )
    packed = Conv(weight.shape, (8, 16)).pack(weight.numpy(), bias.numpy(), "toward-zero")
    filters = weight.permute(0, 3, 1, 2)
    y = as_image(lambda x: F.conv2d(F.pad(x, (1, 0, 0, 2)), filters, bias, (2, 1)), x)
    inputs = [x, torch.randn_like(y)] if kind == "SDConvAdd" else [x]
    options = {"weight_shape": weight.shape, "strides": [2, 1], "pads": [0, 1, 2, 0]}
    agrees(kind, inputs, sum(inputs[1:], y), [packed.tobytes()], input_shape=x.shape, **options)


@pytest.mark.parametrize(
    ("options", "finish"),
    [
        ({}, lambda y: y),
        ({"nonlinear": "Gelu"}, F.gelu),
        ({"trans_head": 1, "head_num": 4}, lambda y: heads(y, 4)),
        ({"trans_head": 3, "head_num": 2}, lambda y: heads(y, 2)),
    ],
)
def test_gemm(agrees, options, finish):
    x, layer = torch.randn(2, 5, 16), Layer(16, 32)
    model = agrees("SDGemm", [x], finish(layer(x)), [layer.bytes], weight_shape=(16, 32), **options)
    assert any("recovered" in note for note in model._loaded.notes)
    assert any("guess" in note for note in model._loaded.notes) == ("trans_head" in options)


@pytest.mark.parametrize("kind", ["SDGemmRN", "SDGemm"])
def test_gemm_with_a_norm_for_each_head(agrees, kind):
    x, layer, scale = torch.randn(2, 5, 16), Layer(16, 32), vector(8)
    y = F.rms_norm(heads(layer(x), 4), [8], scale, 0.25)
    options = {"weight_shape": layer.shape, "head_num": 4, "trans_head": 2, "epsilon": 0.25}
    agrees(kind, [x], y, [layer.bytes + raw(scale)], **options)


@pytest.mark.parametrize("normed", [False, True])
def test_gemm_concat_puts_the_longer_sequence_first(agrees, normed):
    inputs, layers = [torch.randn(2, 3, 16), torch.randn(2, 6, 24)], [Layer(16, 32), Layer(24, 32)]
    parts, scales = [heads(f(x), 4) for f, x in zip(layers, inputs, strict=True)], vector(2, 8)
    if normed:
        parts = [F.rms_norm(y, [8], scale, 0.5) for y, scale in zip(parts, scales, strict=True)]
    blob = layers[0].bytes + layers[1].bytes + raw(scales) * normed
    options = {
        "weight_shape_0": (16, 32),
        "weight_shape_1": (24, 32),
        "head_num": 4,
        "epsilon": 0.5,
    }
    kind = "SDGemmRNConcat" if normed else "SDGemmConcat"
    agrees(kind, inputs, torch.cat(parts[::-1], 2), [blob], **options)


def test_modulations(agrees):
    e, x, r = torch.randn(2, 16), torch.randn(2, 5, 32), torch.randn(2, 5, 32)
    scale, shift = Layer(16, 32), Layer(16, 32)
    options = {"input_shape_0": [2, 1, 16], "weight_shape_0": (16, 32), "weight_shape_1": (16, 32)}
    y = x * scale(e)[:, None]
    blob = scale.bytes + shift.bytes
    model = agrees("SDGemmGemmMulAdd", [e, x], y + shift(e)[:, None], [blob], **options)
    assert any("follows a guess" in note for note in model._loaded.notes)
    agrees("SDGemmMulAdd_bfpbfbf", [e, x, r], r + y, [scale.bytes], **options)


def test_slice_gemm(agrees):
    x, layer = torch.randn(2, 9, 16), Layer(16, 32)
    options = {"slice_shape": x.shape, "input_shape": [2, 5, 16], "weight_shape": layer.shape}
    bounds = {"axes": 1, "start": 4, "end": 2**31 - 1, "step": 1}
    agrees("SDSliceGemm", [x], layer(x[:, 4:]), [layer.bytes], **options, **bounds)


def test_slice_knows_only_amds_two_cases(agrees):
    x = torch.randn(1, 1184, 8)
    for y in x[:, :1024], x[:, -160:]:
        agrees("SDSlice", [x], y, [bytes(128)], input_shape=x.shape, output_shape=y.shape)
    with pytest.raises(offchip.OffchipError, match="does not say where it starts"):
        agrees("SDSlice", [x], x[:, :7], [bytes(128)], output_shape=[1, 7, 8])


def test_matmul_runs_only_with_recorded_tiles(agrees):
    x, weight = torch.randn(1, 3, 8), vector(8, 6)
    packed = MatMul((8, 6), (4, 2)).pack(weight.numpy(), None, "nearest").tobytes()
    with pytest.raises(offchip.OffchipError, match=r"ambiguous.*aux_info\.offchip"):
        agrees("SDMatMul", [x], x @ weight, [packed], weight_shape=(8, 6))
    layout = {"c0": [{"kind": "matmul", "shape": [8, 6], "tile": [4, 2]}]}
    record = {"offchip": {"format_version": 1, "constants": layout}}
    agrees("SDMatMul", [x], x @ weight, [packed], weight_shape=(8, 6), aux_info=record)
    layout["c0"][0]["tile"] = [3, 2]
    with pytest.raises(offchip.OffchipError, match="a layout that does not fit"):
        agrees("SDMatMul", [x], x @ weight, [packed], weight_shape=(8, 6), aux_info=record)


def test_pointwise_ops(agrees):
    a, b, c, bias = torch.randn(2, 3, 8), torch.randn(2, 1, 8), torch.randn(2, 3, 8), vector(8)
    agrees("SDSilu", [a], F.silu(a), [bytes(256)])
    agrees("SDGelu", [a], F.gelu(a), [bytes(128)])
    agrees("SDAdd", [a, b.flatten()], a + b, b_shape=b.shape)
    agrees("SDAdd", [a], a + bias, [raw(bias)], is_bias_add=1, b_shape=[8])
    agrees("SDMul_bfp", [a, b], a * b)
    agrees("SDMulAdd", [a, b, c], a * b + c)
    agrees("SDConcat", [a, b], torch.cat([a, b], 1), axis=1)


def test_image_ops(agrees):
    x = torch.randn(2, 3, 5, 8)
    agrees("SDResize", [x], as_image(lambda x: F.interpolate(x, scale_factor=2), x), [bytes(256)])
    shuffled = as_image(lambda x: F.pixel_shuffle(x, 2), x)
    agrees("SDDepthToSpace", [x], shuffled, blocksize=2, mode="CRD")


def test_norms(agrees):
    x, (gamma, beta) = torch.randn(2, 3, 5, 8) + 1, vector(2, 8)
    y = F.layer_norm(x, [8], gamma, beta, 0.5)
    agrees("SDLayerNorm", [x], y, [raw(gamma), raw(beta)], epsilon=0.5, axis=-1)
    agrees("SDRMSNorm", [x], F.rms_norm(x, [8], gamma, 0.5), [raw(gamma)], epsilon=0.5)
    y = as_image(lambda x: F.group_norm(x, 2, gamma, beta, 0.5), x)
    agrees("SDGroupNorm", [x], y, [raw(gamma, beta)], groups=2, epsilon=0.5)
    agrees(
        "SDGroupNorm", [x], F.silu(y), [raw(gamma, beta)], groups=2, epsilon=0.5, nonlinear="Silu"
    )


@pytest.mark.parametrize("scale", [{}, {"scale": 0.75}])
def test_attention(agrees, scale):
    flat = [torch.randn(2, n, 16) for n in (3, 5, 5)]
    split = [heads(x, 2).contiguous() for x in flat]
    y = F.scaled_dot_product_attention(*split, **scale).transpose(1, 2).flatten(2)
    for kind in "SDMHA_VAE", "SDMHA":
        agrees(kind, flat, y, [bytes(512)], input_shape=[2, 3, 16, 5], num_heads=2, **scale)
    for kind in "SDMHA", "SDFlatMHA_bfp":
        agrees(kind, split, y, input_shape=[2, 3, 8, 5], **scale)


@pytest.mark.parametrize(("kind", "outputs"), [("SDDITSIBBF16", 2), ("SDDITTBBF16", 1)])
def test_dit_blocks(agrees, kind, outputs):
    whole, e, r = torch.randn(1, 168, 16), torch.randn(1, 16), torch.randn(1, 160, 16)
    g = [Layer(*shape) for shape in [(16, 16)] * 4 + [(16, 64), (64, 16)] + [(16, 16)] * 3]
    a, norms = whole[:, -160:], vector(2, 2, 16)
    h = r + g[1](e) * g[0](a)
    u = F.layer_norm(h, [16], *norms[0], 1e-6) * g[2](e) + g[3](e)
    h2 = h + g[6](e) * g[5](F.gelu(g[4](u)))
    y = F.layer_norm(h2, [16], *norms[1], 1e-6) * g[7](e) + g[8](e)
    data = [layer.bytes for layer in g]
    blob = b"".join([*data[:2], raw(norms[0]), *data[2:7], raw(norms[1]), *data[7:]])
    shapes = {"input_shape": a.shape, "input_shape1": e.shape, "output_shape": y.shape}
    agrees(kind, [whole if "SIB" in kind else a, e, r], [h2, y][-outputs:], [blob], **shapes)


def test_declared_rounds_to_bfloat16_and_to_blocks(tmp_path):
    powers = 2.0 ** torch.arange(-100, 120)[:, None]  # where a logarithm's floor goes wrong
    edges = [
        torch.tensor([top, 2**-7, 3 * 2**-7, -0.3, 0, 0.1, 0.2, 0.7]) for top in (1, 255 / 256)
    ]
    x = torch.cat([torch.randn(64, 8), torch.zeros(1, 8), *(powers * edge for edge in edges)])
    for dtype, expected in (
        ("bfloat16", bf16(x)),
        ("bfp16ebs8", in_blocks(bf16(x), -1, torch.round)),
    ):
        path = write_meta(tmp_path, "SDCastBf2Bfp", [x], [x], out_dtypes=dtype)
        for precision, wanted in ("declared", expected), ("float32", x), ("fast", x):
            actual = offchip.load(path, precision=precision).predict({"x0": x})["y0"]
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize(
    "name", ["../c0.const", "{outside}", "C:\\Users\\a\\c0.const", "cache\\..\\..\\c0.const"]
)
def test_a_constant_is_looked_for_only_within_the_models_folder(tmp_path, name):
    (folder := tmp_path / "model").mkdir()
    x, bias = torch.zeros(1, 8), vector(8)
    path = write_meta(folder, "SDAdd", [x], [x], [raw(bias)], is_bias_add=1, b_shape=[8])
    (outside := tmp_path / "c0.const").write_bytes(raw(bias + 1))
    document = json.loads(path.read_text())
    document["tensor_map"]["c0"]["file_name"] = name.format(outside=outside)
    path.write_text(json.dumps(document))
    np.testing.assert_array_equal(offchip.load(path).predict({"x0": x})["y0"][0], bias)
    (folder / "c0.const").unlink()
    with pytest.raises(offchip.OffchipError, match="is missing"):
        offchip.load(path)
