import numpy as np
import pytest
import torch
from mil import Const, check, run

from offchip import OffchipError


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((2, 0), (0, 3)),
    ],
)
def test_matmul_follows_numpy(left, right):
    x, y = normal(*left), normal(*right)
    check("matmul", x @ y, x=x, y=y)
    flipped = [a.swapaxes(-1, -2) if a.ndim > 1 else a for a in (x, y)]
    check("matmul", x @ y, x=flipped[0], y=flipped[1], transpose_x=True, transpose_y=True)


def test_integer_products_keep_every_bit():
    x, weight = np.array([[2**24 + 1, 3]]), np.array([[5, -1]])
    check("linear", x @ weight.T + 1, x=x, weight=Const(weight), bias=[1])


def test_operands_of_different_types_multiply_as_floats():
    check("linear", [3.5], x=np.array([0.5, 1]), weight=[[1, 2]], bias=[1])
    check("matmul", 3, x=np.array([2, 4]), y=[0.5, 0.5])


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [("nchw,nwhu->nchu", (1, 2, 3, 4), (2, 4, 1, 5)), ("cba,abr->cbr", (2, 1, 4), (4, 3, 5))],
)
def test_einsum_broadcasts(equation, left, right):
    x, y = normal(*left), normal(*right)
    check("einsum", np.einsum(equation, x, y), values=(x, y), equation=equation)


def test_an_equation_that_mil_lacks_is_refused():
    x = np.ones((2, 2, 2))
    with pytest.raises(OffchipError, match="the equation must be like"):
        run("einsum", "tensor<fp32, [2, 2, 2]>", values=(x, x), equation="bij,bjk->bik")


@pytest.mark.parametrize("mask", [None, np.tri(3, 5, 1, dtype=bool), normal(2, 1, 1, 5)])
def test_attention_matches_pytorch(mask):
    q, k, v = normal(2, 4, 3, 8), normal(2, 4, 5, 8), normal(2, 4, 5, 6)
    tensors = [None if a is None else torch.tensor(a) for a in (q, k, v, mask)]
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors).numpy()
    check("scaled_dot_product_attention", expected, query=q, key=k, value=v, attn_mask=mask)


def test_attention_to_nothing_is_nan():
    x, mask = np.ones((1, 2, 2)), np.array([[False, False], [True, False]])
    expected = [[[np.nan, np.nan], [1, 1]]]
    check("scaled_dot_product_attention", expected, query=x, key=x, value=x, attn_mask=mask)
