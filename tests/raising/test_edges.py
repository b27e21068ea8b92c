"""The inputs and outputs of a converted model."""

import numpy as np
import pytest
from raising.graphs import floats, form, model_of

import offchip


def inputs_of(model):
    return offchip.load(model.path, cache=False).inputs


def test_int64_bool_and_scalars(converted):
    nodes = (
        "a = Add(n, ids)\n y = Where(keep, a, n)\n total = ReduceSum<keepdims=0>(y)\n z = Not(keep)"
    )
    signature = "(int64 n, int64[3] ids, bool[3] keep) => (int64[3] y, int64 total, bool[3] z)"
    model = converted(model_of(signature, nodes))
    assert [(x.dtype, x.shape) for x in inputs_of(model).values()] == [
        (np.int32, (1,)),
        (np.int32, (3,)),
        (np.int32, (3,)),
    ]
    assert "int64 is int32 for 'n', 'ids', 'y', 'total'" in model.notes
    assert "the shape is [1] for 'n', 'total'" in model.notes
    model.assert_agrees(np.int64(-4), np.int64([1, 2**30, 3]), np.array([True, True, False]))


def test_only_names_that_core_ml_forbids_change(converted):
    source = model_of("(float[2] a, float[2] b) => (float[2] y)", "y = Sub(a, b)")
    source.graph.input[0].name = source.graph.node[0].input[0] = "input.1"
    source.graph.input[1].name = source.graph.node[0].input[1] = "input_1"
    source.graph.output.append(source.graph.input[1])
    model = converted(source)
    assert list(inputs_of(model)) == ["input_1_", "input_1"]
    assert "'input.1' is 'input_1_', 'input_1' is 'input_1_out'" in model.notes
    model.assert_agrees(np.float32([5, 7]), np.float32([1, 2]))


@pytest.mark.parametrize(
    ("declared", "highest"),
    [
        ("int64[N,T]", [64, 4096]),
        ("float[N,T]", [64, 2**20]),
        ("float[1,T,80]", [1, 4096, 80]),
        ("float[N,3,H,W]", [64, 3, 2048, 2048]),
    ],
)
def test_an_axis_without_a_bound_gets_one(converted, declared, highest):
    model = converted(model_of(f"({declared} x) => ({declared} y)", "y = Neg(x)"))
    assert [high for _, high in inputs_of(model)["x"].ranges] == highest
    assert "Choose others with --shape" in model.notes


def test_the_default_shape_has_room_for_the_ops(converted):
    model = converted(form("x[N,1,T] w[2,1,100]", "y = Conv(x, w)"))
    assert inputs_of(model)["x"].default_shape == (1, 1, 224)
    assert model.report.verified


def test_samples_give_the_default_shape_and_widen_the_bounds(converted):
    samples = [{"x": floats("2,5,3")}, {"x": floats("70,0,3")}]
    spec = inputs_of(converted(form("x[N,T,3]", "y = Relu(x)"), samples=samples))["x"]
    assert (spec.default_shape, spec.ranges) == ((2, 5, 3), ((1, 70), (0, 4096), (3, 3)))


def test_fixed_shapes_leave_no_arithmetic_on_sizes(converted):
    nodes = "s = Shape<end=1>(x)\n t = Concat<axis=0>(s, [2, -1])\n y = Reshape(x, t)"
    model = converted(form("x[N,T]", nodes), shapes={"x": (3, 8)})
    assert model.ops == ["reshape"]
    model.assert_agrees(floats("3,8"))


def test_listed_shapes(converted):
    model = converted(form("x[N,T]", "y = Softmax(x)"), shapes={"x": [(1, 4), (2, 9)]})
    assert inputs_of(model)["x"].enumerated == ((1, 4), (2, 9))
    model.assert_agrees(floats("2,9"))


def test_a_squeeze_that_may_not_happen_is_assumed_and_checked(converted):
    nodes = """
        s = Shape<start=1>(x)
        c = Equal(s, [1])
        y = If<
            then_branch = a () => (float[] t) {
                t = Squeeze(x, [1])
            },
            else_branch = b () => (float[] e) {
                e = Identity(x)
            }
        >(c)
    """
    model = converted(form("x[N,T]", nodes), samples={"x": floats("3,1")})
    assert "works only where that size is 1" in model.notes
    model.assert_agrees(floats("5,1"))
    with pytest.raises(offchip.errors.InputError, match="out of data bounds"):
        offchip.load(model.path, cache=False).predict({"x": floats("5,2")})


def test_fixed_shapes_need_not_fit_a_branch_that_they_never_take(converted):
    nodes = """
        y = If<
            then_branch = a () => (float[?] t) {
                t = Squeeze(x, [1])
            },
            else_branch = b () => (float[?] e) {
                e = ReduceSum<keepdims=0>(x, [1])
            }
        >(single)
    """
    source = model_of("(float[N,T] x, bool single) => (float[?] y)", nodes)
    sample = {"x": floats("3,2"), "single": np.False_}
    model = converted(source, shapes={"x": (3, 2)}, samples=sample)
    assert model.report.verified
    model.assert_agrees(*sample.values())
