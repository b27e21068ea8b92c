import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mil import Const, check


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize("axes", [[-1], [2, 0], [1], None])
@pytest.mark.parametrize("given", [(), ("gamma",), ("beta",), ("gamma", "beta")])
def test_layer_norm_over_any_axes(axes, given):
    x, over = normal(2, 3, 4), tuple(axes or range(3))
    mean = x.mean(over, keepdims=True)
    spread = normal(*np.array(x.shape) // mean.shape)
    flat = Const(spread.reshape([n for n in spread.shape if n > 1]))
    y = (x - mean) / np.sqrt(x.var(over, keepdims=True) + 0.01)
    y = y * (spread if "gamma" in given else 1) + (spread if "beta" in given else 0)
    check("layer_norm", y, x=x, axes=axes, epsilon=0.01, **dict.fromkeys(given, flat))


def test_a_large_mean_does_not_swamp_the_variance():
    x = (normal(1, 2, 768) + 1000).astype(np.float32)
    expected = F.layer_norm(torch.tensor(x).double(), [768]).numpy()
    check("layer_norm", expected, x=x, axes=[-1], atol=1e-3)
    check("instance_norm", expected, x=x, atol=1e-3)


@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 3, 2, 2, 2), (0, 3, 4)])
def test_batch_and_instance_norm(shape):
    x, mean, variance, gamma = normal(*shape), [1.0, 2, 3], [0.5, 0, 4], [2.0, -1, 0]
    t = [torch.tensor(a).double() for a in (x, mean, variance, gamma)]
    check("batch_norm", F.batch_norm(*t).numpy(), x=x, mean=mean, variance=variance, gamma=gamma)
    expected = F.instance_norm(t[0], bias=t[1]).numpy() if x.size else x
    check("instance_norm", expected, x=x, beta=mean)


def test_l2_norm_spans_the_last_three_axes():
    x = normal(2, 2, 3, 4, 5)
    x[0, 0] = 0
    check("l2_norm", x / np.sqrt((x * x).sum((2, 3, 4), keepdims=True) + 1e-6), x=x)


@pytest.mark.parametrize("shape", [(2, 6, 3), (1, 2, 3, 2), (1, 6, 2, 2, 2)])
@pytest.mark.parametrize("size", [2, 5])
def test_local_response_norm(shape, size):
    x = normal(*shape)
    expected = F.local_response_norm(torch.tensor(x), size, alpha=0.5, beta=0.6, k=2).numpy()
    check("local_response_norm", expected, x=x, size=size, alpha=0.5, beta=0.6, k=2.0)
