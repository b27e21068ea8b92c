"""Pointwise functions against float64 arithmetic, and integer ones against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
from scipy import special

SPECIAL = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-42, 3e38, -3e38, 88.7, -103, 65519, 65520]
RELATIVE = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": special.erf,
    "Sigmoid": special.expit,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Atan": np.arctan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Sign": np.sign,
    "Relu": lambda x: np.maximum(x, 0),
}
ABSOLUTE = {
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Gelu": lambda x: np.where(x == -np.inf, 0, x * special.ndtr(x)),
}
PERIODIC = {"Sin": np.sin, "Cos": np.cos, "Tan": np.tan}


def samples(largest=1e38):
    sizes = np.concatenate([np.geomspace(1e-30, largest, 3001), np.linspace(0, 12, 5001)])
    return np.concatenate(
        [sizes, -sizes, [x for x in SPECIAL if not largest < abs(x) < np.inf]]
    ).astype(np.float32)


@pytest.mark.parametrize(
    ("functions", "largest", "absolute"),
    [(RELATIVE, 4e38, 2e-38), (ABSOLUTE, 4e38, 3e-7), (PERIODIC, 1e12, 1e-38)],
    ids=["relative", "absolute", "periodic"],
)
def test_functions_are_accurate_over_their_range(graphs, each_width, functions, largest, absolute):
    with np.errstate(all="ignore"):
        x = samples(largest)
        engine = graphs.engine(lambda g, x: [g.node(name, [x])[0] for name in functions], [x])
        for (name, exact), actual in zip(functions.items(), engine.run([x]), strict=True):
            expected = exact(x.astype(float)).astype(np.float32)
            np.testing.assert_allclose(actual, expected, rtol=6e-7, atol=absolute, err_msg=name)


def test_powers_are_rounded_once(graphs, each_width):
    values = np.float32([*SPECIAL, 2, -2, 3, -3, 0.5, -0.5, 10, 1.0001, -126, 127, 2.5, -7, 1e-45])
    x, y = values[:, None].copy(), values[None, :].copy()
    (actual,) = graphs.engine(lambda g, x, y: g.Pow(x, y), [x, y]).run([x, y])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(actual, np.power(x.astype(float), y).astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_rounding_to_a_declared_type(graphs, each_width, dtype):
    x = samples()
    with np.errstate(all="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(
        graphs.engine(lambda g, x: g.rounded(x, dtype), [x]).run([x])[0], expected
    )


def test_comparisons_and_arithmetic_pass_nan_and_infinity(graphs):
    names = [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Equal",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
    ]
    x = np.float32([0, 1, -2, np.inf, -np.inf, np.nan])
    graphs.compare(
        lambda g, a, b: [
            *(g.node(n, [a, b])[0] for n in names),
            g.IsNaN(a),
            g.IsInf(a),
            g.Softmax(a + b),
        ],
        [x[:, None].copy(), x[None].copy()],
    )


def test_other_activations(graphs, normal):
    names = [
        "Celu",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Mish",
        "Selu",
        "Softsign",
        "ThresholdedRelu",
    ]
    graphs.compare(
        lambda g, x: [
            *(g.node(name, [x])[0] for name in names),
            g.Gelu(x, approximate="tanh"),
            g.Clip(x, -1.0, 2.0),
            g.PRelu(x, x * 0.5),
        ],
        [normal(300) * 4],
        tolerance=1e-6,
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers(graphs, dtype):
    a, b = (
        np.array([[-70000], [-129], [-7], [0], [5], [200]], dtype),
        np.array([-3, -1, 1, 2, 7], dtype),
    )

    def body(g, a, b):
        names = ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Less", "Equal"]
        wrapped = [
            g.cast(g.cast(a, t), dtype) for t in (np.int8, np.uint8, np.int16, np.uint16, bool)
        ]
        truncated = g.Cast(g.cast(a, np.float32) / 2.0, to=ir.DataType.INT32)
        unary = [g.Abs(a), g.Neg(a), g.Sign(a), truncated, *wrapped]
        return [*(g.node(n, [a, b])[0] for n in names), g.Mod(a, b, fmod=1), *unary]

    graphs.compare(body, [a, b])
