"""What a pattern matches, and what the engine does with a rule's result."""

import itertools

import numpy as np
import pytest
from graph.tools import built, normal

from offchip.base.origin import Origin
from offchip.graph.builder import Builder, origin_of
from offchip.graph.rewrites import ops
from offchip.graph.rewrites.ops import AnyReshape, Clip, Exp, Neg, Relu, Softmax, Split
from offchip.graph.rewrites.patterns import Const, Ints, Maybe, Number, Var, once
from offchip.graph.rewrites.rules import rewrite, rule

x, y = Var("x"), Var("y")


@pytest.fixture
def g():
    return Builder()


@pytest.fixture
def a(g):
    return g.input("a", np.float32, [2, 3])


@pytest.fixture
def b(g):
    return g.input("b", np.float32, [2, 3])


def test_a_name_stands_for_one_tensor(g, a, b):
    assert (x - Relu(x)).match(a - g.Relu(a))["x"] is a
    assert not (x - Relu(x)).match(a - g.Relu(b))
    assert not (x - Relu(x)).match(g.Relu(a) - a)


def test_factors_match_in_any_order_and_grouping(g, a):
    pattern = x * 3 * Exp(x) * Relu(x)
    for p, q, r, s in itertools.permutations([a, g.constant(3.0), g.Exp(a), g.Relu(a)]):
        assert pattern.match(p * q * r * s) and pattern.match((p * q) * (r * s))
        assert not pattern.match(p * q * r) and not pattern.match(p * q * r + s)


def test_arithmetic_has_several_spellings(g, a):
    for pattern, *spellings in [
        (x * 0.25, a * 0.25, a / 4),
        (x / 4, 0.25 * a, a / 4),
        (x**3, a * a * a, g.Pow(a, 3), a * g.Pow(a, 2)),
        (-x, -a, a * -1),
        (1 / x, 1 / a, g.Reciprocal(a)),
    ]:
        assert [pattern.match(each)["x"] for each in spellings] == [a] * len(spellings)
    assert (x * Number("s")).match(a / 8)["s"] == 0.125
    assert not (x * Number("s")).match(8 / a) and not (x * Number("s")).match(a / 0)


def test_integers_are_not_divided_by_multiplying(g):
    n = g.input("n", np.int64, [3])
    assert not (x * 0.5).match(n / 2) and not (x * 0.5).match(n * 0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_number_is_as_exact_as_its_stored_type(g, a, dtype):
    nearest = dtype(0.1)
    assert (x + 0.1).match(a + g.constant(nearest))
    working = np.float32 if dtype == np.float64 else dtype
    assert not (x + 0.1).match(a + g.constant(np.nextafter(working(nearest), working(1))))
    assert not (x + 0.1).match(a + g.constant(np.float32(np.float16(0.1))))


def test_a_number_may_not_add_axes_or_elements(a):
    assert (x + 1).match(a + np.ones((1, 1)))
    assert not (x + 1).match(a + np.ones((1, 1, 1))) and not (x + 1).match(a + np.ones(3))


def test_no_attribute_or_operand_is_overlooked(g, a):
    assert Softmax(x).match(g.Softmax(a, axis=-1)) and not Softmax(x).match(g.Softmax(a, axis=0))
    assert Softmax(x, axis=Var("axis")).match(g.Softmax(a))["axis"] == -1
    assert Softmax(x, axis=0).match(g.Softmax(a, axis=0)) and not Softmax(x, axis=0).match(a)
    capped = g.Clip(a, None, 6)
    assert not Clip(x).match(capped) and not Clip(x, y, 6).match(capped)
    assert Clip(x, ...).match(capped) and "y" not in Clip(x, Maybe(y), 6).match(capped).names


def test_constants_are_given_as_asked(g, a, b):
    assert (x * Const("c")).match(normal(3) * a)["x"] is a and not (x * Const("c")).match(a * b)
    assert ops.ReduceSum(x, Ints("axes")).match(g.ReduceSum(a, [1, 0]))["axes"] == [1, 0]


def test_a_match_lists_its_nodes_in_order(g, a):
    last = g.Unsqueeze(g.Flatten(g.Exp(g.Relu(a))), [0])
    assert list(AnyReshape.around(Exp(Relu(x))).match(last).nodes) == list(g.graph)


def test_once_refuses_a_shared_tensor(g, a):
    last = g.Exp(shared := g.Relu(a))
    assert Exp(once(Relu(x))).match(last)
    g.Neg(shared)
    assert Exp(Relu(x)).match(last) and not Exp(once(Relu(x))).match(last)


def test_only_the_first_result_of_a_node_matches(g, a):
    first, second = g.node("Split", [a], {"num_outputs": 2}, 2)
    assert Split(...).match(first) and not Split(...).match(second)


def test_a_mistyped_op_fails_at_import():
    with pytest.raises(ImportError):
        from offchip.graph.rewrites.ops import Reloo  # noqa: F401


def test_added_nodes_are_tried_and_keep_the_origin():
    @rule(x - y)
    def as_sum(g, x, y):
        return x + -y

    @rule(Neg(Neg(x)))
    def cancelled(x):
        return x

    def build(g, a, b):
        g.origin = Origin("sub", "difference")
        return a - -b

    model, _ = built(build, normal(3), normal(3))
    rewrite(model, [as_sum, cancelled])
    assert [node.op_type for node in model.graph] == ["Add", "Identity"]
    assert origin_of(model.graph[0]).name == "difference"


def test_a_rule_that_passes_gets_the_next_match_and_leaves_nothing():
    @rule(x + y)
    def second_only(g, x, y):
        tried = g.Exp(x)
        return tried if x.name == "x1" else None

    model, _ = built(lambda g, a, b: a + b, normal(3), normal(3))
    rewrite(model, [second_only])
    assert [(node.op_type, node.inputs[0].name) for node in model.graph][:-1] == [("Exp", "x1")]
