"""Layers that exporters spell out become one op of MIL, and give ONNX Runtime's values."""

import numpy as np
import pytest
from raising.graphs import floats, form, model_of

LAYER_NORM = """
    m = ReduceMean(x, [-1])
    d = Sub(x, m)
    s = Pow(d, 2.0)
    v = ReduceMean(s, [-1])
    e = Add(v, 0.000000000001)
    r = Sqrt(e)
    n = Div(d, r)
    a = Mul(n, g)
    y = Add(a, b)
"""
GELU = """
    d = Div(x, 1.4142135)
    e = Erf(d)
    a = Add(e, 1.0)
    m = Mul(x, a)
    y = Mul(m, 0.5)
"""
ATTENTION = """
    t = Transpose<perm=[0, 1, 3, 2]>(k)
    p = MatMul(q, t)
    s = Mul(p, 0.3)
    m = Where(keep, s, lowest)
    w = Softmax(m)
    n = IsNaN(w)
    g = Where(n, 0.0, w)
    y = MatMul(g, k)
"""


def attention(lowest):
    inputs = "float[N,2,T,4] q, float[N,2,S,4] k, bool[N,1,T,S] keep"
    return model_of(f"({inputs}) => (float[] y)", ATTENTION, {"lowest": np.float32(lowest)})


def attention_inputs():
    keep = floats("3,1,5,6") > -0.5
    keep[0, 0, 2] = False
    return floats("3,2,5,4"), floats("3,2,6,4"), keep


@pytest.mark.parametrize(
    ("shapes", "nodes", "op"),
    [
        ("g[8] b[8]", LAYER_NORM, "layer_norm"),
        ("", GELU, "gelu"),
        ("", "s = Sigmoid(x)\n y = Mul(x, s)", "silu"),
        ("w[8,3] b[3]", "p = MatMul(x, w)\n y = Add(b, p)", "linear"),
    ],
    ids=lambda each: each if each.isidentifier() else "",
)
def test_a_layer_is_one_op(converted, shapes, nodes, op):
    model = converted(form(f"x[N,T,8] {shapes}", nodes))
    assert model.ops == [op]
    assert model.report.target == "ios15"
    model.assert_agrees(floats("2,5,8"))


def test_a_bidirectional_lstm_is_one_op(converted):
    nodes = 'y = LSTM<hidden_size=3, direction="bidirectional">(x, w, r)'
    model = converted(form("x[T,1,8] w[2,12,8] r[2,12,3]", nodes))
    assert model.ops.count("lstm") == 1
    model.assert_agrees(floats("5,1,8"))


@pytest.mark.parametrize("lowest", [-np.inf, np.finfo(np.float32).min])
def test_attention_is_one_op_even_with_a_row_that_is_all_hidden(converted, lowest):
    model = converted(attention(lowest))
    assert "scaled_dot_product_attention" in model.ops
    assert not {"softmax", "matmul"} & set(model.ops)
    assert model.report.target == "ios18"
    model.assert_agrees(*attention_inputs())


def test_a_mask_that_no_sum_can_stand_for_leaves_attention_spelled_out(converted):
    model = converted(attention(-5.0))
    assert "softmax" in model.ops
    model.assert_agrees(*attention_inputs())


def test_an_older_target_gets_attention_spelled_out(converted):
    model = converted(attention(-np.inf), target="ios16")
    assert "softmax" in model.ops
    assert model.report.target == "ios16"
    model.assert_agrees(*attention_inputs())


def test_the_default_is_fp16_with_no_epsilon_lost(converted):
    model = converted(form("x[N,8] g[8] b[8]", LAYER_NORM), precision=None)
    assert model.ops == ["cast", "layer_norm", "cast"]
    ((actual, expected),) = model.both(np.stack([np.ones(8, np.float32), floats("8")]))
    np.testing.assert_allclose(actual, expected, atol=5e-3)
