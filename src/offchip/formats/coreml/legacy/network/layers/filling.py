"""Layers that make a tensor: from a weight, from a pattern or at random."""

from collections.abc import Callable, Sequence

from offchip.formats.coreml.legacy.network.parameters import weight
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import (
    Size,
    filled,
    integers,
    reshaped,
    sizes,
    squeezed,
    vector,
)
from offchip.formats.coreml.legacy.translation import Tensor
from offchip.formats.coreml.legacy.weights import constant
from offchip.formats.coreml.mil.program import TensorType
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

_Maker = Callable[[MilBuilder, Message, Sequence[Size]], Var]


def _in_three_forms(stem: str, shape_field: str = "outputShape") -> Callable[[_Maker], _Maker]:
    """The shape is a parameter, or that of an input, or the content of an input."""

    def register(make: _Maker) -> _Maker:
        layer(f"{stem}Static")(lambda mb, p: make(mb, p, getattr(p, shape_field)))
        layer(f"{stem}Like")(lambda mb, p, like: make(mb, p, sizes(like)))
        layer(f"{stem}Dynamic")(lambda mb, p, shape: make(mb, p, integers(shape)))
        return make

    return register


@layer("loadConstant")
def load_constant(mb: MilBuilder, p: Message) -> Tensor:
    if len(p.shape) != 3:
        raise ValueError(f"its shape has {len(p.shape)} axes, and not three")
    return Tensor(constant(mb, weight(p.data, [1, *p.shape], channel_axis=1)), 5)


@layer("loadConstantND")
def load_constant_nd(mb: MilBuilder, p: Message) -> Var:
    if 0 in p.shape:
        return mb.fill(shape=list(p.shape), value=0.0)
    return constant(mb, weight(p.data, p.shape or [1]))


@_in_three_forms("fill", "targetShape")
def fill(mb: MilBuilder, p: Message, shape: Sequence[Size]) -> Var:
    return filled(mb, shape, p.value)


@layer("rangeStatic")
def range_static(mb: MilBuilder, p: Message) -> Var:
    return mb.range_1d(start=p.startValue, end=p.endValue, step=p.stepSizeValue)


@layer("rangeDynamic")
def range_dynamic(
    mb: MilBuilder, p: Message, end: Var, start: Var | None = None, step: Var | None = None
) -> Var:
    def scalar(x: Var) -> Var:
        return squeezed(reshaped(x, [1]), [0])

    return mb.range_1d(
        start=scalar(start) if start else p.startValue,
        end=scalar(end),
        step=scalar(step) if step else p.stepSizeValue,
    )


@_in_three_forms("randomNormal")
def random_normal(mb: MilBuilder, p: Message, shape: Sequence[Size]) -> Var:
    return mb.random_normal(shape=vector(mb, shape), mean=p.mean, stddev=p.stdDev, seed=_seed(p))


@_in_three_forms("randomUniform")
def random_uniform(mb: MilBuilder, p: Message, shape: Sequence[Size]) -> Var:
    return mb.random_uniform(shape=vector(mb, shape), low=p.minVal, high=p.maxVal, seed=_seed(p))


@_in_three_forms("randomBernoulli")
def random_bernoulli(mb: MilBuilder, p: Message, shape: Sequence[Size]) -> Var:
    draws = mb.random_uniform(shape=vector(mb, shape), low=0.0, high=1.0, seed=_seed(p))
    return mb.less(x=draws, y=p.prob)


@layer("categoricalDistribution")
def categorical_distribution(mb: MilBuilder, p: Message, x: Var) -> Var:
    logits = x if p.isLogits else mb.log(x=x, epsilon=p.eps)
    if p.temperature not in (0, 1):
        logits = logits / p.temperature
    arguments = {"x": logits, "mode": "logits", "size": p.numSamples, "seed": _seed(p)}
    draws = TensorType("fp32", (*x.shape[:-1], p.numSamples))
    return mb.op("random_categorical", arguments, [draws])[0]


def _seed(p: Message) -> int:
    """In MIL it is an int32. In both, -1 asks for none."""
    return -1 if p.seed == -1 else int(p.seed % 2**31)
