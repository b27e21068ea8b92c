"""Precision "fast" is as accurate as the declared types, on inputs that are made to break it.

Results are held to float64 arithmetic. The yardstick is the noise that comes from rounding each
term of a sum just once, where the declared types round the input, the weight and the result.
"""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from fused.forms import FORMS, int8_weight, made, weight_of
from numpy.lib.stride_tricks import sliding_window_view

from offchip.graph.weight import Weight

K, N = 328, 141
# The relative noise of one rounding. Float32's is that of a sum of some hundred terms.
NOISE = {np.float16: 2.0**-11 / 3**0.5, np.float32: 2.0**-20}
BY_ALL, BY_SOME, MANY_BY_ONE = [7, 100, 327], [0, 33, 34, 200], list(range(250, 280))


def ignored_channels():
    ignored = np.zeros((K, N), bool)
    ignored[BY_ALL] = True
    ignored[np.ix_(BY_SOME, range(0, N, 4))] = True
    ignored[MANY_BY_ONE, N - 1] = True
    return ignored


def hard_rows(rows=24):
    """By name, inputs of [rows, K]."""
    rng = np.random.default_rng(2)

    def normal():
        return rng.standard_normal((rows, K))

    def with_outliers(channels, size, x=None):
        x = normal() if x is None else x
        x[:, channels] = size * rng.uniform(0.5, 1, x[:, channels].shape)
        return x * rng.choice([-1, 1], x.shape)

    cases = {"ordinary": normal(), "heavy tails": normal() * np.exp(3 * normal())}
    for size in (8, 20, 50, 300, 6e4, 1e30):
        cases[f"{size} where none reads"] = with_outliers(BY_ALL[:1], size)
        cases[f"{size} where some read"] = with_outliers(BY_SOME, size)
        cases[f"{size} where one does not read"] = with_outliers(MANY_BY_ONE, size)
    cases["outliers of outliers"] = with_outliers(BY_ALL, 1e9, with_outliers(BY_SOME, 1e4))
    cases["mostly zeros"] = with_outliers(BY_ALL, 1e4, normal() * (normal() > 1.3))
    cases["rows of any size"] = normal() * 10.0 ** np.linspace(-33, 30, rows)[:, None]
    cases["tiny rows"] = with_outliers(BY_ALL, 1e-27, normal() * 1e-33)
    cases["near the largest float"] = with_outliers([5], 3e37)
    return {name: x.astype(np.float32) for name, x in cases.items()}


def assert_accurate(actual, a, b, declared, case=""):
    """Each row and each column of a @ b must have no more noise than one rounding gives."""
    a = a.astype(float)
    noise = NOISE[declared] * np.sqrt(a**2 @ b**2)
    errors = np.abs(actual - a @ b)
    assert not errors[noise == 0].any(), case
    ratios = np.square(errors / np.where(noise == 0, 1, noise))
    assert max(ratios.mean(0).max(), ratios.mean(1).max()) <= 1, case


def assert_same_where_not_finite(actual, a, b):
    with np.errstate(invalid="ignore"):
        expected = np.stack([(row[:, None] * b).sum(0) for row in a.astype(float)])
    odd = ~np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(actual), ~odd)
    np.testing.assert_array_equal(actual[odd], expected[odd])


def rounds_for_int8(target):
    return target.has_dot_pairs or target.has_dot_quads


def linear(graphs, weight, **options):
    def body(g, x):
        return g.MatMul(x, g.constant(weight))

    inputs, k = [np.zeros((1, weight.dims[0]), np.float32)], weight.dims[0]
    return graphs.engine(body, inputs, [["rows", k]], fast=True, **options)


@pytest.mark.parametrize("declared", [np.float16, np.float32])
@pytest.mark.parametrize("form", FORMS)
def test_a_linear_layer_in_every_format(graphs, each_width, form, declared):
    weight, exact = made(form, (K, N), declared, ignored_channels())
    if form == "int16" and declared == np.float16:
        exact = exact.astype(np.float16).astype(float)
    engine = linear(graphs, weight)
    for case, x in hard_rows().items():
        (y,) = engine.run([x])
        assert_accurate(y, x, exact, declared, case)
        few_at_a_time = [engine.run([rows])[0] for rows in np.split(x, [1, 3, 6, 10, 15, 16, 20])]
        assert_accurate(np.concatenate(few_at_a_time), x, exact, declared, case)
    x = hard_rows()["ordinary"]
    x[0], x[1], x[2], x[3, 9] = 0, np.nan, np.inf, np.nan
    x[4, 9], x[5, -2], x[6, BY_ALL[0]], x[7, BY_SOME[0]] = np.inf, -np.inf, np.inf, -np.inf
    x[8, [3, 4]], x[9, [3, 60, 61]], x[10, [3, 4]] = (
        np.inf,
        [np.inf, -np.inf, 1e30],
        [np.inf, np.nan],
    )
    (y,) = engine.run([x])
    assert_same_where_not_finite(y, x, exact)
    assert_same_where_not_finite(
        np.concatenate([engine.run([row[None]])[0] for row in x]), x, exact
    )
    assert not y[0].any()
    assert_accurate(y[11:], x[11:], exact, declared)


def test_those_inputs_do_meet_int16_activations(graphs):
    engine = linear(graphs, made("int8", (K, N), np.float16, ignored_channels())[0])
    assert ("as int16" in engine.listing) == rounds_for_int8(graphs.target)


@pytest.mark.parametrize("form", ["plain", "int4 in blocks", "int8 in blocks", "palette of 16"])
@pytest.mark.parametrize("declared", [np.float16, np.float32])
def test_only_half_precision_layers_multiply_in_int16(graphs, normal, form, declared):
    weight, exact = made(form, (K, N), declared, ignored_channels())
    x = normal(24, K)
    x[:, BY_ALL] = 1e4
    (y,) = linear(graphs, weight).run([x])
    is_rounded = np.abs(y - x.astype(float) @ exact).max() > 1e-5 * np.abs(y).max()
    assert is_rounded == (declared == np.float16 and graphs.target.has_dot_pairs)


def test_an_outlier_meets_a_tiny_weight_unrounded(graphs, normal):
    values, x = normal(K, N), normal(24, K)
    values[7] *= 1e-4
    x[:, 7] = 5e4
    values = values.astype(np.float16)
    (y,) = linear(graphs, Weight.of(values)).run([x])
    assert_accurate(y, x, values.astype(float), np.float16)


def test_one_huge_weight_does_not_coarsen_its_column(graphs, normal):
    values, x = normal(K, N), normal(24, K)
    values[7, 3], x[:, 7] = 1e4, 0
    values = values.astype(np.float16)
    (y,) = linear(graphs, Weight.of(values)).run([x])
    assert_accurate(y, x, values.astype(float), np.float16)


@pytest.mark.parametrize("odd", [0, np.inf, np.nan])
def test_an_odd_column_of_fp16_gives_what_float32_gives(graphs, normal, odd):
    values, x = normal(K, N).astype(np.float16), normal(24, K)
    values[:, 20] = 0
    values[5, 20] = odd
    (y,) = linear(graphs, Weight.of(values)).run([x])
    assert_same_where_not_finite(y, x, values.astype(float))
    assert odd != 0 or not y[:, 20].any()


def test_rows_in_line_with_their_weights_do_not_overflow_int32(graphs, each_width, normal):
    values = np.sign(normal(1024, N)).astype(np.float16)
    x = values.T[:24].astype(np.float32, order="C")
    (y,) = linear(graphs, Weight.of(values)).run([x])
    np.testing.assert_allclose(y, x @ values, atol=1024 * 2**-12)


def test_layers_that_share_an_input_round_it_once_for_the_one_that_ignores_most(graphs, normal):
    ignored = np.zeros((K, N), bool)
    ignored[:85, 0] = True
    layers = [made("int8", (K, N), np.float16, each) for each in (None, ignored)]
    x = normal(24, K)
    x[:, :85] = 1e3
    engine = graphs.engine(
        lambda g, x: [g.MatMul(x, g.constant(weight)) for weight, _ in layers], [x], fast=True
    )
    for y, (_, exact) in zip(engine.run([x]), layers, strict=True):
        assert_accurate(y, x, exact, np.float16)
    assert engine.listing.count("as int16") == rounds_for_int8(graphs.target)


def test_weights_that_leave_whole_blocks_unread_meet_float32_activations(graphs, normal):
    ignored = np.arange(K)[:, None] % 2 == np.arange(N) % 2
    weight, exact = made("int8", (K, N), np.float16, ignored)
    engine, x = linear(graphs, weight), normal(24, K)
    x[:, ::2] *= 1e4
    assert_accurate(engine.run([x])[0], x, exact, np.float16)
    assert "as int16" not in engine.listing


def test_sums_of_int16_products_do_not_overflow(graphs, each_width):
    codes = np.full((2050, N), -128, np.int8)
    x = np.float32([[-3], [3], [2**-10]]).repeat(2050, 1)
    (y,) = linear(graphs, int8_weight(codes, 0.5)).run([x])
    np.testing.assert_allclose(y, x.astype(float) @ (codes * 0.5), rtol=1e-6)


@pytest.mark.parametrize("scale", [0, -0.5, np.inf, np.nan])
def test_odd_scales_give_what_float32_gives(graphs, normal, scale):
    codes, x = np.random.default_rng(3).integers(-3, 4, (4, N), np.int8), normal(9, 4)
    x[0, 1], x[1, 2] = np.inf, 3e38 / 2
    with np.errstate(invalid="ignore"):
        exact = codes * float(scale)
        (y,) = linear(graphs, int8_weight(codes, scale)).run([x])
    assert_same_where_not_finite(y, x, exact)


def test_an_offset_that_is_almost_zero_is_not_lost(graphs):
    codes = np.zeros((64, N), np.int8)
    codes[0] = -8
    compressed = int8_weight(codes, 1, np.float32).compressed
    compressed = replace(compressed, bits=4, offset=lambda: np.float32([[1e-5]]))
    (y,) = linear(graphs, weight_of(compressed, np.float32)).run([np.eye(64, dtype=np.float32)])
    np.testing.assert_array_equal(y, codes - np.float32(1e-5))


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_a_float32_op_sees_a_narrow_weight_as_it_is_declared(graphs, narrow):
    codes = np.random.default_rng(4).integers(-127, 128, (64, N), np.int8)
    weight, x = int8_weight(codes, 0.1, narrow), np.eye(64, dtype=np.float32)
    rounded = (codes * float(narrow(0.1))).astype(narrow).astype(np.float32)
    engine = linear(graphs, weight.widened)
    np.testing.assert_array_equal(engine.run([x])[0], rounded)
    assert engine._constants.size < 1.5 * codes.size


@pytest.mark.parametrize("form", ["int8", "plain"])
def test_results_with_outliers_do_not_depend_on_threads(graphs, form):
    weight, _ = made(form, (K, 8 * N), np.float16)
    x = np.concatenate(list(hard_rows().values()))
    alone, shared = (linear(graphs, weight, threads=n).run([x])[0] for n in (1, 5))
    np.testing.assert_array_equal(alone, shared)


def convolution(graphs, weight, shape, groups=1, **options):
    """The engine, as a function from [image, height, width, channel] to [place, filter]."""
    taps = weight.dims[2]

    def body(g, x):
        x = g.Transpose(x, perm=[0, 3, 1, 2])
        y = g.Conv(x, g.constant(weight), pads=[taps // 2] * 4, group=groups)
        return g.Reshape(g.Transpose(y, perm=[0, 2, 3, 1]), [-1, weight.dims[0]])

    return graphs.engine(body, [np.zeros(shape, np.float32)], fast=True, **options)


def windows(x, taps):
    """As rows of (channel, tap, tap)."""
    padded = np.pad(x, [(0, 0), *[(taps // 2, taps // 2)] * 2, (0, 0)])
    return sliding_window_view(padded, (taps, taps), (1, 2)).reshape(-1, x.shape[-1] * taps**2)


def as_filters(weight, taps):
    """From [channel * tap * tap, filter] to [filter, channel, tap, tap]."""
    shape = (weight.dims[1], -1, taps, taps)
    values = weight.stored().T.reshape(shape)
    compressed = weight.compressed and weight.compressed.transposed([1, 0]).reshaped(values.shape)
    return Weight(lambda: values, values.shape, values.dtype, compressed=compressed)


@pytest.mark.parametrize("form", ["int8", "uint8 with offsets", "int4 in blocks", "palette of 16"])
def test_a_pointwise_convolution(graphs, form):
    weight, exact = made(form, (K, N), np.float16, ignored_channels())
    engine = convolution(graphs, as_filters(weight, 1), (2, 3, 4, K))
    for case, x in hard_rows().items():
        assert_accurate(engine.run([x.reshape(2, 3, 4, K)])[0], x, exact, np.float16, case)


def test_each_group_of_a_convolution_has_its_own_outliers(graphs):
    weight, exact = made("int8", (K, 2 * N), np.float16, np.tile(ignored_channels(), 2))
    engine = convolution(graphs, as_filters(weight, 1), (2, 3, 4, 2 * K), groups=2)
    a, b = hard_rows()["300 where none reads"], hard_rows()["60000.0 where some read"]
    (y,) = engine.run([np.hstack([a, b]).reshape(2, 3, 4, -1)])
    assert_accurate(y[:, :N], a, exact[:, :N], np.float16)
    assert_accurate(y[:, N:], b, exact[:, N:], np.float16)


@pytest.mark.parametrize("form", ["plain", "int8", "int4 in blocks"])
@pytest.mark.parametrize("channels", [10, 65], ids=["direct", "winograd"])
def test_a_convolution_that_leaves_some_taps_unread(graphs, each_width, normal, channels, form):
    ignored = np.zeros((channels, 3, 3, 70), bool)
    ignored[:, ::2, ::2], ignored[3], ignored[:, :, 0, ::2] = True, True, True
    weight, exact = made(form, (channels * 9, 70), np.float16, ignored.reshape(-1, 70))
    shape = (2, 9, 12, channels)
    engine = convolution(graphs, as_filters(weight, 3), shape)
    assert ("only the rows" in engine.listing) == (channels == 65)
    for size in (1, 200, 1e4, 1e12, 1e36):
        x = normal(*shape)
        x[0, 4, 5] *= size  # a whole pixel
        x[0, 0, 11, 1], x[1, 8, 0, 3], x[1, 3, 6, -1] = size, size, -size
        assert_accurate(engine.run([x])[0], windows(x, 3), exact, np.float16, size)
    x = normal(*shape)
    x[0, 4, 5, 1], x[0, 8, 0, 2], x[1, 2, 2, 0], x[1, 7, 9, 3] = np.inf, -np.inf, np.nan, np.inf
    (y,) = engine.run([x])
    assert_same_where_not_finite(y, windows(x, 3), exact)
    alone = convolution(graphs, as_filters(weight, 3), shape, threads=1)
    np.testing.assert_array_equal(alone.run([x])[0], y)


def test_winograd_is_not_for_weights_that_are_not_finite(graphs, normal):
    values, x = normal(64 * 9, 64).astype(np.float16), normal(1, 8, 8, 64)
    values[4, 0] = np.inf
    (y,) = convolution(graphs, as_filters(Weight.of(values), 3), x.shape).run([x])
    assert_same_where_not_finite(y, windows(x, 3), values.astype(float))
