import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mil import Const, check, run

import offchip

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def padded(x, pairs):
    return F.pad(torch.as_tensor(x), [int(p) for pair in pairs[::-1] for p in pair])


@pytest.mark.parametrize("pad_type", ["same", "same_lower"])
@pytest.mark.parametrize("sizes", [(7,), (8, 5), (4, 6, 5)])
@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(4, 1, 1), (2, 3, 1), (3, 2, 2)])
def test_same_padding(pad_type, sizes, kernel, stride, dilation):
    rank = len(sizes)
    x, weight, bias = normal(2, 4, *sizes), normal(6, 2, *[kernel] * rank), normal(6)
    totals = [
        max((-(-n // stride) - 1) * stride + (kernel - 1) * dilation + 1 - n, 0) for n in sizes
    ]
    pairs = [(t // 2, t - t // 2)[:: -1 if pad_type == "same_lower" else 1] for t in totals]
    convolve = getattr(F, f"conv{rank}d")
    y = convolve(padded(x, pairs), torch.tensor(weight), torch.tensor(bias), stride, 0, dilation, 2)
    layout = {"strides": [stride] * rank, "dilations": [dilation] * rank, "groups": 2}
    for w in (weight, Const(weight)):
        check("conv", y.numpy(), atol=1e-5, x=x, weight=w, bias=bias, pad_type=pad_type, **layout)


def test_an_empty_axis_that_is_padded_gives_the_bias():
    arguments = {"weight": Const(normal(2, 3, 2)), "bias": [1.0, 2.0], "pad": [1, 2]}
    y = run("conv", "tensor<fp32, [1, 2, 2]>", x=normal(1, 3, 0), pad_type="custom", **arguments)
    assert y.tolist() == [[[1, 1], [2, 2]]]


def test_an_empty_batch():
    check("conv", normal(0, 2, 4), x=normal(0, 3, 5), weight=Const(normal(2, 3, 2)))


@pytest.mark.parametrize("per_channel", [False, True])
def test_conv_quantized(per_channel):
    x, codes = normal(1, 3, 5, 5), rng.integers(0, 256, (4, 3, 2, 2), np.uint8)
    scale, offset = normal(2, 4 if per_channel else 1) / [[100], [1]]
    weight = codes * scale.reshape(-1, 1, 1, 1) + offset.reshape(-1, 1, 1, 1)
    y = F.conv2d(torch.tensor(x).double(), torch.tensor(weight)).numpy()
    stored = {"weight": Const(codes), "quant_scale": Const(scale), "quant_bias": Const(offset)}
    check("conv_quantized", y, atol=1e-5, x=x, quantization_type="linear", **stored)


@pytest.mark.parametrize(
    ("kernel", "stride", "arguments", "crop"),
    [
        (3, 2, {}, (0, 0)),
        (3, 2, {"pad_type": "custom", "pad": [2, 1]}, (2, 1)),
        (3, 2, {"pad_type": "same"}, (0, 1)),
        (3, 2, {"pad_type": "same_lower"}, (1, 0)),
        (2, 4, {"pad_type": "same"}, (0, -2)),
        (5, 2, {"pad_type": "same", "output_shape": [2, 6, 9]}, (2, 2)),
        (3, 2, {"output_shape": [2, 6, 12]}, (0, -1)),
        (3, 2, {"output_shape": [2, 6, 15]}, (0, -4)),
        (3, 3, {"pad_type": "custom", "pad": [1, 1], "output_shape": [2, 6, 15]}, (1, -1)),
    ],
)
def test_conv_transpose_crops_or_extends_the_whole_result(kernel, stride, arguments, crop):
    x, weight, bias = normal(2, 4, 5), normal(4, 3, kernel), normal(6)
    whole = F.conv_transpose1d(torch.tensor(x), torch.tensor(weight), stride=stride, groups=2)
    y = padded(whole, [(-crop[0], -crop[1])]).numpy() + bias[:, None]
    for w in (weight, Const(weight)):
        check(
            "conv_transpose", y, x=x, weight=w, bias=bias, strides=[stride], groups=2, **arguments
        )


def test_conv_transpose_in_three_dimensions():
    x, weight = normal(1, 2, 3, 4, 2), normal(2, 3, 2, 3, 1)
    strides, dilations = [1, 2, 3], [2, 1, 1]
    operands = torch.tensor(x), torch.tensor(weight), None
    y = F.conv_transpose3d(*operands, strides, (1, 1, 0), (0, 1, 2), 1, dilations).numpy()
    layout = {"strides": strides, "dilations": dilations, "pad": [1, 1, 1, 1, 0, 0]}
    check(
        "conv_transpose",
        y,
        x=x,
        weight=weight,
        pad_type="custom",
        output_shape=[*y.shape],
        **layout,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": 2}, "has 3 channels, but its weight takes 6"),
        ({"groups": 0}, "into 0 groups"),
        ({"strides": [0]}, "'strides' must be 1 positive"),
        ({"pad_type": "full"}, "no pad_type 'full'"),
        ({"pad_type": "custom", "pad": [1]}, "'pad' must be 2 numbers"),
    ],
)
def test_a_malformed_conv_is_refused(change, message):
    with pytest.raises(offchip.OffchipError, match=message):
        run("conv", "tensor<fp32, [1, 2, 4]>", x=normal(1, 3, 5), weight=normal(2, 3, 2), **change)
