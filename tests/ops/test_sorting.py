import numpy as np
import pytest
import torch
from mil import check

TIED = np.random.default_rng(0).integers(0, 4, (5, 40)) + 2**24


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("ascending", [False, True])
def test_equal_elements_keep_their_order(axis, ascending):
    values, order = torch.tensor(TIED).sort(dim=axis, descending=not ascending, stable=True)
    check("argsort", order.numpy(), x=TIED, axis=axis, ascending=ascending)
    for k, count in (None, 1), (3, 3), (-1, TIED.shape[axis]), (np.array(2), 2):
        expected = tuple(y.narrow(axis, 0, count).numpy() for y in (values, order))
        check("topk", expected, x=TIED, k=k, axis=axis, ascending=ascending)


def test_nan_ranks_highest_as_in_pytorch():
    x = np.array([1, np.nan, np.inf, -np.inf])
    check("argsort", [1, 2, 0, 3], x=x)
    check("argsort", [3, 0, 2, 1], x=x, ascending=True)


@pytest.mark.parametrize("x", [[[0, np.nan], [-0.0, 1e-40]], [[False, True]], [0, 0], [[[3]]]])
def test_non_zero(x):
    check("non_zero", np.argwhere(x), x=np.array(x))
