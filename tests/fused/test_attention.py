"""Attention in blocks, grouped heads, and the caches and tables of a decoder."""

import numpy as np
import pytest
from fused.forms import made, weight_of

from offchip.errors import RunFailure
from offchip.graph.weight import Weight

MASKINGS = {
    "none": lambda g, scores, mask: g.Softmax(scores * 0.2),
    "added": lambda g, scores, mask: g.Softmax(scores / 5.0 + mask),
    "selected": lambda g, scores, mask: g.Softmax(g.Where(g.Less(mask, 0.0), -1e9, scores * 0.2)),
    "capped": lambda g, scores, mask: g.Softmax(g.Tanh(scores * 0.1) * 3.0),
    "afterwards": lambda g, scores, mask: g.Softmax(scores * 0.2) * g.Sigmoid(mask),
    "hidden rows zeroed": lambda g, scores, mask: zero_nan(
        g, g.Softmax(scores * 0.2 + g.Where(g.Less(mask, 0.0), -np.inf, 0.0))
    ),
}


def zero_nan(g, x):
    return g.Where(g.IsNaN(x), 0.0, x)


def attention(masking, repeat=lambda g, x: x):
    def body(g, q, k, v, mask):
        scores = g.MatMul(q, g.Transpose(repeat(g, k), perm=[0, 1, 3, 2]))
        return g.MatMul(MASKINGS[masking](g, scores, mask), repeat(g, v))

    return body


def compared(graphs, normal, body, shared_heads=6):
    def feed(m, n):
        keys, values = normal(2, shared_heads, n, 20), normal(2, shared_heads, n, 20)
        return [normal(2, 6, m, 20), keys, values, normal(2, 1, m, n)]

    shared = [2, shared_heads, "n", 20]
    feeds = [feed(*lengths) for lengths in [(1, 1), (1, 77), (5, 3), (50, 64), (300, 41)]]
    return graphs.compare(body, *feeds, dims=[[2, 6, "m", 20], shared, shared, [2, 1, "m", "n"]])


@pytest.mark.parametrize("masking", MASKINGS)
def test_scores_are_never_held_whole(graphs, each_width, normal, masking):
    assert "attention, a few rows" in compared(graphs, normal, attention(masking)).listing


@pytest.mark.parametrize(("queries", "keys", "width"), [(613, 64, 40), (601, 56, 32)])
def test_fixed_sizes_whose_two_gemms_have_unlike_tiles(graphs, normal, queries, keys, width):
    feed = [normal(1, 1, n, width) for n in (queries, keys, keys)] + [normal(1)]
    assert "attention, a few rows" in graphs.compare(attention("added"), feed).listing


def test_memory_is_linear_in_the_length(graphs, normal):
    heads, arenas = [1, 1, "n", 16], []
    inputs = [normal(1, 1, 2, 16)] * 3 + [normal(1)]
    engine = graphs.engine(attention("added"), inputs, [heads] * 3 + [[1]])
    for n in (1000, 100_000):
        arenas.append(engine._plan([np.empty((1, 1, n, 16), "f")] * 3 + inputs[3:]).arena_bytes)
    assert arenas[1] <= 100 * arenas[0]


def test_weights_that_are_an_output_are_kept(graphs, normal):
    def body(g, q, k, v, mask):
        weights = g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])) * 0.2)
        return [g.MatMul(weights, v), g.ReduceMax(weights, [2]), weights]

    compared(graphs, normal, body)


@pytest.mark.parametrize("axis", [2, 1], ids=["in a row", "in turn"])
def test_grouped_heads_are_not_copied(graphs, normal, axis):
    def repeat(g, x):
        copies = g.Tile(g.Unsqueeze(x, [axis]), [3 if a == axis else 1 for a in range(5)])
        return g.Reshape(copies, [2, 6, -1, 20])

    engine = compared(graphs, normal, attention("added", repeat), shared_heads=2)
    assert engine.listing.startswith("1 steps") == (axis == 2)


def appended(g, new, cache):
    """As a slice update is lowered: `new` goes to the rows of `cache[1]` from the third on."""
    rows = g.Unsqueeze(g.Range(2, g.reshape(g.size(new, 0), []) + 2, 1), [1])
    return g.ScatterND(cache, g.Concat(g.Expand([1], g.Shape(rows)), rows, axis=-1), new)


def test_a_cache_gains_rows_by_one_store(graphs, normal):
    cache = normal(3, 9, 20)
    engine = graphs.engine(appended, [normal(1, 20), cache], [["n", 20], [3, 9, 20]], states=1)
    assert engine.listing.startswith("2 steps")  # the first is a copy, and is skipped
    for count in (1, 7, 3):
        new, expected = normal(count, 20), cache.copy()
        expected[1, 2 : 2 + count] = new
        assert np.shares_memory(engine.run([new, cache])[0], cache)
        np.testing.assert_array_equal(cache, expected)
    with pytest.raises(RunFailure, match="an index is out of range"):
        engine.run([normal(8, 20), cache])
    np.testing.assert_array_equal(cache, expected)


def test_a_box_may_be_counted_from_the_end(graphs, normal):
    def body(g, x, new, first):
        rows = g.Reshape(g.Range(first, first + 2, 1), [2, 1])
        return g.ScatterND(x, g.Concat(rows, axis=-1), new)

    graphs.compare(body, *([normal(5, 3), normal(2, 3), np.array(n)] for n in (3, -2, -5, 0)))


def test_a_table_of_integers_is_not_taken_for_a_weight(graphs, normal):
    weight, table = normal(5, 40), np.arange(200).reshape(40, 5)
    feed = [normal(3, 5), np.array([1, 39])]
    graphs.compare(lambda g, x, i: [g.MatMul(x, weight), g.Gather(table, i)], feed)


def test_a_cache_may_slide_over_itself(graphs, normal):
    def body(g, cache):
        return g.ScatterND(cache, np.arange(1, 40)[:, None], g.Slice(cache, [0], [39]))

    cache = normal(40, 30)
    expected = np.concatenate([cache[:1], cache[:39]])
    np.testing.assert_array_equal(graphs.engine(body, [cache], states=1).run([cache])[0], expected)


@pytest.mark.parametrize("form", ["plain", "int8", "uint8 with offsets", "int4 in blocks"])
def test_a_table_that_is_also_the_last_layer_is_held_once(graphs, each_width, form):
    head, exact = made(form, (64, 1003), np.float16)
    if head.compressed:
        table = weight_of(head.compressed.transposed([1, 0]), np.float16)
    else:
        table = Weight.of(head.stored().T)

    def body(g, ids):
        rows = g.Gather(g.constant(table), ids)
        return [rows, g.MatMul(rows, g.constant(head))]

    ids = np.array([[0, 1002, -17]])[:, 1:]
    engine = graphs.engine(body, [ids], fast=True)
    np.testing.assert_array_equal(engine.run([ids])[0], exact.T[ids])
    bits = head.compressed.bits if head.compressed else 16
    assert engine._constants.size < 1.3 * exact.size * bits / 8
    with pytest.raises(RunFailure, match="out of range"):
        engine.run([np.array([[0, 1003]])])
