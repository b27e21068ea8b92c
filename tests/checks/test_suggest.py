"""The printed selector is given to coremltools, and the new model is held to PyTorch."""

import runpy
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
import torch
from torch import nn

import offchip

EXAMPLE = Path(__file__).parents[2] / "examples" / "fix_nan.py"
pytestmark = pytest.mark.filterwarnings("ignore")


class Square(nn.Module):
    def forward(self, x):
        return x / torch.sqrt(torch.mean(x * x, -1, keepdim=True))


class Masked(nn.Module):
    def forward(self, x):
        return (x + (x < 0).float() * torch.finfo(torch.float32).min).softmax(-1)


class Buffered(nn.Module):
    """Its mask goes in the weight file, and covers the whole first row."""

    def forward(self, x):
        return (x + torch.full((8, 32), torch.finfo(torch.float32).min).triu()).softmax(-1)


class Compared(nn.Module):
    def forward(self, x):
        return torch.where(x + 3000 > 3000, x.cos(), x.sin())


class Cancelling(nn.Module):
    def forward(self, x):
        return torch.tanh(((x.sin() + 3000) * 2 - 6000).cos())


class Transformer(nn.Module):
    """A pre-norm block, with an overflow planted in one place."""

    def __init__(self, planted):
        super().__init__()
        torch.manual_seed(1)
        self.planted = planted
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(6))

    def norm(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)

    def forward(self, x):
        query, key, value, merge, up, down = self.layers
        h = self.norm(x)
        q, k, v = (f(h).reshape(1, 8, 4, 8).transpose(1, 2) for f in (query, key, value))
        if self.planted == "scores":
            weights = ((q * 400) @ (k * 400).transpose(2, 3) / 2**18).softmax(-1)
        elif self.planted == "softmax":
            powers = (q @ k.transpose(2, 3) * 5).exp()
            weights = powers / powers.sum(-1, keepdim=True)
        else:
            weights = (q @ k.transpose(2, 3) / 3).softmax(-1)
        x = x + merge((weights @ v).transpose(1, 2).reshape(1, 8, 32))
        return x + down(nn.functional.gelu(up(self.norm(x * 200 if self.planted == "norm" else x))))


def convert(module, x, path, op_selector=None):
    ct.convert(
        torch.jit.trace(module.eval(), torch.from_numpy(x)),
        inputs=[ct.TensorType("x", x.shape, dtype=np.float32)],
        outputs=[ct.TensorType("y", dtype=np.float32)],
        minimum_deployment_target=ct.target.iOS17,
        compute_precision=ct.transform.FP16ComputePrecision(op_selector),
        skip_model_load=True,
    ).save(path)
    return path


def selector_in(suggestion):
    names = {}
    exec(suggestion["code"], names)
    return names["op_selector"]


def float32_ops(document):
    ops = [op for op in document["neural_engine"]["ops"] if op["kind"] != "cast"]
    return sum("float32" in op["chips"]["M4"]["reason"] for op in ops)


@pytest.mark.parametrize(
    "module",
    [
        Masked(),
        Buffered(),
        Compared(),
        Cancelling(),
        *map(Transformer, ("scores", "softmax", "norm")),
    ],
    ids=["mask", "buffer", "comparison", "cancelling", "scores", "softmax", "norm"],
)
def test_converting_again_removes_the_fault(ask, module):
    x = np.random.default_rng(0).standard_normal((1, 8, 32), np.float32)
    with pytest.raises(AssertionError):
        offchip.testing.assert_close(convert(module, x, "bad.mlpackage"), module, {"x": x})

    suggestion = ask("check", "bad.mlpackage", "--suggest-fp32", x=x)["suggestion"]
    fixed = convert(module, x, "fixed.mlpackage", selector_in(suggestion))
    offchip.testing.assert_close(fixed, module, {"x": x})
    document = ask("check", fixed, x=x)
    assert document["passed"]
    assert 0 < float32_ops(document) == len(suggestion["ops"]) <= 6


class Transposing(nn.Module):
    """Large values pass through a transpose of an op's result, and one of the input."""

    def forward(self, x):
        return nn.functional.layer_norm((x * 2).transpose(1, 2) + x.transpose(0, 1), (8,))


def test_a_selector_reaches_transposes(ask):
    x = np.random.default_rng(0).standard_normal((8, 8, 8), np.float32) * 1e5
    module = Transposing()
    document = ask("check", convert(module, x, "bad.mlpackage"), "--suggest-fp32", x=x)
    fixed = convert(module, x, "fixed.mlpackage", selector_in(document["suggestion"]))
    offchip.testing.assert_close(fixed, module, {"x": x})


def test_an_overflow_that_a_large_residual_hides(ask, faults):
    x = np.random.default_rng(0).standard_normal((1, 8, 32), np.float32) * 300
    module = Transformer(planted=None)
    document = ask("check", convert(module, x, "bad.mlpackage"), "--suggest-fp32", x=x)
    assert not document["outputs"][0]["fault"]
    assert (document["passed"], document["findings"][0]["code"]) == (False, "overflow")
    assert (
        faults(convert(module, x, "ok.mlpackage", selector_in(document["suggestion"])), x=x) == []
    )


def test_square_overflow(ask, cases):
    x = np.load(cases / "square-overflow.npz")["x"]
    path = convert(Square(), x, "bad.mlpackage")
    for model in (cases / "square-overflow.mlpackage", path):
        suggestion = ask("check", model, "--suggest-fp32", x=x)["suggestion"]
        assert [op["kind"] for op in suggestion["ops"]] == ["mul", "reduce_mean", "sqrt"]
    fixed = convert(Square(), x, "fixed.mlpackage", selector_in(suggestion))
    offchip.testing.assert_close(fixed, x / np.sqrt(np.mean(x * x)), {"x": x}, atol=2e-3)


def test_nothing_to_fix_and_no_fix(ask, bundle):
    path = bundle("tensor<fp16, [2]> x", "tensor<fp16, [2]> y = sqrt(x = x)")
    assert ask("check", path, "--suggest-fp32", x=[1, 4])["suggestion"]["ops"] == []
    assert ask("check", path, "--suggest-fp32", x=[1, -4])["suggestion"]["ops"] is None


def test_no_selector_widens_an_output(command, ask, bundle):
    path = bundle("tensor<fp16, [2]> x", "tensor<fp16, [2]> y = mul(x = x, y = x)")
    assert ask("check", path, "--suggest-fp32", x=[1, 300])["suggestion"]["ops"] is None
    assert "dtype=np.float32" in command("check", path, "--suggest-fp32", "-i", "300")[1]


def test_the_example_from_nan_to_a_fixed_model(command, ask):
    convert_keeping = runpy.run_path(str(EXAMPLE))["convert"]
    convert_keeping(set())
    model = "block.mlpackage", "-i", "inputs.npz"
    assert "NaN or infinite" in command("run", *model, "--precision", "declared")[2]

    document = ask("check", *model, "--suggest-fp32")
    assert document["findings"][0]["code"] == "overflow"
    names = {}
    exec(document["suggestion"]["code"], names)
    assert len(names["KEEP_FLOAT32"]) <= 6

    convert_keeping(names["KEEP_FLOAT32"])
    assert ask("check", *model)["passed"]
    assert ask("compare", model[0], f"{EXAMPLE}:Block", *model[1:])["passed"]


def test_the_readmes_three_commands(command):
    runpy.run_path(str(EXAMPLE))["convert"](set())
    readme = (EXAMPLE.parents[1] / "README.md").read_text(encoding="utf-8")
    story = readme.split("## My converted model returns NaN")[1].split("```console")[1]
    steps = [step.splitlines() for step in story.split("```")[0].split("$ offchip ")[1:]]
    statuses = []
    for line, first_output, *_ in steps:
        status, out, _ = command(*line.replace("examples/fix_nan.py", str(EXAMPLE)).split())
        assert first_output.split() in [each.split() for each in out.splitlines()]
        statuses.append(status)
    assert statuses == [1, 0, 0]


def test_every_sample_counts_and_an_earlier_selector_is_kept(ask, tmp_path):
    class Roots(nn.Module):
        def forward(self, x):
            return torch.cat([(half * half).sqrt() for half in x.chunk(2)])

    (folder := tmp_path / "samples").mkdir()
    first, second = np.float32([300, 1]), np.float32([1, 300])
    np.savez(folder / "first", x=first)
    np.savez(folder / "second", x=second)
    bad = convert(Roots(), first, "bad.mlpackage")
    assert len(ask("check", bad, "--suggest-fp32", "-i", folder)["suggestion"]["ops"]) == 4

    model = bad
    for x in (first, second):
        selector = selector_in(ask("check", model, "--suggest-fp32", x=x)["suggestion"])
        model = convert(Roots(), x, "again.mlpackage", selector)
    assert ask("check", model, "-i", folder)["passed"]
