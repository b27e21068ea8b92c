import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mil import check, literal, load, program

rng = np.random.default_rng(0)


def placed(size, kernel, stride, pad_type, pad, ceil_mode):
    """The first position of each window, by the formulas in the op's definition."""
    if pad_type.startswith("same"):
        count = math.ceil(size / stride)
        total = max((count - 1) * stride + kernel - size, 0)
        before = total - total // 2 if pad_type == "same_lower" else total // 2
    else:
        before = pad[0]
        count = (math.ceil if ceil_mode else math.floor)((size + sum(pad) - kernel) / stride) + 1
        count -= ceil_mode and sum(pad) > 0 and (count - 1) * stride >= size + before
    return [i * stride - before for i in range(count)]


def pooled(reduce, x, kernel, *layout):
    starts = [placed(size, kernel, *layout) for size in x.shape[2:]]
    y = np.zeros((*x.shape[:2], *map(len, starts)))
    for at in np.ndindex(y.shape[2:]):
        window = [
            slice(max(s[i], 0), max(s[i] + kernel, 0)) for s, i in zip(starts, at, strict=True)
        ]
        y[..., *at] = reduce(x[..., *window].reshape(*x.shape[:2], -1), kernel ** len(at))
    return y


REDUCTIONS = [
    ("max_pool", {}, lambda w, _: w.max(-1, initial=np.finfo(np.float32).min)),
    ("l2_pool", {}, lambda w, _: np.sqrt((w * w).sum(-1))),
    ("avg_pool", {}, lambda w, area: w.sum(-1) / area),
    (
        "avg_pool",
        {"exclude_padding_from_average": True},
        lambda w, _: w.sum(-1) / max(w.shape[-1], 1),
    ),
]
LAYOUTS = [
    (3, 2, "valid", (0, 0), False),
    (3, 2, "valid", (0, 0), True),
    (3, 2, "custom", (1, 1), True),
    (2, 2, "custom", (1, 1), True),
    (3, 1, "custom", (2, 0), False),
    (4, 3, "same", (0, 0), False),
    (2, 1, "same_lower", (0, 0), False),
    (2, 2, "custom", (3, 2), False),
    (1, 3, "valid", (0, 0), True),
]


@pytest.mark.parametrize("shape", [(2, 3, 8), (1, 16, 7, 8), (1, 2, 4, 5, 6)])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("kind", "options", "reduce"), REDUCTIONS)
def test_pooling_follows_the_definition(kind, options, reduce, layout, shape):
    x, rank = rng.standard_normal(shape).astype(np.float32) - 1, len(shape) - 2
    kernel, stride, pad_type, pad, ceil_mode = layout
    check(
        kind,
        pooled(reduce, x, *layout),
        x=x,
        kernel_sizes=[kernel] * rank,
        strides=[stride] * rank,
        pad_type=pad_type,
        pad=[*pad] * rank,
        ceil_mode=ceil_mode,
        **options,
    )


def test_ceil_mode_is_pytorchs():
    x = rng.standard_normal((1, 2, 9, 6)).astype(np.float32)
    layout = {"kernel_sizes": [2, 3], "strides": [2, 2], "pad": [1] * 4, "pad_type": "custom"}
    y = F.max_pool2d(torch.tensor(x), (2, 3), 2, 1, ceil_mode=True)
    check("max_pool", y.numpy(), x=x, ceil_mode=True, **layout)
    y = F.avg_pool2d(torch.tensor(x), (2, 3), 2, 1, ceil_mode=True, count_include_pad=False)
    check("avg_pool", y.numpy(), x=x, ceil_mode=True, exclude_padding_from_average=True, **layout)


@pytest.mark.parametrize("precision", ["fast", "float32"])
@pytest.mark.parametrize("own_pad", [0, 1])
@pytest.mark.parametrize("pad", [1, 3])
@pytest.mark.parametrize(("kind", "options", "reduce"), REDUCTIONS)
def test_zeros_from_a_pad_op_are_values(kind, options, reduce, pad, own_pad, precision):
    """ONNX Runtime likes to merge a Pad into the pooling that follows."""
    x = -rng.uniform(1, 2, (1, 1, 4, 4)).astype(np.float32)
    arguments = options | {"kernel_sizes": [2, 2], "pad_type": "custom", "pad": [own_pad] * 4}
    body = f"""
        tensor<fp32, [1, 1, ?, ?]> wide = pad(x = x, pad = {literal([pad] * 4)});
        tensor<fp32, [1, 1, ?, ?]> y = {kind}(x = wide,
            {", ".join(f"{name} = {literal(value)}" for name, value in arguments.items())});"""
    model = load(program("tensor<fp32, [1, 1, 4, 4]> x", body), precision=precision)
    wide = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    expected = pooled(reduce, wide, 2, 1, "custom", (own_pad, own_pad), False)
    np.testing.assert_allclose(model.predict({"x": x})["y"], expected, 1e-6)
