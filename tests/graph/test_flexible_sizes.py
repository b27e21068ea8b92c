"""Sizes that are computed become known, and what is said of them holds when the graph runs."""

import numpy as np
import pytest
from graph.tools import every_value, has_its_sizes, normal

from offchip.graph.builder import Builder
from offchip.graph.rewrites.flexible_sizes import work_out_sizes

FAR = 2**63 - 1


def size(g, x, axis):
    """As exporters spell it."""
    return g.Gather(g.Shape(x), axis)


def joined_and_split(g, x):
    flat = g.Reshape(x, g.vector(-1, size(g, x, 2)))
    return g.Reshape(flat, g.vector(size(g, x, 0), size(g, x, 1), -1, 4))


def doubled_and_halved(g, x):
    both = g.Concat(x, x, axis=1)
    return g.Reshape(both, g.vector(0, 2, size(g, both, 1) / 2, -1))


def expanded_as_pytorch_does(g, x):
    target = g.vector(size(g, x, 0), -1, 3, -1)
    return g.Expand(g.Unsqueeze(x, [2]), g.Where(g.Equal(target, -1), 1, target))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (joined_and_split, ["batch", "tokens", 3, 4]),
        (doubled_and_halved, ["batch", 2, "tokens", 12]),
        (expanded_as_pytorch_does, ["batch", "tokens", 3, 12]),
        (lambda g, x: g.Reshape(x, g.cast(g.Shape(x), np.int32)), ["batch", "tokens", 12]),
        (lambda g, x: g.Range(0, size(g, x, 1), 1), ["tokens"]),
        (lambda g, x: g.Range(0, size(g, x, 1), 2), [None]),
        (lambda g, x: g.Tile(x, g.vector(1, 1, size(g, x, 2) / 6)), ["batch", "tokens", 24]),
        (lambda g, x: g.Slice(x, [0], g.vector(size(g, x, 1)), [1]), ["batch", "tokens", 12]),
        (lambda g, x: g.Slice(x, [0], g.vector(size(g, x, 0)), [1]), ["batch", None, 12]),
        (lambda g, x: g.Slice(x, [-3], [FAR], [1]), ["batch", None, 12]),
        (lambda g, x: g.Slice(x, [-1], [-FAR], [1], [-2]), ["batch", None, 12]),
        (lambda g, x: g.Reshape(x, g.vector(size(g, x, 1), -1)), ["tokens", None]),
        (lambda g, x: g.Reshape(x, g.vector(size(g, x, 0) - size(g, x, 0) - 1, 6)), [None, 6]),
    ],
)
def test_sizes_follow_from_the_inputs(build, expected):
    g = Builder()
    g.output("y", build(g, g.input("x", np.float32, ["batch", "tokens", 12])))
    model, feeds = g.finish(), [{"x": normal(*sizes, 12)} for sizes in ((2, 5), (4, 1), (1, 3))]
    (y,) = model.graph.outputs
    before = [every_value(model, feed)(y) for feed in feeds]
    work_out_sizes(model)
    assert [None if str(dim).startswith("size") else dim for dim in y.dims] == expected
    for feed, wanted in zip(feeds, before, strict=True):
        has_its_sizes(model, feed)
        np.testing.assert_array_equal(every_value(model, feed)(y), wanted, strict=True)


def test_a_scale_that_comes_from_a_fixed_size_is_folded():
    g = Builder()
    x = g.input("x", np.float32, ["tokens", 16])
    g.output("y", x / g.Sqrt(g.cast(size(g, x, 1), np.float32)))
    work_out_sizes(model := g.finish())
    assert (model.graph[0].op_type, model.graph[0].inputs[1].known) == ("Div", 4)


def test_a_size_that_wraps_around_is_left_to_the_engine():
    g = Builder()
    x = g.input("x", np.float32, ["tokens", 2])
    g.output("y", g.cast(size(g, x, 1), np.int32) * (2**30 + 1))
    work_out_sizes(model := g.finish())
    assert every_value(model, {"x": normal(1, 2)})(model.graph.outputs[0]) == 2 - 2**31


def test_a_division_by_a_size_of_zero_is_left_to_fail():
    g = Builder()
    x = g.input("x", np.float32, ["tokens", 0])
    g.output("y", size(g, x, 0) / size(g, x, 1))
    work_out_sizes(model := g.finish())
    assert "Div" in [node.op_type for node in model.graph]
