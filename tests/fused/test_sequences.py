"""Recurrent layers, running sums and rankings."""

import numpy as np
import pytest

LAYERS = {
    "rnn": ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
    "gru": ("GRU", 3, {}),
    "gru as in PyTorch": ("GRU", 3, {"linear_before_reset": 1}),
    "lstm": ("LSTM", 4, {}),
    "lstm with constants": (
        "LSTM",
        4,
        {
            "activations": ["HardSigmoid", "Tanh", "Affine"] * 2,
            "activation_alpha": [0.3, 0.5, 0.1, 0.7],
            "activation_beta": [0.4, 0.1, 0.6, 0.2],
        },
    ),
}


@pytest.mark.parametrize("times", [1, "t"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_recurrent_layer_in_both_directions(graphs, normal, layer, times):
    (op_type, gates, attributes), hidden = LAYERS[layer], 19
    weights = [normal(2, gates * hidden, k) / 6 for k in (7, hidden)]
    biases, peepholes = normal(2, 2 * gates * hidden), normal(2, 3 * hidden)

    def body(g, x, h, c):
        states = [h, c, peepholes] if op_type == "LSTM" else [h]
        return g.node(
            op_type,
            [x, *weights, biases, None, *states],
            attributes | {"hidden_size": hidden, "direction": "bidirectional"},
            results=3 if op_type == "LSTM" else 2,
        )

    feeds = [
        [normal(1 if times == 1 else t, b, 7), normal(2, b, hidden), normal(2, b, hidden)]
        for t, b in [(1, 1), (9, 1), (4, 15)]
    ]
    graphs.compare(body, *feeds, dims=[[times, "b", 7], [2, "b", hidden], [2, "b", hidden]])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_running_sum(graphs, normal, axis, dtype):
    x = np.moveaxis(10 * normal(20_000, 19) + 3, 0, axis).astype(dtype, order="C")
    (y,) = graphs.engine(lambda g, x: g.CumSum(x, axis), [x], [["m", "n"]]).run([x])
    np.testing.assert_array_equal(y, x.astype(float).cumsum(axis).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_takes_equal_elements_in_order(graphs, normal, largest, dtype):
    def body(g, x, k):
        return g.node("TopK", [x, k], {"axis": 0, "largest": largest}, results=2)

    x = np.rint(normal(100, 3) * 4).astype(dtype)
    limits = np.iinfo(dtype) if dtype == np.int32 else None
    x[7], x[50] = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    graphs.compare(body, *([x, np.array([k])] for k in (1, 2, 37, 100)))


def test_top_k_counts_nan_as_the_greatest(graphs):
    x = np.float32([1, np.nan, -np.inf, np.inf, -np.nan])
    engine = graphs.engine(lambda g, x: g.node("TopK", [x, [5]], results=2), [x])
    np.testing.assert_array_equal(engine.run([x])[1], [1, 4, 3, 0, 2])
