"""Each rewrite fires where it should, and gives what ONNX's reference evaluator gave before."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from offchip.graph.builder import Builder
from offchip.graph.rewrites import dodge_faults, simplify, sliced_layers, slices, tidy, tune_for_cpu
from offchip.graph.rewrites.derived_weights import fold_weights
from offchip.graph.rewrites.gelu import gelu_as_one_op
from offchip.graph.rewrites.gemm import gemm_as_matmul
from offchip.graph.rewrites.no_ops import no_op
from offchip.graph.rewrites.rules import rewrite

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def for_cpu(model):
    tidy(model)
    tune_for_cpu(model)


def rewritten(build, *inputs, passes=for_cpu, flexible=()):
    """Check that the result stays the same, and count the ops that are left."""
    g = Builder()
    feed = {f"x{i}": x for i, x in enumerate(inputs)}
    shapes = [[None if a in flexible else n for a, n in enumerate(x.shape)] for x in inputs]
    values = [g.input(name, np.float32, shape) for name, shape in zip(feed, shapes, strict=True)]
    g.output("y", build(g, *values))
    model = g.finish()
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(ir.to_proto(model)).run(None, feed)
    passes(model)
    (actual,) = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString()).run(None, feed)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-5, strict=True)
    return Counter(node.op_type for node in model.graph)


@pytest.mark.parametrize("seed", range(60))
def test_chains_of_reshapes_and_transposes(seed):
    rng = np.random.default_rng(seed)

    def shape():
        factors = np.split(rng.permutation([2, 2, 3, 2, 1]), np.sort(rng.integers(0, 6, 3)))
        return [int(part.prod()) for part in factors]

    def build(g, x):
        for _ in range(rng.integers(2, 7)):
            turned = rng.random() < 0.6
            x = (
                g.Transpose(x, perm=rng.permutation(4).tolist())
                if turned
                else g.reshape(x, shape())
            )
        return x

    assert rewritten(build, normal(*shape())).total() <= 9


def test_transposes_cancel_across_a_reshape():
    def build(g, x):
        heads = g.reshape(g.Transpose(x, perm=[0, 3, 1, 2]), [2, 3, 1, 5])
        return g.Transpose(heads, perm=[3, 2, 0, 1])

    assert rewritten(build, normal(1, 1, 5, 6))["Transpose"] == 0


@pytest.mark.parametrize(("starts", "left"), [((0, 3, 6), 1), ((6, 3, 0), 2), ((0, 4, 6), 3)])
def test_only_adjacent_parts_of_a_kernel_rejoin(starts, left):
    def build(g, x):
        parts = [
            g.Conv(x, normal(4, 1, 1, taps), normal(4), group=4, pads=[0, 3, 0, 5])
            for taps in (3, 3, 1)
        ]
        a, b, c = (g.Slice(y, [s], [s + 8], [3], [1]) for y, s in zip(parts, starts, strict=True))
        return a + b + c

    assert rewritten(build, normal(2, 4, 1, 8), passes=tidy)["Conv"] == left


@pytest.mark.parametrize(
    ("a", "b", "axes", "products"),
    [
        ((4, 3, 5, 1), (1, 3, 5, 6), [1], 1),
        ((2, 1, 3, 4), (5, 3, 4), [-1, 2], 1),
        ((4, 3, 1), (1, 3, 6), [0], 0),
        ((4, 3), (4, 3), [1], 0),
    ],
)
@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_summed_product_becomes_a_matrix_product(a, b, axes, products, keepdims):
    def build(g, x, y):
        return g.ReduceSum(x * y, axes, keepdims=keepdims)

    assert rewritten(build, normal(*a), normal(*b))["MatMul"] == products


@pytest.mark.parametrize(("one", "found"), [(1.0, 1), (1.0001, 0)])
def test_softplus_is_recognised_by_exact_constants(one, found):
    def build(g, x):
        return g.Relu(x) + g.Log(g.Exp(g.Abs(x) * -1) + one)

    x = np.float32([-np.inf, -200, -20, -1, 0, 0.5, 20, 200, np.inf, np.nan])
    assert rewritten(build, x, passes=simplify)["Softplus"] == found


@pytest.mark.parametrize("flexible", [(), (0, 2)])
def test_sequences_stay_two_dimensional_between_convolutions(flexible):
    def build(g, x):
        x = g.Conv(x, normal(4, 1, 3), normal(4), group=4, pads=[2, 1], dilations=[2], strides=[2])
        return g.Conv(g.Gelu(g.Conv(x, normal(6, 4, 1), normal(6))), normal(2, 6, 1))

    ops = rewritten(build, normal(2, 4, 9), flexible=flexible)
    assert (ops["Unsqueeze"], ops["Squeeze"]) == (1, 1)


@pytest.mark.parametrize("stray", [0, np.nan, np.inf])
def test_nan_is_still_replaced(stray):
    x = normal(200, 100)
    x[3, 4], x[5, 6] = stray, -stray
    assert rewritten(lambda g, x: g.Where(g.Not(g.Equal(x, x)), 7.0, x), x)["If"] == 1


def test_a_chain_of_constants_does_not_grow_without_bound():
    g = Builder()
    x = g.constant(normal(4))
    for _ in range(13):
        x = g.Tile(x, [4])
    g.output("y", x)
    assert sum(w.const_value.size for w in g.finish().graph.initializers.values()) < 10_000


def test_a_shared_weight_stays_shared():
    g = Builder()
    x, weight = g.input("x", np.float32, [1, 64]), g.constant(normal(64, 64))
    for _ in range(3):
        x = g.MatMul(x, g.Transpose(weight, perm=[1, 0]))
    g.output("y", x)
    assert len(g.finish().graph.initializers) == 1


def test_padding_names_its_axes_between_transposes():
    def build(g, x):
        padded = g.Pad(g.Transpose(x, perm=[2, 0, 1]), [1, 2, 3, 0], 0, [2, 0])
        return g.Transpose(g.Relu(padded), perm=[1, 2, 0])

    assert rewritten(build, normal(2, 3, 4), passes=dodge_faults)["Pad"] == 1


def in_turn(*rules):
    return lambda model: [rewrite(model, [each]) for each in rules]


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda g, x: (np.zeros(3) + x - 0) * np.ones(3) / 1, 0),
        (lambda g, x: g.Slice(g.Expand(x, [1, 3]), [0], [9], [1], [1]), 0),
        (lambda g, x: 0 - x, 1),
        (lambda g, x: 1 / x, 1),
        (lambda g, x: x * np.ones((2, 1, 3)), 1),
        (lambda g, x: x + np.float32([0, 0, 1e-9]), 1),
        (lambda g, x: g.Slice(x, [-1], [-9], [1], [-1]), 1),
    ],
)
def test_only_what_changes_nothing_is_dropped(build, left):
    assert rewritten(build, normal(2, 3), passes=in_turn(no_op)).total() == 1 + left


@pytest.mark.parametrize(
    ("options", "left"), [({"alpha": 2.0, "beta": 0.5}, 0), ({"transA": 1}, 1)]
)
def test_a_gemm_becomes_a_product(options, left):
    def build(g, x):
        return g.Gemm(x, normal(4, 3), normal(4), transB=1, **options)

    assert rewritten(build, normal(3, 3), passes=in_turn(gemm_as_matmul))["Gemm"] == left


@pytest.mark.parametrize(("axis", "layers"), [(-1, 2), (0, 1)])
def test_a_layer_that_is_split_by_columns_becomes_several(axis, layers):
    def build(g, x):
        y = g.MatMul(x, normal(3, 6)) + normal(6)
        first, _, last = g.node("Split", [y], {"axis": axis, "num_outputs": 3}, 3)
        return first * last

    passes = in_turn(sliced_layers.split_layer, sliced_layers.slice_the_weights)
    assert rewritten(build, normal(6, 3), passes=passes)["MatMul"] == layers


@pytest.mark.parametrize(("index", "left"), [(0, 0), ([0], 1)])
def test_taking_the_only_element_is_a_reshape(index, left):
    passes = in_turn(slices.only_element)
    ops = rewritten(lambda g, x: g.Gather(x, index, axis=1), normal(2, 1), passes=passes)
    assert ops["Gather"] == left


def test_gelu_becomes_one_op_where_onnx_has_one():
    def build(g, x):
        return x * 0.5 * (1 + g.Erf(x / 2**0.5)) + x * g.Sigmoid(x * 1.702)

    ops = rewritten(build, normal(9), passes=in_turn(gelu_as_one_op))
    assert (ops["Gelu"], ops["Erf"], ops["Sigmoid"]) == (1, 0, 1)


@pytest.mark.parametrize(("largest", "left"), [(40 * 40, 1), (40, 2)])
def test_a_product_of_weights_is_folded_unless_it_outgrows_them_all(largest, left):
    def build(g, x):
        update = g.MatMul(g.constant(normal(40, 2)), normal(2, 40))
        unit = update / g.ReduceL2(update, [0])
        return g.MatMul(x, unit + normal(largest).reshape(-1, 40))

    ops = rewritten(build, normal(3, 40), passes=fold_weights)
    assert (ops["MatMul"], ops["ReduceL2"]) == (left, left - 1)
