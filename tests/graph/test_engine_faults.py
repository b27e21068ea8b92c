"""Graphs that ONNX Runtime gets wrong as they stand, run as a user would run an export."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from mil import Flexible, check, run

from offchip import OffchipError
from offchip.graph.builder import Builder
from offchip.graph.rewrites import dodge_faults

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def computed(build, *inputs):
    g, feed = Builder(), {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    g.output("y", build(g, *(g.input(name, x.dtype, x.shape) for name, x in feed.items())))
    dodge_faults(g.finish())
    session = onnxruntime.InferenceSession(ir.to_proto(g.model).SerializeToString())
    return session.run(None, feed)[0].tolist()


def test_a_transposed_matrix_and_a_vector():
    column, row = X[:, 1].copy(), X[1]
    assert computed(lambda g, x, v: g.MatMul(g.Transpose(x), v), X, column) == list(X.T @ column)
    assert computed(lambda g, x, v: g.MatMul(v, g.Transpose(x)), X, row) == list(row @ X.T)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_gather_of_a_range_through_zero(dtype):
    def build(g, x, *bounds):
        return g.Gather(x, g.Range(*bounds))

    assert computed(build, X[0], *dtype([-1, 2, 1])) == [3, 0, 1]


def test_one_divided_by_an_integer():
    n = np.array([-3, -1, 1, 2, 7])
    assert computed(lambda g, n: 1 / n * n, n) == [0, 1, 1, 0, 0]
    check("mod", np.fmod(1, n), x=1, y=n)
    check("floor_div", 1 // n, x=1, y=n)


@pytest.mark.parametrize("kind", ["conv", "max_pool", "avg_pool", "l2_pool"])
def test_a_flexible_axis_must_hold_one_window(kind):
    window = {"weight": [[[1.0] * 4]]} if kind == "conv" else {"kernel_sizes": [4]}
    window |= {"strides": [3], "pad_type": "custom", "pad": [1, 0]}

    def result(length):
        return run(kind, "tensor<fp32, [?, ?, ?]>", x=Flexible(np.ones((1, 1, length))), **window)

    assert result(3).shape == (1, 1, 1)
    with pytest.raises(OffchipError, match=f"one window of {kind} 'out0'"):
        result(2)
