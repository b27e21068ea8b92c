"""Matrix products, in each stored form of the weights."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from fused.forms import int8_weight, made

K, N = 1088, 77


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_any_number_of_rows_without_recompiling(graphs, each_width, normal, dtype):
    weight = normal(37, 131).astype(dtype)
    feeds = [[normal(rows, 37)] for rows in (1, 2, 3, 4, 5, 6, 7, 8, 16, 129, 1000)]
    engine = graphs.compare(
        lambda g, x: g.Relu(g.MatMul(x, g.constant(weight)) + 1.0), *feeds, dims=[["rows", 37]]
    )
    assert len(engine._executable.launches) == 1


@pytest.mark.parametrize(("k", "n"), [(3, 131), (16, 96), (24, 300), (64, 1001)])
def test_shallow_panels_go_in_groups(graphs, each_width, normal, k, n):
    weight, bias = normal(k, n), normal(n)

    def body(g, x, residual):
        y = g.MatMul(x, g.constant(weight)) + g.constant(bias) + residual
        return [y, g.Transpose(g.Tanh(y), perm=[1, 0])]

    graphs.compare(body, [normal(2051, k), normal(2051, n)])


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
    ("form", "weight_format", "item_bytes"),
    [
        ("int8", "int8", 1),
        ("uint8 around 128", "int8", 1),
        ("uint8 with offsets", "scaled blocks", 1),
        ("int4", "int8", 1),
        ("int4 in blocks", "scaled blocks", 0.625),
        ("uint4 in blocks", "scaled blocks", 0.67),
        ("int16", "scaled blocks", 2),
        ("a scale for each row", "float32", 4),
        ("palette of 16", "palette", 0.5),
        ("palettes of 16", "palette", 1),
        ("palette of 64", "palette", 1),
        ("palette of 256", "float16", 2),
    ],
)
def test_compressed_weights_stay_narrow(
    graphs, each_width, normal, form, weight_format, item_bytes
):
    if form == "palette of 64" and graphs.target.name == "NEON":
        weight_format, item_bytes = "float16", 2
    weight, exact = made(form, (K, N), np.float16 if "palette" in form else np.float32)
    x = normal(11, K)
    engine = graphs.engine(lambda g, x: g.MatMul(x, g.constant(weight)), [x], fast=True)
    expected = x.astype(float) @ exact
    np.testing.assert_allclose(engine.run([x])[0], expected, atol=1e-5 * abs(expected).max())
    assert f"panels of {weight_format}\n" in engine.listing
    assert engine._constants.size < 1.1 * item_bytes * K * 96


@pytest.mark.parametrize("form", ["int8", "uint8 around 128", "uint4 in blocks", "palettes of 4"])
def test_a_batch_of_weights_packed_in_several_chunks(graphs, normal, monkeypatch, form):
    monkeypatch.setattr("offchip.engines.fused.weights.packing._CHUNK", 1)
    weight, _ = made(form, (192, 3 * 70), np.float16)

    def body(g, x):
        return g.MatMul(x, g.Transpose(g.reshape(g.constant(weight), [192, 3, 70]), perm=[1, 0, 2]))

    graphs.compare(body, [normal(3, 5, 192)], fast=True, tolerance=1e-4)


def test_packing_int4_takes_less_memory_than_its_codes_would_as_fp16(graphs, normal):
    weight, _ = made("int4 in blocks", (2048, 4096), np.float16)
    x = normal(4, 2048)
    tracemalloc.start()
    try:
        graphs.engine(lambda g, x: g.MatMul(x, g.constant(weight)), [x], fast=True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * weight.size


def test_only_fast_skips_rounding_a_weight(graphs):
    weight, x = int8_weight(np.full((2, 2), 127, np.int8), 0.1), np.eye(2, dtype=np.float32)
    exact = 127 * float(np.float16(0.1))
    for fast, expected in (False, np.float16(exact)), (True, exact):
        engine = graphs.engine(lambda g, x: g.MatMul(x, g.constant(weight)), [x], fast=fast)
        assert float(engine.run([x])[0][0, 0]) == float(expected)


@pytest.mark.parametrize("form", ["int8", "uint8 with offsets", "int4 in blocks", "palettes of 16"])
def test_rows_gathered_from_a_compressed_table(graphs, form):
    weight, _ = made(form, (K, N), np.float32)
    engine = graphs.compare(
        lambda g, i: g.Gather(g.Transpose(g.constant(weight)), i),
        [np.int32([[5, -1, 0]])],
        fast=True,
    )
    assert engine._constants.size < 1.2 * K * N
    assert len(engine._executable.launches) == 1 and not engine._executable.slots


@pytest.mark.parametrize("form", ["int8", "int4 in blocks", "palettes of 16"])
def test_a_compressed_weight_outside_a_gemm(graphs, normal, form):
    weight, _ = made(form, (K, N), np.float32)
    graphs.compare(
        lambda g, x, i: [x * g.constant(weight), g.Gather(g.constant(weight), i)],
        [normal(K, N), np.int32([5, -1, 1000])],
        fast=True,
    )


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
