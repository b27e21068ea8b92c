import numpy as np
import pytest
import torch
from mil import Const, check, load, program, run

from offchip import OffchipError

LOWEST, HIGHEST = -(2**31), 2**31 - 1
UNARY = "abs acos asin atan atanh ceil cos cosh erf exp exp2 floor round sign sin sinh sqrt"
UNARY += " square tan tanh"
AWKWARD = np.array([np.nan, -np.inf, -30, -2.5, -1, -0.5, -1e-6, 0, 1e-20, 0.5, 1.5, 30, np.inf])


@pytest.mark.parametrize("kind", UNARY.split())
def test_unary_ops_at_awkward_values(kind):
    reference = np.sign if kind == "sign" else lambda x: getattr(torch, kind)(torch.tensor(x))
    check(kind, np.asarray(reference(AWKWARD)), x=AWKWARD, atol=1e-38)


@pytest.mark.parametrize(
    "kind",
    "add sub maximum minimum equal not_equal greater greater_equal less less_equal".split(),  # noqa: SIM905
)
def test_binary_ops_keep_every_bit_of_int32_and_pass_nan_on(kind):
    reference = getattr(np, {"sub": "subtract"}.get(kind, kind))
    large = np.array([2**24, 2**24 + 1, -(2**29) - 1, 2**29 + 1], np.int32)
    for x in large, AWKWARD:
        with np.errstate(invalid="ignore"):
            check(kind, reference(x[:, None], x), x=x[:, None], y=x)


def test_integer_division_for_every_sign():
    x = np.array([[-7], [7], [-6], [0], [LOWEST], [HIGHEST]], np.int64)
    y = np.array([2, -2, 3, 1, HIGHEST, LOWEST], np.int64)
    for given in (lambda array: array), Const:
        check("floor_div", x // y, x=given(x), y=given(y))
        check("mod", np.fmod(x, y), x=given(x), y=given(y))
        check("real_div", (x - np.fmod(x, y)) // y, x=given(x), y=given(y))


def test_float_division_for_every_sign():
    x, y = np.array([-7.5, 7.5, -7.5, 1]), np.array([2.0, -2, -2, 0])
    check("floor_div", [-4.0, -4, 3, np.inf], x=x, y=y)
    check("mod", [-1.5, 1.5, -1.5, np.nan], x=x, y=y)


@pytest.mark.parametrize(
    ("kind", "result"), [("real_div", LOWEST), ("floor_div", LOWEST), ("mod", 0)]
)
def test_integer_division_never_kills_the_process(kind, result):
    check(kind, [result], x=np.array([LOWEST]), y=np.array([-1]))
    for x, y in (np.array([1]), np.array([0])), ([1], [0]):
        with pytest.raises(OffchipError, match=r"(?i)zero"):
            run(kind, "tensor<int32, [1]>", x=x, y=y)


def test_integer_powers_are_exact():
    check("pow", [3**19, -1, 1, 46340**2], x=np.array([3, -1, 0, 46340]), y=np.array([19, 3, 0, 2]))
    check("exp2", [1, 2**30], x=np.array([0, 30]))


def test_epsilons_are_added_however_small():
    zero = np.zeros(1)
    check("log", [np.log(2.0**-149)], x=zero)
    check("rsqrt", [1e6], x=zero)
    check("inverse", [5000.0], x=zero + 1e-4)


def test_the_logarithm_of_a_sigmoid_is_right_in_the_tail():
    body = "tensor<fp32, [5]> s = sigmoid(x = x); tensor<fp32, [5]> y = log(x = s);"
    x = np.array([-60, -20, -15, 0, 5], np.float32)
    y = load(program("tensor<fp32, [5]> x", body)).predict({"x": x})["y"]
    np.testing.assert_allclose(y, torch.nn.functional.logsigmoid(torch.tensor(x)), 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("through", "expected"),
    [("int32", [-2, 0, 0, 300]), ("bool", [1, 0, 1, 1]), ("int8", [-2, 0, 0, 44])],
)
def test_a_cast_there_and_back_loses_what_it_should(through, expected):
    body = f"""tensor<{through}, [4]> t = cast(x = x, dtype = string("{through}"));
        tensor<fp32, [4]> y = cast(x = t, dtype = string("fp32"));"""
    model = load(program("tensor<fp32, [4]> x", body), precision="declared")
    assert model.predict({"x": [-2.7, 0, 0.9, 300.5]})["y"].tolist() == expected


@pytest.mark.parametrize("dtype", [np.bool_, np.int32, np.float32])
def test_select_broadcasts_all_three(dtype):
    cond = np.array([True, False]).reshape(2, 1, 1)
    a, b = np.array([[0], [5]], dtype), np.array([3, 0, 1], dtype)
    check("select", np.where(cond, a, b), cond=cond, a=a, b=b)


def test_select_ignores_a_nan_that_it_does_not_choose():
    a, b = np.array([1, np.nan]), np.array([np.inf, 2])
    check("select", [1.0, 2], cond=np.array([True, False]), a=a, b=b)


def test_scalars_and_empty_tensors():
    check("mul", 6.0, x=np.array(2.0), y=np.array(3.0))
    check("add", np.zeros((0, 3)), x=np.zeros((0, 1)), y=np.ones(3))
    check("clip", np.zeros((2, 0)), x=np.zeros((2, 0)), alpha=0.0, beta=1.0)
