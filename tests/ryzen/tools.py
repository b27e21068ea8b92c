"""PyTorch as the oracle: exporting its models, and rounding as the formats' definitions say."""

import copy
import json
import warnings
from collections import Counter

import numpy as np
import torch
from torch import nn

import offchip
from offchip.formats.ryzen.partition import partition
from offchip.formats.table import format_of

EXPORTERS = ["torchscript", "dynamo"]


def export(model, inputs, path, exporter="torchscript", axes=None, **options):
    """`inputs` is by name. `axes` names the flexible ones, as {input: {axis: name}}."""
    if axes and exporter == "dynamo":
        by_input = tuple(axes.get(name) for name in inputs)
        options["dynamic_shapes"] = (by_input,) if isinstance(model, Net) else by_input
    elif axes:
        options["dynamic_axes"] = axes
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            dynamo=exporter == "dynamo",
            verbose=False,
            **options,
        )
    return path


def partitioned(path, shapes=(), **options):
    folder = path.with_suffix("")
    return folder, partition(format_of(path).open(), folder, shapes, **options)


def metas(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("cache/*_meta.json"))]


def op_types(folder):
    return Counter(op["type"] for meta in metas(folder) for op in meta["op_list"])


def cpu_ops(report):
    return Counter(line.op_type for line in report.not_offloaded for _ in range(line.count))


def predict(path, inputs, precision="declared"):
    outputs = offchip.load(path, precision=precision, cache=False).predict(inputs)
    return list(outputs.values())


def decibels(actual, expected):
    actual, expected = (np.asarray(x, np.float64) for x in (actual, expected))
    assert actual.shape == expected.shape
    return 10 * np.log10((expected**2).sum() / max(((actual - expected) ** 2).sum(), 1e-300))


def bf16(x):
    return x.bfloat16().float()


def in_blocks(x, axis=-1, to_integer=torch.trunc):
    """Each run of 8 along the axis as 7-bit magnitudes under the largest one's exponent."""
    x = x.movedim(axis, -1)
    blocks = nn.functional.pad(x, (0, -x.shape[-1] % 8)).unflatten(-1, (-1, 8)).double()
    step = 2.0 ** (torch.frexp(blocks.abs().amax(-1, keepdim=True)).exponent.double() - 7)
    values = to_integer(blocks / step).clamp(-127, 127) * step
    return values.flatten(-2)[..., : x.shape[-1]].float().movedim(-1, axis)


def with_decoded_weights(model):
    """A copy whose weights are those that AMD's packer would keep."""
    model = copy.deepcopy(model).requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear):
            layer.weight.copy_(in_blocks(layer.weight, 1))
        if isinstance(layer, nn.Linear) and layer.bias is not None:
            layer.bias.copy_((layer.bias.view(torch.int32) & -65536).view(torch.float32))
        if isinstance(layer, nn.GroupNorm | nn.LayerNorm):
            for parameter in layer.parameters():
                parameter.copy_(bf16(parameter))
    return model


class Net(nn.Module):
    """A model from a function of itself and its inputs, and the layers that it uses."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)
        for layer in self.modules():  # a norm's scale of 1 and shift of 0 would hide mistakes
            if "Norm" in type(layer).__name__ and not list(layer.children()):
                for tensor in (*layer.parameters(), *layer.buffers()):
                    if tensor.is_floating_point():
                        tensor.data.uniform_(0.5, 1.5)
        self.eval().requires_grad_(False)

    def forward(self, *inputs):
        return self.function(self, *inputs)
