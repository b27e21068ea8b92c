"""Each spelling is found, and each near miss is not. `found_in` checks what is said of it."""

import math

import numpy as np
import pytest
from graph.tools import built, found_in, normal

from offchip.graph.rewrites.recognisers import (
    Bias,
    GroupNorm,
    LayerNorm,
    attention,
    gelu,
    linear,
    norm,
    silu,
)

X = normal(2, 6, 4, 5) + 1
ROOT, SLOPE, BEND = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715


def found(recogniser, build, *inputs):
    return found_in(*built(build, *inputs or [X]), recogniser)


# Each takes a function that may spoil the constants.
GELUS = [
    ("erf", lambda g, x, c: x * (g.Erf(x / c(ROOT)) + c(1)) * c(0.5)),
    ("erf", lambda g, x, c: (x / c(2)) * (c(1) + g.Erf(c(1 / ROOT) * x))),
    ("erf", lambda g, x, c: x * (c(0.5) * g.Erf(x / c(ROOT)) + c(0.5))),
    ("tanh", lambda g, x, c: c(0.5) * x * (c(1) + g.Tanh(c(SLOPE) * (x + c(BEND) * g.Pow(x, 3))))),
    ("tanh", lambda g, x, c: x * (c(0.5) * (c(1) + g.Tanh((x + c(BEND) * x * x * x) * c(SLOPE))))),
    ("tanh", lambda g, x, c: x * 0.5 * (1 + g.Tanh(c(SLOPE) * x * (c(1) + c(BEND) * x * x)))),
    ("tanh", lambda g, x, c: x * 0.5 * (1 + g.Tanh(x * (c(SLOPE) + c(SLOPE * BEND) * x * x)))),
    ("tanh", lambda g, x, c: x * 0.5 * (1 + g.Tanh(c(SLOPE) * x + c(SLOPE * BEND) * (x * x * x)))),
    ("sigmoid", lambda g, x, c: g.Sigmoid(c(1.702) * x) * x),
    ("erf", lambda g, x, c: g.Gelu(x)),
    ("tanh", lambda g, x, c: g.Gelu(x, approximate="tanh")),
]


@pytest.mark.parametrize(("form", "spelled"), GELUS)
def test_gelu_needs_every_constant_to_be_exact(form, spelled):
    def forms(spoiled):
        constants = []

        def constant(number):
            constants.append(number)
            return number * (1.000001 if len(constants) == spoiled else 1)

        return [each.form for each in found(gelu, lambda g, x: spelled(g, x, constant))], constants

    right, constants = forms(None)
    assert right == [form]
    assert not any(forms(i + 1)[0] for i in range(len(constants)))


def test_an_activation_is_of_one_tensor():
    assert [each.x.name for each in found(silu, lambda g, x: g.Sigmoid(x) * x)] == ["x0"]
    assert not found(silu, lambda g, x, y: g.Sigmoid(x) * y, X, -X)
    assert not found(silu, lambda g, x: g.Sigmoid(x * 1.702) * x)
    assert not found(gelu, lambda g, x, y: x * 0.5 * (1 + g.Erf(y / ROOT)), X, -X)
    assert not found(gelu, lambda g, x: x * 0.5 * (1 + g.Tanh(x / ROOT)))


def test_a_linear_layer_takes_only_a_bias_for_each_output():
    def biases(bias):
        layers = found(linear, lambda g, x: bias + g.MatMul(x, normal(5, 3)))
        return [each.bias is not None for each in layers]

    assert (biases(normal(3)), biases(normal(4, 3))) == ([True], [False])
    assert not found(linear, lambda g, x: g.MatMul(x, normal(6, 5, 3)))


def mean(g, x, axes=(-1,), **attributes):
    return g.ReduceMean(x, list(axes), **attributes)


def standard(g, x, axes=(-1,), variance_axes=None):
    d = x - mean(g, x, axes)
    return d / g.Sqrt(mean(g, g.Pow(d, 2), variance_axes or axes) + 0.25)


def flax(g, x):
    variance = g.Max(0.0, mean(g, x * x) - g.Pow(mean(g, x), 2))
    return (x - mean(g, x)) * (g.Reciprocal(g.Sqrt(variance + 0.25)) * normal(5)) + normal(5)


def with_two_means(g, x):
    d = x - mean(g, x, [3])
    return normal(5) * (x - mean(g, x)) / g.Sqrt(0.25 + mean(g, d * d))


@pytest.mark.parametrize(
    ("build", "axes", "centred", "affine"),
    [
        (standard, (3,), True, ""),
        (lambda g, x: standard(g, x) * normal(5) + normal(5), (3,), True, "*+"),
        (lambda g, x: standard(g, x) + normal(5), (3,), True, "+"),
        (lambda g, x: (standard(g, x) + normal(5)) * normal(5), (3,), True, "+"),
        (lambda g, x: standard(g, x) * normal(4, 1), (3,), True, ""),
        (lambda g, x: standard(g, x) * normal(1, 1, 1, 1, 5), (3,), True, ""),
        (lambda g, x: normal(6, 1, 1) * standard(g, x, [1]), (1,), True, "*"),
        (lambda g, x: standard(g, x, [-1, 2], [2, 3]), (2, 3), True, ""),
        (flax, (3,), True, "*+"),
        (with_two_means, (3,), True, "*"),
        (lambda g, x: x * g.Pow(mean(g, x * x) + 0.25, -0.5) * normal(5), (3,), False, "*"),
        (lambda g, x: x * (1 / g.Sqrt(mean(g, x * x) + 0.25)) + normal(5), (3,), False, ""),
        (lambda g, x: x * g.Reciprocal(g.Sqrt(mean(g, x * x) + 0.125 + 0.125)), (3,), False, ""),
        (
            lambda g, x: g.LayerNormalization(x, normal(4, 5), axis=2, epsilon=0.25),
            (2, 3),
            True,
            "*",
        ),
        (
            lambda g, x: g.LayerNormalization(x, np.ones(5), epsilon=0.25) * normal(5) + normal(5),
            (3,),
            True,
            "*+",
        ),
    ],
)
def test_layer_norms(build, axes, centred, affine):
    (it,) = found(norm, build)
    assert (it.x.name, it.axes, it.centred, it.epsilon) == ("x0", axes, centred, 0.25)
    assert (it.gamma is not None, it.beta is not None) == ("*" in affine, "+" in affine)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: x / g.Sqrt(mean(g, g.Pow(x, 4)) + 0.25),
        lambda g, x: x / (g.Sqrt(mean(g, x * x)) + 0.25),
        lambda g, x: x * g.Sqrt(mean(g, x * x) + 0.25),
        lambda g, x: x * (2 / g.Sqrt(mean(g, x * x) + 0.25)),
        lambda g, x: x * g.Pow(mean(g, x * x) + 0.25, -0.5001),
        lambda g, x: x / g.Sqrt(g.ReduceSum(x * x, [-1]) + 0.25),
        lambda g, x: x / g.Sqrt(mean(g, x * x, [0], keepdims=0) + 0.25),
        lambda g, x: x / g.Sqrt(mean(g, mean(g, x * x, [1]), [3]) + 0.25),
        lambda g, x: (x - mean(g, x)) / g.Sqrt(mean(g, x * x) + 0.25),
        lambda g, x: g.Sqrt(mean(g, x * x) + 0.25) / x,
    ],
)
def test_what_is_nearly_a_norm(build):
    assert not found(norm, build)


def test_centring_over_other_axes_leaves_an_rms_norm():
    (it,) = found(norm, lambda g, x: standard(g, x, [2], [3]))
    assert (it.centred, it.x.producer().op_type) == (False, "Sub")


def test_a_norm_that_is_read_before_its_scale_is_found_there_too():
    def build(g, x):
        y = standard(g, x)
        return y, y * normal(5)

    assert [it.gamma for it in found(norm, build)] == [None]


def instance(g, x):
    return g.InstanceNormalization(x, np.ones(x.dims[1]), np.zeros(x.dims[1]))


@pytest.mark.parametrize(
    ("split", "inner", "joined", "kind", "groups"),
    [
        ([2, 3, 40], instance, X.shape, GroupNorm, 3),
        ([2, 2, 3, 4, 5], lambda g, x: standard(g, x, [2, 3, 4]), X.shape, GroupNorm, 2),
        ([2, 3, 40], standard, X.shape, GroupNorm, 3),
        ([2, 6, 20], standard, X.shape, LayerNorm, None),
        ([2, 4, 30], standard, X.shape, LayerNorm, None),  # the groups cut channels in two
        ([1, 6, 40], standard, X.shape, LayerNorm, None),  # the groups span samples
        ([2, 3, 2, 20], standard, X.shape, LayerNorm, None),
    ],
)
def test_group_norms(split, inner, joined, kind, groups):
    def build(g, x):
        return g.reshape(inner(g, g.reshape(x, split)), joined) * normal(6, 1, 1) + normal(6, 1, 1)

    (it,) = found(norm, build)
    assert (type(it), getattr(it, "groups", None)) == (kind, groups)
    assert (it.x.name == "x0") == (it.beta is not None) == (kind is GroupNorm)


def test_a_scale_for_each_group_is_not_mistaken_for_one_for_each_channel():
    def build(g, x):
        y = g.InstanceNormalization(g.reshape(x, [2, 3, 40]), normal(3), normal(3))
        return g.reshape(y, X.shape) * normal(6, 1, 1)

    (it,) = found(norm, build)
    assert (it.gamma.size, it.y.producer().op_type) == (3, "Reshape")


Q, K, V = normal(2, 4, 3, 8), normal(2, 4, 5, 8), normal(2, 4, 5, 6)
KEEP = np.arange(5) <= np.arange(3)[:, None]
BIAS = normal(2, 1, 3, 5)


def swapped(g, x):
    return g.Transpose(x, perm=[0, 1, 3, 2])


def attended(logits, weights=lambda g, w: w, keep=KEEP):
    def build(g, q, k, v, keep, bias):
        scores = logits(g, g.MatMul(q, swapped(g, k)), keep, bias)
        return g.MatMul(weights(g, g.Softmax(scores)), v)

    return found(attention, build, Q, K, V, keep, BIAS)


@pytest.mark.parametrize(
    ("logits", "scale", "masks"),
    [
        (lambda g, s, keep, bias: s, 1, []),
        (lambda g, s, keep, bias: bias + s / 4, 0.25, [1]),
        (lambda g, s, keep, bias: (s - bias) * 0.5, 0.5, [-0.5]),
        (lambda g, s, keep, bias: g.Where(keep, s, -np.inf), 1, [(True, -np.inf, False)]),
        (lambda g, s, keep, bias: g.Where(g.Not(keep), -8.0, s) * 2, 2, [(True, -16, False)]),
        (lambda g, s, keep, bias: g.Where(keep, -3.0, s), 1, [(False, -3, False)]),
        (lambda g, s, keep, bias: s + g.Where(keep, 0.0, -2.0) + bias, 1, [(True, -2, True), 1]),
        (lambda g, s, keep, bias: s + g.Where(keep, -2.0, 0.0), 1, [(False, -2, True)]),
        (lambda g, s, keep, bias: s + g.Where(keep, 1.0, -2.0), 1, [1]),
    ],
)
def test_masks(logits, scale, masks):
    (it,) = attended(logits)
    said = [m.factor if isinstance(m, Bias) else (m.keeps, m.fill, m.adds) for m in it.masks]
    assert (it.scale, said, it.zeroed, it.groups) == (scale, masks, "nothing", None)
    assert [x.name for x in (it.query, it.key.x, it.value)] == ["x0", "x1", "x2"]


@pytest.mark.parametrize(
    "logits",
    [
        lambda g, s, keep, bias: g.Tanh(s),
        lambda g, s, keep, bias: bias - s,
        lambda g, s, keep, bias: s * bias,
        lambda g, s, keep, bias: 2 / s,
        lambda g, s, keep, bias: s + g.Relu(s),
        lambda g, s, keep, bias: g.Where(keep, s, bias),
        lambda g, s, keep, bias: g.Where(g.Less(s, 0), -9.0, s),
    ],
)
def test_other_work_on_the_scores(logits):
    assert not attended(logits)


def test_a_guard_against_nan():
    def zeroed(weights):
        hidden = attended(
            lambda g, s, keep, _: g.Where(keep, s, -np.inf), weights, KEEP[:, ::-1] < 0
        )
        return [it.zeroed for it in hidden]

    assert zeroed(lambda g, w: g.Where(g.IsNaN(w), 0.0, w)) == ["nan"]
    assert zeroed(lambda g, w: g.Where(g.Not(g.Equal(w, w)), 0.0, w)) == ["nan"]
    assert zeroed(lambda g, w: g.Where(g.IsNaN(w), 0.2, w)) == []
    assert zeroed(lambda g, w: g.Where(g.Equal(w, w), 0.0, w)) == []


@pytest.mark.parametrize(("own_mask", "axis"), [(True, -1), (False, -1), (True, -2)])
def test_a_guard_by_rows_must_read_the_rows_of_the_mask(own_mask, axis):
    def build(g, q, k, v, mask):
        weights = g.Softmax(g.MatMul(q, swapped(g, k)) + mask)
        hidden = g.Equal(g.ReduceMax(mask if own_mask else -mask, [axis]), -np.inf)
        return g.MatMul(g.Where(hidden, 0.0, weights), v)

    mask = np.float32(np.where(np.tril(KEEP, -1), 0, -np.inf))
    expected = ["hidden rows"] if own_mask and axis == -1 else []
    assert [it.zeroed for it in found(attention, build, Q, K, V, mask)] == expected


def test_the_scale_may_be_spread_over_the_factors():
    def build(g, q, k, v):
        return g.MatMul(g.Softmax(g.MatMul(q * 0.5, swapped(g, k / 4) * 3) / 2), v)

    (it,) = found(attention, build, Q, K, V)
    assert (it.scale, it.query.name, it.key.x.name, it.key.is_in_order) == (
        3 / 16,
        "x0",
        "x1",
        True,
    )


def test_scores_that_are_needed_elsewhere_or_weighed_on_another_axis():
    def build(g, q, axis=-1, extra=lambda w: ()):
        weights = g.Softmax(g.MatMul(q, swapped(g, q)), axis=axis)
        return g.MatMul(weights, q), *extra(weights)

    assert found(attention, lambda g, q: build(g, q, 3), Q)
    assert not found(attention, lambda g, q: build(g, q, 2), Q)
    assert not found(attention, lambda g, q: build(g, q, extra=lambda w: [w]), Q)


@pytest.mark.parametrize(("split", "count"), [([2, 4, 3, 5], 1), ([2, 4, 5, 3], 0)])
def test_heads_may_be_split_from_the_batch_for_the_mask(split, count):
    def build(g, q, k, v):
        scores = g.reshape(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), split)
        weights = g.Softmax(scores + normal(2, 1, *split[2:]))
        return g.MatMul(g.reshape(weights, [8, 3, 5]), v)

    assert len(found(attention, build, *(x.reshape(8, *x.shape[2:]) for x in (Q, K, V)))) == count


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("bhid,bhjd->bhij", "bhij,bhjd->bhid", 1),
        ("... i d, ... j d -> ... i j", "...qk,...kd->...qd", 1),
        ("bhid,bhjd->bhji", "bhij,bhjd->bhid", 0),
        ("bhid,bhjd->bhij", "bhij,bhid->bhjd", 0),
        ("bhid,bgjd->bhij", "bhij,bhjd->bhid", 0),
    ],
)
def test_products_may_be_einsums(first, second, count):
    def build(g, q, k):
        return g.Einsum(g.Softmax(g.Einsum(q, k, equation=first)), k, equation=second)

    assert len(found(attention, build, K, -K)) == count


def expanded(g, x, axis=2):
    shape = [2, 2, 2, *x.dims[2:]]
    return g.reshape(g.Expand(g.Unsqueeze(x, [axis]), shape), [2, 4, *x.dims[2:]])


def tiled(g, x):
    return g.reshape(g.Tile(g.Unsqueeze(x, [2]), [1, 1, 2, 1, 1]), [2, 4, *x.dims[2:]])


@pytest.mark.parametrize(
    ("repeat", "size"),
    [
        (expanded, 2),
        (tiled, 2),
        (lambda g, x: g.Gather(x, [0, 0, 1, 1], axis=1), 2),
        (lambda g, x: g.Gather(x, [0, 1, 0, 1], axis=1), None),
        (lambda g, x: expanded(g, x, 1), None),
        (lambda g, x: g.Tile(x, [1, 2, 1, 1]), None),
        (lambda g, x: expanded(g, x) if x.name == "x1" else expanded(g, x, 1), None),
    ],
)
def test_grouped_heads(repeat, size):
    def build(g, q, k, v):
        return g.MatMul(g.Softmax(g.MatMul(q, swapped(g, repeat(g, k)))), repeat(g, v))

    (it,) = found(attention, build, Q, K[:, :2].copy(), V[:, :2].copy())
    assert (it.groups and it.groups.size) == size
