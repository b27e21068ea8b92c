import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from ryzen import networks
from ryzen.tools import (
    EXPORTERS,
    Net,
    cpu_ops,
    decibels,
    export,
    metas,
    op_types,
    partitioned,
    predict,
    with_decoded_weights,
)
from torch import nn

import offchip
from offchip.formats.ryzen import bundle, offload
from offchip.formats.table import format_of

AUTOENCODER_OPS = {"SDConv": 4, "SDGroupNorm": 2, "SDAdd": 2, "SDGemm": 4, "SDMHA_VAE": 1}
BOUNDARY = {"Pad": 1, "Transpose": 2, "CastAvx": 2, "Slice": 1}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def split(tmp_path):
    """Exports and partitions a model, and checks the result against PyTorch."""

    def run(model, exporter="torchscript", least=50, options=None, **inputs):
        path = export(model, inputs, tmp_path / "model.onnx", exporter, **options or {})
        folder, report = partitioned(path)
        assert [
            f for f in format_of(folder / "replaced.onnx").findings() if f.severity != "note"
        ] == []
        expected = with_decoded_weights(model)(*inputs.values())
        expected = expected if isinstance(expected, tuple) else [expected]
        for actual, wanted in zip(predict(folder, inputs, "float32"), expected, strict=True):
            assert decibels(actual, wanted) > least
        return folder, report

    return run


def reasons(folder):
    found = offload.reasons(bundle.read_wrapper(folder / "replaced.onnx"))
    return {node.op_type: node.reason for node in found}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_an_autoencoder_is_one_partition(split, exporter):
    model, x = networks.autoencoder(), torch.randn(2, 3, 12, 16)
    folder, report = split(model, exporter, least=100, x=x)
    assert op_types(folder) == AUTOENCODER_OPS
    assert (report.npu_nodes, cpu_ops(report)) == (1, BOUNDARY)
    assert 40 < decibels(predict(folder, {"x": x})[0], with_decoded_weights(model)(x)) < 60
    assert offchip.load(folder)._loaded.notes == []  # nothing was guessed
    onnx.checker.check_model(folder / "replaced.onnx")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_transformer_block_runs_in_bfp_between_its_norms_and_its_gates(split, exporter):
    model, inputs = networks.transformer(), {"x": torch.randn(2, 16, 32), "e": torch.randn(2, 32)}
    folder, report = split(model, exporter, **inputs)
    assert op_types(folder) == {
        "SDSilu": 1,
        "SDLayerNorm_bfbfp": 2,
        "SDGemmGemmMulAdd_bfp": 2,
        "SDGemm_bfp": 6,
        "SDFlatMHA_bfp": 1,
        "SDGemmMulAdd_bfpbfbf": 2,
    }
    assert (report.npu_nodes, cpu_ops(report)) == (1, {"CastAvx": 3})
    assert decibels(predict(folder, inputs)[0], model(*inputs.values())) > 40


def test_bfp_needs_sizes_that_are_multiples_of_eight(split):
    folder, _ = split(networks.transformer(), x=torch.randn(2, 15, 32), e=torch.randn(2, 32))
    assert not any("bfp" in kind.lower() for kind in op_types(folder))


def test_bfp_is_cast_where_ops_disagree_and_never_leaves_a_partition(split):
    def forward(m, x, e):
        y = m.before(x) * m.scale(e)[:, None] + m.shift(e)[:, None]
        return m.after(y.relu()) + m.beside(y)

    names = "before", "scale", "shift", "after", "beside"
    model = Net(forward, **{name: nn.Linear(16, 16) for name in names})
    folder, report = split(model, x=torch.randn(1, 8, 16), e=torch.randn(1, 16))
    assert report.npu_nodes == 2
    assert (op_types(folder)["SDCastBf2Bfp"], op_types(folder)["SDCastBfp2Bf"]) == (1, 2)
    tensors = [tensor for meta in metas(folder) for tensor in meta["tensor_map"].values()]
    assert {t["dtype"] for t in tensors if t["packed_buffer_label"] in ("in", "out")} == {
        "bfloat16"
    }


@pytest.mark.parametrize("narrow", [nn.LayerNorm, lambda n: nn.Linear(8, n)])
def test_a_tensor_too_narrow_for_bfp_is_cast_in_its_readers_shape(split, narrow):
    def forward(m, x, e):
        return m.first(x).view(1, 8, 16) * m.scale(e) + m.shift(e)

    model = Net(forward, first=narrow(4), scale=nn.Linear(8, 16), shift=nn.Linear(8, 16))
    inputs = {"x": torch.randn(1, 32, model.first.weight.shape[-1]), "e": torch.randn(1, 1, 8)}
    folder, _ = split(model, **inputs)
    assert decibels(predict(folder, inputs)[0], model(*inputs.values())) > 30


def test_weights_that_come_from_other_weights_are_worked_out(split):
    def forward(m, x):
        first, second = m.shared.weight.split(8)
        x = F.linear(x, first + m.up.weight @ m.down.weight)
        return F.linear(x, second / second.norm(dim=1, keepdim=True))

    model = Net(forward, shared=nn.Linear(8, 16), up=nn.Linear(2, 8), down=nn.Linear(8, 2))
    options = {"do_constant_folding": False}
    folder, report = split(model, least=25, options=options, x=torch.randn(3, 8))
    assert (op_types(folder), cpu_ops(report)) == ({"SDGemm": 2}, {"CastAvx": 2})


def test_a_resnet_is_split_at_its_relus_without_transposes_between(split):
    # Its batch norms are folded before the weights round, so these are not the decoded weights.
    folder, report = split(networks.resnet18(8, 10), least=25, x=torch.randn(1, 3, 64, 64))
    assert op_types(folder) == {"SDConv": 20, "SDAdd": 8, "SDGemm": 1}
    assert report.npu_nodes == 18  # one more than the ReLUs on its longest path
    assert cpu_ops(report)["Transpose"] == 4  # at the input, and for the two poolings
    assert reasons(folder)["Relu"] == "DynamicDispatch has no SD op for Relu"


def test_a_unet_stays_channels_last_throughout(split):
    folder, report = split(networks.unet(), x=torch.randn(2, 4, 8, 6), t=torch.randn(2, 8))
    assert {"SDResize", "SDConcat", "SDDepthToSpace", "SDSilu"} <= set(op_types(folder))
    assert (report.npu_nodes, cpu_ops(report)) == (1, {"CastAvx": 3, "Transpose": 2})


def test_ops_that_need_no_cpu_between_them_share_a_partition(split):
    def forward(m, x):
        a, b = m.a(x), m.b(x)
        return m.c(a.relu()) + b, m.d(b.sin()), a

    model = Net(forward, **{name: nn.Linear(8, 8) for name in "abcd"})
    folder, _ = split(model, x=torch.randn(3, 8))
    assert sorted(len(meta["op_list"]) for meta in metas(folder)) == [2, 3]


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_norms_and_gelu_are_recognised_when_spelled_out(split, approximate):
    def forward(m, x):
        x = F.gelu(m.linear(m.norm(x)), approximate=approximate)
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3) * 2

    model = Net(forward, norm=nn.LayerNorm(16), linear=nn.Linear(16, 16))
    folder, report = split(model, options={"opset_version": 13}, x=torch.randn(2, 5, 16))
    assert op_types(folder) == {"SDLayerNorm": 1, "SDGemm": 1, "SDRMSNorm": 1}
    assert cpu_ops(report) == {"CastAvx": 2}


def test_the_ops_of_opset_23_are_recognised(split):
    def forward(m, x):
        q = m.linear(m.norm(x)).unflatten(-1, (2, 8)).transpose(1, 2)
        return F.scaled_dot_product_attention(q, q, q, scale=0.2)

    model = Net(forward, norm=nn.RMSNorm(16), linear=nn.Linear(16, 16))
    folder, _ = split(model, "dynamo", 40, {"opset_version": 23}, x=torch.randn(2, 256, 16))
    assert op_types(folder) == {"SDRMSNorm": 1, "SDGemm": 1, "SDMHA": 1}


def test_one_dimensional_convolutions_and_constants(split):
    def forward(m, x):
        x = m.second(m.norm(m.first(F.pad(x, (2, 0)))))
        return x + torch.linspace(-4, 4, 33)[:9]

    layers = {"first": nn.Conv1d(17, 12, 3), "norm": nn.InstanceNorm1d(12)}
    folder, report = split(
        Net(forward, second=nn.Conv1d(12, 5, 1), **layers), x=torch.randn(2, 17, 9)
    )
    assert op_types(folder) == {"SDConv": 2, "SDGroupNorm": 1, "SDAdd": 1}
    assert metas(folder)[0]["op_list"][0]["attrs"]["weight_shape"]["value"] == [
        "12",
        "1",
        "3",
        "24",
    ]
    assert report.npu_nodes == 1


def test_sd3s_runs_of_tokens_are_sliced_on_the_npu(split):
    def forward(m, x):
        x = m.linear(x)
        return x[:, :1024], x[:, 1024:], x[:, 3:163]

    folder, report = split(Net(forward, linear=nn.Linear(8, 8)), x=torch.randn(1, 1184, 8))
    assert (op_types(folder)["SDSlice"], cpu_ops(report)["Slice"]) == (2, 1)


def test_joint_attention_over_two_sequences_is_one_partition(tmp_path):
    def forward(m, image, text):
        def joined(name, norm):
            both = (getattr(m, f"{name}{i}")(x) for i, x in enumerate((image, text)))
            return torch.cat([norm(y.unflatten(-1, (2, 8)).transpose(1, 2)) for y in both], 2)

        y = F.scaled_dot_product_attention(
            joined("q", m.norm), joined("k", m.norm), joined("v", nn.Identity())
        )
        y, split = y.transpose(1, 2).flatten(2), image.shape[1]
        return m.o0(y[:, :split]), m.o1(y[:, split:])

    layers = {f"{name}{i}": nn.Linear(16, 16) for name in "qkvo" for i in (0, 1)}
    model, text = Net(forward, norm=nn.LayerNorm(8), **layers), torch.randn(2, 3, 16)
    inputs, axes = {"image": torch.randn(2, 5, 16), "text": text}, {"image": {1: "n"}}
    path = export(model, inputs, tmp_path / "m.onnx", axes=axes)
    folder, report = partitioned(path, [{"n": 5}, {"n": 9}])
    assert (report.npu_nodes, cpu_ops(report)) == (1, {"CastAvx": 4})
    for image in torch.randn(2, 5, 16), torch.randn(2, 9, 16):
        actual = predict(folder, {"image": image, "text": text}, "float32")
        assert min(map(decibels, actual, with_decoded_weights(model)(image, text))) > 100


def masked(m, x):
    return (x @ x.transpose(1, 2) + torch.ones(8, 8).tril().log()).softmax(-1) @ x


@pytest.mark.parametrize(
    ("function", "kind", "reason"),
    [
        (lambda m, x: F.conv1d(x, torch.ones(8, 1, 3), groups=8), "Conv", "grouped"),
        (lambda m, x: x[..., :5] @ torch.ones(5, 4), "MatMul", "5 input features"),
        (masked, "Softmax", "no mask"),
        (lambda m, x: F.layer_norm(x[None], x.shape), "LayerNormalization", "only over the last"),
        (lambda m, x: F.interpolate(x[None], scale_factor=3.0), "Resize", "only by doubling"),
        (lambda m, x: x.sin() * x.cos(), "Mul", "no op beside it"),
        (lambda m, x: x[x[..., 0] > 0] @ torch.ones(8, 8), "MatMul", "depends on the data"),
    ],
)
def test_what_the_npu_cannot_take_stays_on_the_cpu_with_its_reason(split, function, kind, reason):
    folder, _ = split(Net(function), x=torch.randn(2, 8, 8))
    assert reason in reasons(folder)[kind]


def test_a_branch_may_read_what_the_npu_made(tmp_path):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(8, 8), nn.Linear(8, 8)

        def forward(self, x):
            y = self.first(x)
            return self.last(y.sin() if x.sum() > 0 else y.cos())

    model, x = Gated(), torch.ones(2, 8)
    folder, report = partitioned(export(torch.jit.script(model), {"x": x}, tmp_path / "m.onnx"))
    assert (report.npu_nodes, cpu_ops(report)["If"]) == (2, 1)
    for given in x, -x:
        expected = with_decoded_weights(model)(given)
        assert decibels(predict(folder, {"x": given}, "float32")[0], expected) > 100


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_flexible_axes_become_shape_rows(tmp_path, exporter):
    model, axes = networks.autoencoder(), {"x": {0: "batch", 2: "h", 3: "w"}}
    path = export(model, {"x": torch.randn(2, 3, 12, 16)}, tmp_path / "m.onnx", exporter, axes)
    sizes = [(8, 12), (12, 8), (16, 16)]
    folder, report = partitioned(path, [{"batch": 2, "h": h, "w": w} for h, w in sizes])
    assert (op_types(folder), cpu_ops(report)) == (AUTOENCODER_OPS, BOUNDARY)
    first = metas(folder)[0]["dynamic_shape_list"][0]
    assert sorted(first.values()) == [2, 4, 6, 8, 12, 24]
    assert (first["floor(h/2)"], first["floor(w/2)"]) == (4, 6)
    loaded = offchip.load(folder, precision="float32")
    for size in sizes:
        (actual,) = loaded.predict({"x": (x := torch.randn(2, 3, *size))}).values()
        assert decibels(actual, with_decoded_weights(model)(x)) > 100
    with pytest.raises(offchip.OffchipError, match=r"nearest first: \[2, 3, 12, 8\], "):
        loaded.predict({"x": np.zeros((2, 3, 14, 8))})


def test_the_fused_engine_runs_every_shape_row(tmp_path):
    def forward(m, x):
        return m.linear(m.conv(x).flatten(2).transpose(1, 2)[:, -4:])

    model = Net(forward, conv=nn.Conv2d(4, 8, 1, 2), linear=nn.Linear(8, 8))
    axes = {"x": {1: "c", 2: "h", 3: "w"}}
    path = export(model, {"x": torch.randn(1, 4, 6, 8)}, tmp_path / "m.onnx", axes=axes)
    shapes = [1, 4, 6, 8], [1, 4, 4, 3]  # in the second, the last four tokens are the first four
    others = ([1, 4, 4, w] for w in range(5, 23))  # as many rows as SD3 has
    folder, _ = partitioned(path, [{"x": shape} for shape in (*shapes, *others)])
    assert [f for f in format_of(folder / "replaced.onnx").findings() if f.severity != "note"] == []
    loaded = offchip.load(folder, precision="declared", engine="fused", cache=False)
    for x in map(torch.randn, shapes):
        (actual,) = loaded.predict({"x": x}).values()
        assert decibels(actual, with_decoded_weights(model)(x)) > 40
    with pytest.raises(offchip.OffchipError, match="takes 4 channels, and is given 3"):
        partitioned(path, [{"x": [1, 3, 6, 8]}])


def test_an_axis_that_is_named_like_a_size_is_refused(tmp_path):
    path = export(
        nn.Linear(8, 8), {"x": torch.ones(2, 8)}, tmp_path / "m.onnx", axes={"x": {0: "7"}}
    )
    with pytest.raises(offchip.OffchipError, match="axis is named '7'"):
        partitioned(path, [{"7": 2}, {"7": 3}])


def test_measuring_a_tensor_does_not_fetch_it_from_the_npu(tmp_path):
    def forward(m, x):
        y = m.conv(x)
        return y + torch.arange(y.shape[3]).float().sin()

    model, axes = Net(forward, conv=nn.Conv2d(4, 8, 3)), {"x": {3: "w"}}
    path = export(model, {"x": torch.randn(1, 4, 5, 9)}, tmp_path / "m.onnx", axes=axes)
    folder, report = partitioned(path, [{"w": 9}, {"x": [1, 4, 5, 20]}])
    assert (report.npu_nodes, report.fused_ops) == (1, 2)
    for x in torch.randn(1, 4, 5, 9), torch.randn(1, 4, 5, 20):
        assert (
            decibels(predict(folder, {"x": x}, "float32")[0], with_decoded_weights(model)(x)) > 100
        )


def test_rounding_to_nearest_is_more_accurate(tmp_path):
    model, inputs = networks.autoencoder(), {"x": torch.randn(1, 3, 16, 16)}
    path, expected = export(model, inputs, tmp_path / "m.onnx"), model(inputs["x"])
    truncated, nearest = (
        decibels(predict(partitioned(path, rounding=rounding)[0], inputs, "float32")[0], expected)
        for rounding in ("toward-zero", "nearest")
    )
    assert nearest > truncated + 6  # half the error, and no bias in it


@pytest.mark.parametrize("name", ["autoencoder", "transformer"])
def test_core_ml_models_partition_alike(tmp_path, name):
    import coremltools as ct

    shapes = {"autoencoder": {"x": (1, 3, 8, 12)}, "transformer": {"x": (1, 8, 32), "e": (1, 32)}}
    model, inputs = getattr(networks, name)(), {k: torch.randn(v) for k, v in shapes[name].items()}
    ct.convert(
        torch.export.export(model, tuple(inputs.values())).run_decompositions({}),
        inputs=[ct.TensorType(key, x.shape) for key, x in inputs.items()],
        minimum_deployment_target=ct.target.iOS18,
        compute_precision=ct.precision.FLOAT32,
    ).save(str(path := tmp_path / "m.mlpackage"))
    folder, report = partitioned(path)
    twin, _ = partitioned(export(model, inputs, tmp_path / "twin.onnx"))
    assert (report.npu_nodes, op_types(folder)) == (1, op_types(twin))
    fed = dict(zip(offchip.load(folder).inputs, inputs.values(), strict=True))
    assert (
        decibels(predict(folder, fed, "float32")[0], with_decoded_weights(model)(*fed.values()))
        > 50
    )
