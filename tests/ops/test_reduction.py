import numpy as np
import pytest
import torch
from mil import check, run

from offchip import OffchipError

REFERENCES = {
    "reduce_sum": np.sum,
    "reduce_mean": np.mean,
    "reduce_prod": np.prod,
    "reduce_max": np.max,
    "reduce_min": np.min,
    "reduce_l1_norm": lambda x, *a, **k: np.abs(x).sum(*a, **k),
    "reduce_l2_norm": lambda x, *a, **k: np.sqrt(np.square(x).sum(*a, **k)),
    "reduce_sum_square": lambda x, *a, **k: np.square(x).sum(*a, **k),
    "reduce_log_sum": lambda x, *a, **k: np.log(x.sum(*a, **k)),
    "reduce_log_sum_exp": lambda x, *a, **k: np.log(np.exp(x).sum(*a, **k)),
}


@pytest.mark.parametrize("kind", REFERENCES)
@pytest.mark.parametrize(("axes", "keep"), [(None, False), ([-1, 0], True), ([1], False)])
def test_reductions_over_any_axes(kind, axes, keep):
    x = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3, 4))
    expected = REFERENCES[kind](x, axes and tuple(axes), keepdims=keep)
    check(kind, expected, x=x, axes=axes, keep_dims=keep)


@pytest.mark.parametrize("kind", REFERENCES)
def test_a_scalar_is_reduced_alone(kind):
    x = np.array(3.0 if kind == "reduce_log_sum" else -3.0)
    check(kind, REFERENCES[kind](x), x=x)


@pytest.mark.parametrize("kind", ["reduce_max", "reduce_min"])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_extreme_sees_nan_anywhere(kind, axis):
    x = np.random.default_rng(0).normal(size=(20, 20))
    x[[0, 7, 19], [0, 7, 19]] = np.nan
    x[3, 3], x[3, 4], x[4, 3] = np.inf, -np.inf, -np.inf
    check(kind, REFERENCES[kind](x, axis), x=x, axes=[axis])


def test_log_sum_exp_neither_overflows_nor_underflows():
    x = np.array(
        [[1e3, 1e3], [-1e3, -1e3], [-np.inf, -1e3], [-np.inf] * 2, [np.inf, 1], [1, np.nan]]
    )
    check("reduce_log_sum_exp", torch.tensor(x).logsumexp(1).numpy(), x=x, axes=[1])


@pytest.mark.parametrize("kind", ["reduce_sum", "reduce_mean", "reduce_l2_norm"])
def test_a_long_sum_does_not_drift(kind):
    x = np.full((1, 1024, 1024, 1), 0.1)
    check(kind, REFERENCES[kind](x), x=x, rtol=2e-5)


def test_integers_keep_every_bit():
    x = np.array([2**24 + 1, 2**29 + 1, -3])
    check("reduce_sum", x.sum(), x=x)
    check("reduce_max", x.max(), x=x)
    check("cumsum", x.cumsum(), x=x)
    check("reduce_prod", 46339 * 46341, x=np.array([46339, 46341]))
    check("reduce_mean", -2, x=np.array([-7, 2]))
    check("reduce_argmax", 1, x=np.array([2**24, 2**24 + 1]))


def test_empty_tensors():
    check("reduce_sum", np.zeros(2), x=np.zeros((2, 0)), axes=[-1])
    check("reduce_prod", np.ones(2), x=np.zeros((2, 0)), axes=[-1])
    check("reduce_max", np.zeros(0), x=np.zeros((0, 2)), axes=[-1])
    check("reduce_argmax", np.zeros(0, int), x=np.zeros((0, 2)))


def test_the_first_of_equal_extremes_is_chosen():
    x = np.array([[1.0, 5, 5, 1]])
    check("reduce_argmax", [[1]], x=x, keep_dims=True)
    check("reduce_argmin", np.array([0], np.uint16), x=x, output_dtype="uint16")


def test_cumsum_exclusive_and_reversed():
    x = np.array([[1.0, 2, np.inf]])
    check("cumsum", [[0.0, 1, 3]], x=x, axis=-1, exclusive=True)
    check("cumsum", [[np.inf, np.inf, 0]], x=x, axis=1, exclusive=True, reverse=True)


def test_a_missing_axis_is_named():
    with pytest.raises(OffchipError, match="there is no axis -3 in a tensor of rank 2"):
        run("reduce_sum", "tensor<fp32, [2]>", x=np.ones((2, 2)), axes=[-3])
