"""Matrix products, in each stored form of the weights."""

import ml_dtypes
import numpy as np
import pytest

from offchip.graph.weight import Coded, Weight

DEPTH, COLUMNS = 1088, 77


def coded_weight(coded, declared):
    return Weight(
        lambda: coded.decoded().astype(declared), coded.codes.shape, declared, coded=lambda: coded
    )


def spread(each):
    return each.repeat(DEPTH // each.shape[0], 0).repeat(COLUMNS // each.shape[1], 1)


def compressed(form):
    """The weight, and the bytes that each element may take."""
    rng = np.random.default_rng(1)

    def codes(low, high, dtype):
        return rng.integers(low, high, (DEPTH, COLUMNS)).astype(dtype)

    def scales(blocks):
        return spread(rng.uniform(0.5, 2, (blocks, COLUMNS)).astype(np.float16))

    def palette(entries, groups):
        table = rng.standard_normal(entries * groups).astype(np.float16)
        starts = spread(np.arange(groups, dtype=np.int32)[None] * entries)
        return Coded(codes(0, entries, np.uint8), None, starts, table)

    zero_points = spread(rng.integers(100, 150, (1, COLUMNS)).astype(np.uint8))
    return {
        "int8": (Coded(codes(-128, 128, np.int8), scales(1)), 1),
        "uint8": (Coded(codes(0, 256, np.uint8), scales(1), zero_points), 1),
        "int4 in blocks": (Coded(codes(-8, 8, np.int8), scales(DEPTH // 32)), 0.65),
        "a scale for each row": (Coded(codes(-8, 8, np.int8), scales(DEPTH)), 4),
        "palette of 16": (palette(16, 1), 0.5),
        "palettes of 16": (palette(16, 7), 1),
        "palette of 64": (palette(64, 1), 1),
        "palette of 256": (palette(256, 1), 2),
    }[form]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_any_number_of_rows_without_recompiling(graphs, each_width, normal, dtype):
    weight = normal(37, 131).astype(dtype)
    feeds = [[normal(rows, 37)] for rows in (1, 2, 3, 4, 5, 6, 7, 8, 16, 129, 1000)]
    engine = graphs.compare(
        lambda g, x: g.Relu(g.MatMul(x, g.constant(weight)) + 1.0), *feeds, dims=[["rows", 37]]
    )
    assert len(engine._program.calls) == 1


def test_every_size_flexible(graphs, each_width, normal):
    sizes = [(1, 1, 1), (7, 33, 65), (130, 16, 64), (3, 70, 5)]
    feeds = [[normal(2, m, k), normal(2, k, n), normal(2, n, k)] for m, k, n in sizes]
    graphs.compare(
        lambda g, a, b, c: [g.MatMul(a, b), g.MatMul(a, g.Transpose(c, perm=[0, 2, 1]))],
        *feeds,
        dims=[[2, "m", "k"], [2, "k", "n"], [2, "n", "k"]],
    )


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9,), (9, 4)),
        ((4, 9), (9,)),
        ((3, 1, 5, 9), (2, 9, 4)),
        ((5, 9), (3, 9, 20)),
        ((1, 40), (40, 3)),
    ],
)
def test_vectors_and_broadcasting(graphs, normal, left, right):
    weight = normal(*right)
    graphs.compare(
        lambda g, a, b: [g.MatMul(a, b), g.MatMul(a, weight)], [normal(*left), normal(*right)]
    )


@pytest.mark.parametrize(
    "form",
    [
        "int8",
        "uint8",
        "int4 in blocks",
        "a scale for each row",
        "palette of 16",
        "palettes of 16",
        "palette of 64",
        "palette of 256",
    ],
)
def test_compressed_weights_stay_narrow(graphs, each_width, normal, form):
    (coded, item_bytes), x = compressed(form), normal(11, DEPTH)
    weight = coded_weight(coded, np.float32)
    engine = graphs.engine(lambda g, x: g.MatMul(x, g.constant(weight)), [x], fast=True)
    codes, offset = coded.codes.astype(int), 0 if coded.offset is None else coded.offset
    exact = (
        (codes - offset) * coded.scale.astype(float)
        if coded.table is None
        else coded.table[codes + offset]
    )
    expected = x.astype(float) @ exact
    np.testing.assert_allclose(engine.run([x])[0], expected, atol=1e-5 * abs(expected).max())
    assert engine._constants.size < 1.1 * item_bytes * DEPTH * 96


def test_sixteen_bit_rows_neither_overflow_nor_hide_what_is_not_finite(graphs, each_width, normal):
    codes = np.full((DEPTH, COLUMNS), -128, np.int8)
    codes[:, 1::2] = np.random.default_rng(2).integers(1, 128, (DEPTH, COLUMNS // 2))
    weight = coded_weight(Coded(codes, np.full(codes.shape, 0.5, np.float16)), np.float16)
    x = normal(8, DEPTH)
    x[0], x[1], x[2], x[3] = -3, 0, x[2] * 1e-20, x[3] * 1e20
    x[4, 7], x[5, -1], x[6, 0] = np.nan, np.inf, -np.inf
    engine = graphs.engine(lambda g, x: g.MatMul(x, g.constant(weight)), [x], fast=True)
    with np.errstate(invalid="ignore"):
        expected = x.astype(float) @ (codes * 0.5)
    for actual, row, given in zip(engine.run([x])[0], expected, x, strict=True):
        step = abs(given[np.isfinite(given)]).max() / 32767
        np.testing.assert_allclose(actual, row, rtol=1e-6, atol=step * 64 * DEPTH**0.5)


def test_only_fast_skips_rounding_a_weight(graphs):
    coded = Coded(np.full((2, 2), 127, np.int8), np.full((2, 2), 0.1, np.float16))
    x = np.eye(2, dtype=np.float32)
    engine = graphs.engine(
        lambda g, x: g.MatMul(x, g.constant(coded_weight(coded, np.float16))), [x]
    )
    assert engine.run([x])[0][0, 0] == np.float16(127 * float(np.float16(0.1)))


@pytest.mark.parametrize("form", ["int8", "palettes of 16"])
def test_rows_gathered_from_a_compressed_table(graphs, form):
    weight, ids = coded_weight(compressed(form)[0], np.float32), np.int32([[5, -1, 0, 1000]])
    graphs.compare(lambda g, i: g.Gather(g.constant(weight), i), [ids], fast=True)


def test_convolutions_with_weights_that_are_inputs(graphs, normal):
    graphs.compare(
        lambda g, x, w, d: [
            g.Conv(x, w, pads=[1, 0, 1, 2]),
            g.Conv(x, d, group=6, auto_pad="SAME_LOWER", strides=[2, 2]),
            g.ConvTranspose(x, w, strides=[2, 3], output_padding=[1, 0]),
        ],
        [normal(2, 6, 9, 7), normal(6, 6, 3, 3), normal(6, 1, 2, 3)],
    )


@pytest.mark.parametrize(("size", "pads"), [((8, 10), [1, 1, 1, 1]), ((9, 7), [0, 2, 0, 1])])
def test_winograd_is_only_for_fast_with_half_precision_weights(graphs, normal, size, pads):
    weight, x = normal(70, 65, 3, 3), normal(2, 65, *size)

    def constant_bytes(dtype, fast):
        def body(g, x):
            return g.Relu(g.Conv(x, g.constant(weight.astype(dtype)), np.ones(70), pads=pads))

        return graphs.compare(body, [x], fast=fast, tolerance=2e-6)._constants.size

    direct = constant_bytes(np.float32, fast=True)
    assert constant_bytes(np.float16, fast=False) < direct < constant_bytes(np.float16, fast=True)


def test_deep_products_stay_accurate(graphs):
    depth = 2**18 + 5
    x, y = np.full((3, depth), 0.1, np.float32), np.ones((depth, 2), np.float32)
    (product,) = graphs.engine(lambda g, x, y: g.MatMul(x, y), [x, y]).run([x, y])
    np.testing.assert_allclose(product, depth * 0.1, rtol=5e-5)
