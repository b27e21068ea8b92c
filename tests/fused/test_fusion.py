"""Layers that become one step."""

import numpy as np


def test_a_norm_that_is_spelled_out(graphs, each_width, normal):
    gain = normal(70)

    def body(g, x):
        scale = g.Reciprocal(g.Sqrt(g.ReduceMean(x * x, [-1]) + 1e-5))
        return [x * scale * gain, scale]

    feeds = ([normal(2, rows, 70)] for rows in (1, 9, 70))
    assert graphs.compare(body, *feeds, dims=[[2, "rows", 70]]).listing.startswith("1 steps")


def test_totals_that_meet_the_columns_of_a_square_are_not_taken_for_its_rows(graphs, normal):
    def body(g, x):
        return x * g.ReduceSum(x, [1], keepdims=0)

    graphs.compare(body, [normal(40, 40)])


def test_a_depthwise_convolution_with_its_activation_and_the_norm_after_it(graphs, normal):
    weight, bias, gain = normal(200, 1, 11), normal(200), np.ones(200, np.float32)

    def body(g, x):
        y = g.Relu(g.Conv(g.Transpose(x, perm=[0, 2, 1]), weight, bias, group=200))
        return g.LayerNormalization(g.Transpose(y, perm=[0, 2, 1]), gain)

    assert graphs.compare(body, [normal(2, 30, 200)]).listing.startswith("1 steps")
