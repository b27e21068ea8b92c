"""Layer, RMS, group and instance norms, as one op or spelled out, with their scale and shift."""

from dataclasses import dataclass, replace

import onnx_ir as ir

from offchip.graph.nodes import operands
from offchip.graph.rewrites.ops import (
    AnyReshape,
    InstanceNormalization,
    LayerNormalization,
    Max,
    Pow,
    ReduceMean,
    Sqrt,
)
from offchip.graph.rewrites.patterns import Const, Ints, Maybe, Number, Pattern, Var, once
from offchip.graph.rewrites.recognisers.recogniser import Description, Nodes, Recogniser, spelling
from offchip.graph.value import Value


@dataclass(frozen=True)
class LayerNorm(Description):
    """y = d / sqrt(mean(d * d) + epsilon) * gamma + beta, with means over `axes`.

    If it is `centred`, d is x - mean(x). If not, d is x, and this is an RMS norm.
    `gamma` and `beta` broadcast against `x`. None stands for ones and for zeros.
    """

    x: Value
    axes: tuple[int, ...]
    epsilon: float
    centred: bool = True
    gamma: Value | None = None
    beta: Value | None = None


@dataclass(frozen=True)
class GroupNorm(Description):
    """A centred norm of each group of channels in each sample of `x`, which is [N, C, ...].

    An instance norm has a group for each channel. `gamma` and `beta` each hold one number for each
    channel, or for each group, or for all. `y` may divide its axes after C in another way than `x`.
    """

    x: Value
    groups: int
    epsilon: float
    gamma: Value | None = None
    beta: Value | None = None


Norm = LayerNorm | GroupNorm


class _Axes(Ints):
    """A reduction's axes, counted from the front and in order."""

    def read(self, x: Value, reader: ir.Node | None) -> list[int] | None:
        assert reader is not None
        axes, shape = super().read(x, reader), operands(reader)[0].shape
        return sorted({axis % len(shape) for axis in axes}) if axes and shape else None


def _mean(terms: Pattern) -> Pattern:
    """Core ML's lowering takes a long mean over some of its axes first."""
    partial = terms
    for name in "third", "second", "first":
        partial = terms | ReduceMean(partial, _Axes(name))
    return ReduceMean(partial, _Axes("axes"))


def _normalised(deviation: Pattern, variance: Pattern) -> Pattern:
    # Core ML's rsqrt adds an epsilon of its own.
    padded = variance + epsilon | variance + epsilon + Number("extra")
    root = Sqrt(padded) | Pow(padded, 0.5)
    inverse = 1 / root | Pow(padded, -0.5)
    plain = deviation / root | deviation * inverse
    return plain | Const("gamma") * deviation / root | Const("gamma") * deviation * inverse


x, gamma, beta, epsilon = Var("x"), Var("gamma"), Var("beta"), Number("epsilon")
_DEVIATION = x - _mean(x)
_MEAN_SQUARE = _mean(x**2).node("core")
_MOMENTS = _MEAN_SQUARE - _mean(x) ** 2  # Flax's variance
_VARIANCE = _mean(_DEVIATION**2).node("core") | _MOMENTS | Max(0, _MOMENTS) | Max(_MOMENTS, 0)


@spelling(_normalised(_DEVIATION, _VARIANCE) | _normalised(x, _MEAN_SQUARE))
def _spelled_out(
    y: Value,
    core: ir.Node,
    nodes: Nodes,
    x: Value,
    axes: list[int],
    epsilon: float,
    extra: float = 0.0,
    gamma: Value | None = None,
) -> LayerNorm | None:
    means = (operands(node) for node in nodes if node.op_type == "ReduceMean")
    averaged = {axis % x.rank for _, over in means for axis in over.known.ravel().tolist()}
    if averaged != set(axes) or x.element.kind != "f":
        return None
    centred = any(node.op_type == "Sub" for node in nodes)
    found = LayerNorm(y, core, nodes, x, tuple(axes), epsilon + extra, centred, gamma)
    return found if gamma is None or _can_take(found, gamma) else None


@spelling(
    LayerNormalization(x, gamma, Maybe(beta), ..., axis=Var("axis"), epsilon=epsilon).node("core")
)
def _layer_op(
    y: Value,
    core: ir.Node,
    x: Value,
    axis: int,
    epsilon: float,
    gamma: Value,
    beta: Value | None = None,
) -> LayerNorm:
    axes = tuple(range(x.rank)[axis:])
    return LayerNorm(y, core, (core,), x, axes, epsilon, True, _unless(1, gamma), _unless(0, beta))


@spelling(InstanceNormalization(x, gamma, beta, epsilon=epsilon).node("core"))
def _instance_op(
    y: Value, core: ir.Node, x: Value, epsilon: float, gamma: Value, beta: Value
) -> GroupNorm | None:
    counts = [n for n in (*x.dims[1:2], gamma.size) if isinstance(n, int)]
    if not counts:
        return None
    return GroupNorm(y, core, (core,), x, counts[0], epsilon, _unless(1, gamma), _unless(0, beta))


_BARE = _spelled_out, _layer_op, _instance_op


@spelling(AnyReshape(once(Recogniser(*_BARE)), ...))
def _between_reshapes(y: Value, nodes: Nodes, found: Norm) -> GroupNorm | None:
    """Exporters make [N, C, ...] into [N, groups, ...], and normalise over all the later axes."""
    if not (split := AnyReshape(x, ...).match(found.x)):
        return None
    whole, grouped = split["x"], found.x
    if min(whole.rank, grouped.rank, y.rank) < 3 or whole.dims[:2] != y.dims[:2]:
        return None
    (batch, channels), groups = whole.dims[:2], grouped.dims[1]
    if not (isinstance(channels, int) and isinstance(groups, int)):
        return None
    if grouped.dims[0] != batch or not groups or channels % groups:
        return None
    if isinstance(found, LayerNorm):
        is_plain = found.centred and found.gamma is None and found.beta is None
        is_of_last_axis = grouped.rank == 3 and groups == channels  # it stays a layer norm
        if not is_plain or is_of_last_axis or found.axes != tuple(range(2, grouped.rank)):
            return None
    covered = (*split.nodes, *nodes)
    return GroupNorm(y, found.core, covered, whole, groups, found.epsilon, found.gamma, found.beta)


@spelling(once(Recogniser(*_BARE, _between_reshapes)) * Const("gamma"))
def _scaled(y: Value, nodes: Nodes, found: Norm, gamma: Value) -> Norm | None:
    if found.gamma is not None or found.beta is not None or not _can_take(found, gamma):
        return None
    return replace(found, y=y, nodes=nodes, gamma=gamma)


@spelling(once(Recogniser(*_BARE, _between_reshapes, _scaled)) + Const("beta"))
def _shifted(y: Value, nodes: Nodes, found: Norm, beta: Value) -> Norm | None:
    """An RMS norm has no shift."""
    is_rms = isinstance(found, LayerNorm) and not found.centred
    if is_rms or found.beta is not None or not _can_take(found, beta):
        return None
    return replace(found, y=y, nodes=nodes, beta=beta)


def _can_take(found: Norm, constant: Value) -> bool:
    """Whether a constant varies only along the axes that this norm's scale may, and adds none."""
    like = found.x if isinstance(found, LayerNorm) else found.y
    allowed = found.axes if isinstance(found, LayerNorm) else (1,)
    sizes = enumerate(constant.dims, like.rank - constant.rank)
    return constant.rank <= like.rank and all(
        size == 1 or (axis in allowed and like.dims[axis] == size) for axis, size in sizes
    )


def _unless(neutral: int, x: Value | None) -> Value | None:
    is_neutral = x is not None and x.weight is not None and (x.weight.numpy() == neutral).all()
    return None if is_neutral else x


norm = Recogniser[Norm](*_BARE, _between_reshapes, _scaled, _shifted)
