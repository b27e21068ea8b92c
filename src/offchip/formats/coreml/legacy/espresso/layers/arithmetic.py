"""Activations, arithmetic on each element, softmax and reductions."""

from functools import reduce

from offchip.formats.coreml.legacy.espresso.fields import Layer
from offchip.formats.coreml.legacy.espresso.layers.weighted import activated
from offchip.formats.coreml.legacy.espresso.registry import layer
from offchip.formats.coreml.legacy.shapes import axis_of, with_rank
from offchip.formats.coreml.mil_builder import MilBuilder, Var

# MIL's op for each code. Those in the second table of a pair are inferred.
_ACTIVATIONS = (
    {0: "relu", 3: "sigmoid", 6: "linear_activation", 7: "sigmoid_hard"},
    {1: "tanh", 2: "leaky_relu", 5: "scaled_tanh", 8: "elu", 9: "thresholded_relu"}
    | {10: "softplus", 12: "softsign", 19: "gelu"},
)
_OPERATIONS = (
    {0: "add", 1: "mul", 10: "inverse", 25: "maximum", 27: "exp", 33: "sub"},
    {2: "add", 3: "mul", 11: "sqrt", 12: "rsqrt", 13: "pow", 22: "minimum", 23: "maximum"}
    | {24: "abs", 26: "log", 102: "real_div", 119: "clip"},
)
_REDUCTIONS = (
    {0: "reduce_sum"},
    {1: "reduce_mean", 2: "reduce_prod", 9: "reduce_max", 10: "reduce_min"},
)
_REDUCED_AXES = {4: [-3]}, {1: [-1], 2: [-2], 3: [-2, -1], 7: [-3, -2, -1]}
_TAKING_BOTH = "linear_activation", "sigmoid_hard", "scaled_tanh"
_TAKING_ALPHA = "leaky_relu", "elu", "thresholded_relu"


@layer("activation", from_end=True)
def activation(mb: MilBuilder, p: Layer, x: Var) -> Var:
    kind = p.code("mode", *_ACTIVATIONS)
    alpha, beta = p.fields.number("alpha", 1), p.fields.number("beta", 0)
    if kind in _TAKING_BOTH:
        return mb.op(kind, {"x": x, "alpha": alpha, "beta": beta})[0]
    return mb.op(kind, {"x": x, "alpha": alpha if kind in _TAKING_ALPHA else None})[0]


@layer("elementwise", from_end=True)
def elementwise(mb: MilBuilder, p: Layer, x: Var, *others: Var) -> Var:
    fields, kind = p.fields, p.code("operation", *_OPERATIONS)
    fields.ignore("nd_mode")  # it allows broadcasting
    epsilon = fields.number("eps", 1e-6)
    if kind in ("abs", "exp", "sqrt", "inverse", "log", "rsqrt", "clip") and others:
        raise ValueError("its operation takes one input")
    if kind == "clip":
        y = mb.clip(x=x, alpha=fields.number("alpha", 1), beta=fields.number("beta", 0))
    elif kind in ("abs", "exp", "sqrt"):
        y = mb.op(kind, {"x": x})[0]
    elif kind in ("inverse", "log", "rsqrt"):
        y = mb.op(kind, {"x": x, "epsilon": epsilon})[0]
    elif others:
        y = reduce(lambda a, b: mb.op(kind, {"x": a, "y": b})[0], others, x)
    else:
        y = mb.op(kind, {"x": x, "y": fields.number("alpha", 1)})[0]
    fields.expect_unless_read(alpha=1, beta=0)
    return activated(p, y, "fused")


@layer("softmax", from_end=True)
def softmax(mb: MilBuilder, p: Layer, x: Var) -> Var:
    p.fields.expect(C=2)
    x = with_rank(x, 3)
    return mb.softmax(x=x, axis=axis_of(x, -3))


@layer("softmax_nd")
def softmax_nd(mb: MilBuilder, p: Layer, x: Var) -> Var:
    return mb.softmax(x=x, axis=axis_of(x, p.fields.integer("nd_axis", 0)))


@layer("reduce")
def reduce_(mb: MilBuilder, p: Layer, x: Var) -> Var:
    kind = p.code("mode", *_REDUCTIONS)
    p.fields.ignore("use_version", "eps")
    if p.fields.flag("nd_mode"):
        p.guess("reduce nd_mode")
        p.fields.ignore("axis_mode")
        axes = [p.fields.integer("nd_axis", 0)]
    else:
        p.fields.ignore("nd_axis")
        x, axes = with_rank(x, 3), p.code("axis_mode", *_REDUCED_AXES)
    return mb.op(kind, {"x": x, "axes": [axis_of(x, a) for a in axes], "keep_dims": True})[0]
