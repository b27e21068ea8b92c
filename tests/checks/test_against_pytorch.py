"""Converted models beside their PyTorch modules, in which the tests plant faults."""

import copy
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from offchip.checks.probes import Reading
from offchip.testing import assert_close

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
SCRIPT = """
import torch
torch.manual_seed(0)
plain = torch.nn.Conv2d(3, 4, 3)
def scaling(x):
    return plain(x / 127.5 - torch.tensor([1, 0.5, 0]).view(3, 1, 1))
def wrong(x):
    return plain(x).relu()
"""


@pytest.fixture(scope="module")
def pictured(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("pictured"), {}
    (folder / "source.py").write_text(SCRIPT)
    exec(SCRIPT, names)
    traced = torch.jit.trace(names["plain"].eval(), torch.rand(1, 3, 8, 8))
    image = ct.ImageType("x", (1, 3, 8, 8), scale=1 / 127.5, bias=[-1, -0.5, 0])
    ct.convert(traced, inputs=[image]).save(str(folder / "m.mlpackage"))
    return folder / "m.mlpackage", folder / "source.py", names


@pytest.mark.parametrize(
    ("name", "scaler", "passes"),
    [("plain", "offchip", True), ("scaling", "module", True), ("wrong", "offchip", False)],
)
@pytest.mark.parametrize("given", ["pictures", "pictures/b.png"])
def test_an_images_scale_and_bias(ask, pictured, name, scaler, passes, given):
    model, script, _ = pictured
    Path("pictures").mkdir()
    Image.fromarray(PIXELS[::-1]).save("pictures/a.png")
    Image.fromarray(PIXELS).save("pictures/b.png")
    document = ask("compare", model, f"{script}:{name}", "-i", given)
    assert (document["images_scaled_by"], document["passed"]) == (scaler, passes)
    if not passes:
        call = document["first_unmatched"]["call"]
        assert (call["function"], call["line"]) == ("relu", "source.py:8")


def test_it_says_who_scaled_the_image(command, pictured):
    model, script, names = pictured
    applied = "'x' with the model's scale 0.007843 and bias [-1, -0.5, 0] applied"
    assert applied in command("compare", model, f"{script}:plain")[2]
    assert "from 0 to 255" in command("compare", model, f"{script}:scaling")[2]
    command("compare", model, f"{script}:wrong", "--html", "page.html")
    assert "diverges at relu (source.py:8)" in Path("page.html").read_text("utf-8")
    for name in "plain", "scaling":
        assert_close(names[name], model, {"x": Image.fromarray(PIXELS)})


def test_the_scale_and_bias_of_a_legacy_network(pictured, tmp_path):
    module = pictured[2]["plain"]
    image = ct.ImageType("x", (1, 3, 8, 8), scale=0.02, bias=[-2, -1, 1], color_layout="BGR")
    traced = torch.jit.trace(module, torch.rand(1, 3, 8, 8))
    ct.convert(traced, inputs=[image], convert_to="neuralnetwork").save(str(tmp_path / "m.mlmodel"))
    assert_close(tmp_path / "m.mlmodel", module, {"x": Image.fromarray(PIXELS)})


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.act = nn.LayerNorm(16), nn.Linear(16, 48), nn.GELU()

    def forward(self, x, mask):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        scores = q @ k.transpose(1, 2) / 4 + mask
        return x + self.act(scores.softmax(-1) @ v)


class Net(nn.Module):
    """The converter merges its batch norm into the convolution, and makes its mask infinite."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 1), nn.BatchNorm2d(16), nn.ReLU(inplace=True))
        self.blocks = nn.ModuleList([Block(), Block()])
        nn.init.normal_(self.stem[1].running_mean)

    def forward(self, x, keep):
        mask = torch.where(keep > 0, 0.0, torch.finfo(torch.float32).min)
        x = self.stem(x).flatten(2).transpose(1, 2)
        for block in self.blocks:
            x = block(x, mask)
        return x


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    torch.manual_seed(0)
    module, path = Net().eval(), tmp_path_factory.mktemp("net") / "m.mlpackage"
    feed = {"x": torch.randn(1, 3, 9, 9), "keep": (torch.arange(81) < 70).float().view(1, 1, 81)}
    types = [ct.TensorType(name, x.shape) for name, x in feed.items()]
    ct.convert(torch.jit.trace(module, tuple(feed.values())), inputs=types).save(str(path))
    return path, module, feed


@pytest.mark.parametrize(
    ("place", "other", "named"),
    [
        ("stem.2", nn.Hardtanh(inplace=True), "hardtanh in Hardtanh 'stem.2'"),
        ("blocks.0.norm", nn.LayerNorm(16, eps=1), "layer_norm in LayerNorm 'blocks.0.norm'"),
        ("blocks.1.qkv", nn.Linear(16, 48), "linear in Linear 'blocks.1.qkv'"),
        ("blocks.1.act", nn.Tanh(), r"tanh in Tanh 'blocks.1.act' \(test_against_pytorch.py:"),
    ],
)
def test_the_first_module_with_no_match(net, place, other, named):
    path, module, feed = net
    changed = copy.deepcopy(module)
    changed.set_submodule(place, other)
    with pytest.raises(AssertionError, match=f"diverges at {named}"):
        assert_close(path, changed, feed)


def test_a_fault_in_a_layer_that_was_merged_away(net):
    path, module, feed = net
    changed = copy.deepcopy(module)
    changed.stem[1].running_var *= 2
    with pytest.raises(AssertionError, match=r"Conv2d 'stem.0'.* merged .* BatchNorm2d 'stem.1'"):
        assert_close(path, changed, feed)


def test_a_sound_model_passes_and_leaves_no_hooks(net):
    path, module, feed = net
    assert_close(path, module, feed)
    with pytest.raises(AssertionError, match="diverges at neg"):
        assert_close(lambda x, keep: -module(x, keep), path, feed)
    assert not nn.modules.module._global_forward_hooks


def test_a_model_that_goes_on_after_the_modules_output(bundle):
    row = "tensor<fp32, [3]>"
    model = bundle(f"{row} x", f"{row} logits = sin(x = x)", f"{row} y = softmax(x = logits)")
    with pytest.raises(AssertionError, match="diverges after sin 'logits'"):
        assert_close(model, lambda x: x.sin(), {"x": np.float32([1, 2, 3])})


def test_a_result_matches_in_another_order_of_axes(bundle):
    wide, tall = "tensor<fp32, [2, 3]>", "tensor<fp32, [3, 2]>"
    model = bundle(
        f"{wide} x",
        f"{wide} a = sin(x = x)",
        f"{wide} b = exp(x = a)",
        f"{tall} y = transpose(x = b, perm = tensor<int32, [2]>([1, 0]))",
    )
    with pytest.raises(AssertionError, match="diverges at cosh"):
        assert_close(model, lambda x: x.T.sin().cosh(), {"x": np.arange(6.0).reshape(2, 3)})


def test_exported_programs_and_torchscript(net):
    path, module, feed = net
    changed = copy.deepcopy(module)
    changed.blocks[1].act = nn.Tanh()
    with pytest.raises(AssertionError, match="diverges at tanh"):
        assert_close(path, torch.export.export(changed, tuple(feed.values())), feed)
    with pytest.raises(AssertionError) as failure:
        assert_close(path, torch.jit.trace(changed, tuple(feed.values())), feed)
    assert "diverges" not in str(failure.value)


def test_a_sketch_estimates_the_distance_between_tensors():
    x, noise = np.random.default_rng(0).normal(size=(2, 100_001)).astype(np.float32)
    assert Reading.of(x + noise / 100).snr_db(Reading.of(x)) == pytest.approx(40, abs=1)
