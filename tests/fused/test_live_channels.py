"""After a ReLU, a GEMM leaves out the channels in which a few neighbouring rows are all zero."""

import ml_dtypes
import numpy as np
import pytest
from fused.forms import int8_weight

from offchip.graph.weight import Weight

SKIPS = "only the channels"
K, N = 203, 77


def in_patches(rng, *shape):
    """Each stretch of 11 rows has its own share of live channels, from none to all."""
    x = rng.integers(1, 4, shape).astype(np.float32).reshape(-1, shape[-1])
    for i, first in enumerate(range(0, len(x), 11)):
        x[first : first + 11, rng.random(shape[-1]) >= [0.4, 0, 1, 0.02, 0.85][i % 5]] = -1
    return np.where(rng.random(x.shape) < 0.2, -0.0, x).astype(np.float32).reshape(shape)


def after_relu(graphs, weight, k=K, **options):
    def body(g, x):
        return g.MatMul(g.Relu(x), g.constant(weight))

    return graphs.engine(body, [np.zeros((1, k), np.float32)], [["rows", k]], fast=True, **options)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int8])
def test_small_integers_give_exact_sums(graphs, each_width, dtype, threads):
    rng = np.random.default_rng(0)
    codes = rng.integers(-8, 8, (K, N), np.int8)
    weight = int8_weight(codes, 1, np.float32) if dtype is np.int8 else codes.astype(dtype)
    engine = after_relu(graphs, weight, threads=threads)
    assert SKIPS in engine.listing
    for rows in (700, 1, 2, 5, 6, 7, 56, 700):
        x = in_patches(rng, rows, K)
        np.testing.assert_array_equal(engine.run([x])[0], x.clip(0) @ codes)


def test_more_live_channels_than_one_run_of_sums(graphs):
    rng, k = np.random.default_rng(1), 7000
    values, x = rng.integers(-8, 8, (k, N)).astype(np.float16), in_patches(rng, 56, k)
    np.testing.assert_array_equal(after_relu(graphs, values, k).run([x])[0], x.clip(0) @ values)


@pytest.mark.parametrize("k", [K, 4500])
def test_a_row_does_not_depend_on_the_zeros_of_its_neighbours(graphs, normal, k):
    engine, x = after_relu(graphs, normal(k, N), k), normal(8, k)
    among_zeros = x * np.float32(np.arange(8) == 0)[:, None]
    np.testing.assert_array_equal(engine.run([x])[0][0], engine.run([among_zeros])[0][0])


def test_a_lone_value_is_live_wherever_and_whatever_it_is(graphs, each_width):
    values = np.random.default_rng(2).integers(1, 8, (K, N)).astype(np.float32)
    engine, places = after_relu(graphs, values), np.arange(K)
    for odd in np.float32([1, 2**-149, np.inf, np.nan]):
        x, expected = np.zeros((9 * K, K), np.float32), np.zeros((9 * K, N), np.float32)
        x[9 * places + places % 7, places] = odd
        expected[9 * places + places % 7] = odd * values
        np.testing.assert_array_equal(engine.run([x])[0], expected)


@pytest.mark.parametrize("odd", [np.inf, np.nan])
def test_zero_times_a_weight_that_is_not_finite_is_nan(graphs, odd):
    values = np.ones((K, N), np.float16)
    values[9, 3] = odd
    (y,) = after_relu(graphs, Weight.of(values)).run([np.zeros((24, K), np.float32)])
    assert np.isnan(y[:, 3]).all() and not np.delete(y, 3, 1).any()


@pytest.mark.parametrize("attributes", [{}, {"strides": [2, 1], "dilations": [1, 2]}, {"group": 2}])
@pytest.mark.parametrize("channels", [66, 700])
def test_a_padded_convolution_after_pooling(graphs, each_width, attributes, channels):
    rng, groups = np.random.default_rng(3), attributes.get("group", 1)
    filters = rng.integers(-4, 4, (70 * groups, channels, 3, 3)).astype(np.float32)

    def body(g, x):
        pooled = g.MaxPool(g.Relu(x), kernel_shape=[1, 2])
        return g.Conv(pooled, g.constant(filters), pads=[1, 2, 1, 0], **attributes)

    shapes = [(2, 9, 23, channels * groups), (1, 3, 5, channels * groups)]
    feeds = [[np.moveaxis(in_patches(rng, *shape), 3, 1).copy()] for shape in shapes]
    engine = graphs.compare(body, *feeds, dims=[["n", channels * groups, "h", "w"]], tolerance=0)
    assert SKIPS in engine.listing


@pytest.mark.parametrize("depthwise", [False, True])
def test_what_has_few_zeros_is_not_searched_for_them(graphs, normal, depthwise):
    taps, weight = normal(K, 1, 3), normal(N, K, 1)

    def body(g, x):
        x = g.Conv(g.Relu(x), g.constant(taps), group=K) if depthwise else g.Gelu(x)
        return g.Conv(x, g.constant(weight))

    assert SKIPS not in graphs.engine(body, [normal(1, K, 24)]).listing
