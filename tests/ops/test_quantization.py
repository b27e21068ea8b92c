import numpy as np
import pytest
import torch
from mil import Const, check


@pytest.mark.parametrize(("dtype", "kind"), [("int8", torch.qint8), ("uint8", torch.quint8)])
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_per_channel_quantisation_matches_pytorch(dtype, kind):
    x = np.random.default_rng(0).normal(0, 30, (2, 3, 50)).astype(np.float32)
    scale, zero = np.array([0.125, 0.5, 2]), np.array([0, 3, 100], dtype)
    q = torch.quantize_per_channel(*map(torch.tensor, (x, scale, zero.astype(int))), 1, kind)
    arguments = {"scale": Const(scale), "zero_point": Const(zero), "axis": -2}
    check("quantize", q.int_repr().numpy(), input=x, output_dtype=dtype, **arguments)
    check("dequantize", q.dequantize().numpy(), input=q.int_repr().numpy(), **arguments)


def test_ties_go_to_even_before_the_zero_point_is_added():
    x = np.array([0.5, 1.5, -2.5, 1e30, -np.inf])
    expected = np.array([1, 3, -1, 127, -128], np.int8)
    check("quantize", expected, input=x, scale=1.0, zero_point=np.int8(1), output_dtype="int8")


def test_the_difference_from_the_zero_point_does_not_wrap():
    check("dequantize", [-510.0], input=np.zeros(1, np.uint8), scale=2.0, zero_point=np.uint8(255))
