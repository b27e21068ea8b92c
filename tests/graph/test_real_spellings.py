"""The recognisers on what PyTorch's exporters, optimum and coremltools write."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from graph.tools import found_in, has_its_sizes, lowered, normal
from ryzen.tools import Net, export
from torch import nn

from offchip.graph.rewrites.recognisers import GroupNorm, attention, gelu, linear, norm, silu


def forward(m, x, keep):
    def heads(y):
        return y.view(x.shape[0], x.shape[1], -1, 8).transpose(1, 2)

    def repeated(y):
        batch, count, tokens, width = y.shape
        return (
            y[:, :, None].expand(batch, count, 2, tokens, width).reshape(batch, -1, tokens, width)
        )

    h = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3) * m.norm.weight
    q, k, v = heads(m.q(h)), repeated(heads(m.k(h))), repeated(heads(m.v(h)))
    mask = keep[:, None, None, :] > 0
    first = F.scaled_dot_product_attention(q, k, v, mask)
    second = (first @ k.transpose(2, 3) / 4).masked_fill(~mask, -1e4).softmax(-1) @ v
    y = m.norm(second.transpose(1, 2).flatten(2))
    bent = 0.5 * y * (1 + torch.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y.pow(3))))
    y = F.gelu(y) + bent + y * torch.sigmoid(1.702 * y) + F.silu(y)
    return m.groups(y.transpose(1, 2))


@pytest.fixture(scope="module")
def block():
    torch.manual_seed(0)
    layers = {"q": nn.Linear(32, 32), "k": nn.Linear(32, 16), "v": nn.Linear(32, 16)}
    return Net(forward, norm=nn.LayerNorm(32), groups=nn.GroupNorm(4, 32), **layers)


def inputs(batch, tokens):
    keep = np.ones((batch, tokens), np.float32)
    keep[-1, 2:] = 0
    return {"x": normal(batch, tokens, 32), "keep": keep}


def holds_the_block(model, feed, tolerance=1e-5):
    def found(recogniser):
        return found_in(model, feed, recogniser, tolerance)

    first, second = found(attention)
    assert (first.scale, second.scale) == pytest.approx((8**-0.5, 0.25), rel=tolerance)
    assert [(len(it.masks), it.groups.size) for it in (first, second)] == [(1, 2), (1, 2)]
    rms, layer, groups = found(norm)
    assert (rms.centred, layer.centred, type(groups), groups.groups) == (False, True, GroupNorm, 4)
    assert all((rms.gamma, layer.gamma, layer.beta, groups.gamma, groups.beta))
    assert rms.epsilon == pytest.approx(1e-3, rel=tolerance)
    assert [it.form for it in found(gelu)] == ["tanh", "erf", "sigmoid"]
    assert len(found(silu)) == 1
    assert [it.bias.size for it in found(linear)] == [32, 16, 16]


@pytest.mark.parametrize(
    ("exporter", "opset"),
    [("torchscript", 14), ("torchscript", 20), ("dynamo", 18), ("dynamo", 23)],
)
def test_pytorchs_exporters_with_flexible_sizes(block, tmp_path, exporter, opset):
    example = {name: torch.tensor(x) for name, x in inputs(2, 5).items()}
    axes = {name: {0: "batch", 1: "tokens"} for name in example}
    model = lowered(
        export(block, example, tmp_path / "m.onnx", exporter, axes, opset_version=opset)
    )
    holds_the_block(model, feed := inputs(3, 7))
    has_its_sizes(model, feed)


@pytest.mark.parametrize(("target", "fp16"), [("iOS18", True), ("iOS16", False)])
def test_core_ml(block, tmp_path, target, fp16):
    import coremltools as ct

    feed = inputs(2, 5)
    ct.convert(
        torch.export.export(block, tuple(map(torch.tensor, feed.values()))).run_decompositions({}),
        inputs=[ct.TensorType(name, x.shape) for name, x in feed.items()],
        minimum_deployment_target=ct.target[target],
        compute_precision=ct.precision.FLOAT16 if fp16 else ct.precision.FLOAT32,
    ).save(str(path := tmp_path / "m.mlpackage"))
    model = lowered(path)
    feed = dict(zip((x.name for x in model.graph.inputs), feed.values(), strict=True))
    holds_the_block(model, feed, 1e-3 if fp16 else 1e-5)


def test_core_mls_own_ops_with_flexible_sizes(tmp_path):
    import converted
    from coremltools.converters.mil import Builder as mb

    def program(x, keep):
        x = mb.gelu(x=mb.layer_norm(x=x, axes=[-1]), mode="SIGMOID_APPROXIMATION")
        mask = mb.greater(x=keep, y=0.0)
        return mb.scaled_dot_product_attention(query=x, key=x, value=x, attn_mask=mask)

    model = lowered(
        converted.saved(converted.convert(program, (1, 2, None, 16), (None, None)), tmp_path)
    )
    feed = {"x": normal(1, 2, 5, 16), "keep": np.tri(5, dtype=np.float32)}
    ((it,), (_,), (_,)) = (found_in(model, feed, each) for each in (attention, norm, gelu))
    assert (it.scale, it.masks[0][1:4]) == (0.25, (True, -np.inf, True))


def test_a_long_group_norm_that_core_mls_lowering_sums_in_steps(tmp_path):
    import coremltools as ct

    x = normal(1, 8, 96, 96)
    traced = torch.jit.trace(Net(lambda m, x: m.norm(x), norm=nn.GroupNorm(2, 8)), torch.tensor(x))
    package = ct.convert(traced, inputs=[ct.TensorType("x", x.shape)])
    package.save(str(path := tmp_path / "m.mlpackage"))
    (it,) = found_in(lowered(path), {"x": x}, norm, 1e-4)
    assert it.groups == 2 and Counter(node.op_type for node in it.nodes)["ReduceMean"] > 2


@pytest.mark.slow
def test_optimums_minilm():
    hub = pytest.importorskip("huggingface_hub")
    model = lowered(Path(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")))
    ids = np.array([[101, 7592, 2088, 102, 0], [101, 2023, 2003, 2009, 102]])
    feed = {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": 0 * ids}
    found = [found_in(model, feed, each, 1e-4) for each in (attention, norm, gelu, linear)]
    assert list(map(len, found)) == [6, 13, 6, 36]
    assert {(it.query.dims[1], it.query.dims[3]) for it in found[0]} == {(12, 32)}
    has_its_sizes(model, feed)
