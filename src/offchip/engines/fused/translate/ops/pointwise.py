"""Ops that work on each element alone. They only build expressions."""

from functools import reduce

import numpy as np

from offchip.engines.fused.codegen.pointwise import CASTS, FUNCTIONS, ON_INTEGERS
from offchip.engines.fused.schedule.steps import Schedule, Unfit
from offchip.engines.fused.schedule.tensors import FLOAT, Expr, Tensor, number
from offchip.engines.fused.translate.ops.registry import Node, translates

# The attributes that a function takes after its operands, and their defaults.
_ATTRIBUTES: dict[str, dict[str, object]] = {
    "Celu": {"alpha": 1.0},
    "Elu": {"alpha": 1.0},
    "Gelu": {"approximate": "none"},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "IsInf": {"detect_negative": 1, "detect_positive": 1},
    "LeakyRelu": {"alpha": 0.01},
    "Mod": {"fmod": 0},
    "Selu": {"alpha": 1.6732632, "gamma": 1.050701},
    "ThresholdedRelu": {"alpha": 1.0},
}


@translates(*(name for name in FUNCTIONS if name[0].isupper()))
def function(s: Schedule, node: Node) -> Tensor:
    operands = node.tensors
    floats = operands[-1].dtype == FLOAT
    if (not floats and node.op not in ON_INTEGERS) or (floats and node.op == "Mod"):
        raise Unfit(f"{node.op} of {operands[-1].dtype}")
    detail = tuple(node.get(*pair) for pair in _ATTRIBUTES.get(node.op, {}).items())
    may_fail = node.op in ("Div", "Mod") and not floats and not _is_nonzero(node, 1)
    fault = s.fault("an integer is divided by zero") if may_fail else 0
    return s.map(lambda *args: Expr(node.op, node.dtype, args, detail, fault=fault), *operands)


@translates("Max", "Min", "Sum", "Mean")
def variadic(s: Schedule, node: Node) -> Tensor:
    op = node.op if node.op in ("Max", "Min") else "Add"
    y = s.map(lambda *args: reduce(lambda a, b: a.call(op, b), args), *node.tensors)
    return y.map(lambda total: total / node.arity) if node.op == "Mean" else y


@translates("Cast")
def cast(s: Schedule, node: Node) -> Tensor:
    """A narrow float is rounded, and then held as float32."""
    if not {node.dtype.name, node[0].dtype.name} <= CASTS:
        raise Unfit(f"tensors of {node.dtype}")
    if node.dtype.kind in "fV" and node.dtype != FLOAT:
        return node[0].map(lambda x: x.cast(FLOAT).call(node.dtype.name))
    return node[0].map(lambda x: x.cast(node.dtype))


@translates("Clip")
def clip(s: Schedule, node: Node) -> Tensor:
    x = node[0]
    for i, op in ((1, "Max"), (2, "Min")):
        if node.has(i):
            x = s.map(lambda a, limit, op=op: a.call(op, limit), x, node[i])
    return x


@translates("Pow")
def power(s: Schedule, node: Node) -> Tensor:
    if node.dtype != FLOAT:
        raise Unfit("Pow of integers")
    exponent = node[1].expr
    if exponent.op == "number" and exponent.detail in (1, 2, 3, 4):
        return s.map(lambda x, _: reduce(Expr.__mul__, [x] * int(exponent.detail)), *node.tensors)
    return s.map(lambda x, y: x.call("Pow", y.cast(FLOAT)), *node.tensors)


@translates("BatchNormalization")
def batch_normalization(s: Schedule, node: Node) -> Tensor:
    if node.get("training_mode"):
        raise Unfit("training")
    x, *others = node.tensors
    gamma, beta, mean, variance = (s.reshape(y, (y.size, *[1] * (x.rank - 2))) for y in others)
    epsilon = number(node.get("epsilon", 1e-5), FLOAT)
    scale = s.map(lambda g, v: g / (v + epsilon).call("Sqrt"), gamma, variance)
    return s.map(lambda a, m, k, b: (a - m) * k + b, x, mean, scale, beta)


def _is_nonzero(node: Node, i: int) -> bool:
    weight = node.weight(i)
    return weight is not None and bool(np.all(weight.numpy()))
