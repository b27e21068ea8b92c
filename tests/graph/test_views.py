"""The algebra of views, against NumPy moving real elements."""

import math

import numpy as np
import pytest

from offchip.graph.views import merged, reshaped_strides, transposed_runs


def read(order):
    sizes, strides = zip(*order, strict=True) if order else ((), ())
    return [int(np.dot(index, strides)) for index in np.ndindex(*sizes)]


def some_shape(rng):
    factors = np.split(rng.permutation([2, 2, 3, 2, 1]), np.sort(rng.integers(0, 6, 3)))
    return tuple(int(part.prod()) for part in factors)


def test_runs_follow_reshapes_and_transposes():
    rng, followed = np.random.default_rng(0), 0
    for _ in range(200):
        x, order = np.arange(24), [(24, 1)]
        for _ in range(4):
            shape, perm = some_shape(rng), rng.permutation(4).tolist()
            if (order := transposed_runs(order, shape, perm)) is None:
                break
            x, order = x.reshape(shape).transpose(perm), merged(order)
            assert read(order) == x.ravel().tolist()
            followed += 1
    assert followed > 400


def test_a_reshape_is_a_view_just_when_numpy_makes_it_one():
    rng = np.random.default_rng(0)
    for _ in range(300):
        x = np.arange(24, dtype=np.int8).reshape(some_shape(rng)).transpose(rng.permutation(4))
        strides = reshaped_strides(x.shape, x.strides, shape := some_shape(rng))
        assert (strides is not None) == np.shares_memory(x, x.reshape(shape))
        assert strides is None or read(list(zip(shape, strides, strict=True))) == list(x.flat)


@pytest.mark.parametrize("shape", [(5,), (2, 3, 2), (0,)])
def test_a_shape_of_another_size_has_no_strides(shape):
    assert math.prod(shape) != 6 and reshaped_strides((2, 3), (3, 1), shape) is None
