"""Ops that work on each element alone. They only build expressions."""

from functools import reduce

import numpy as np

from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.ops import ON_INTEGERS, ONNX_FUNCTIONS, ROUND_TO, Op
from offchip.engines.fused.schedule.tensors import FLOAT, Expr, Tensor, number
from offchip.engines.fused.translate.node import Node
from offchip.engines.fused.translate.ops.registry import translates

# The attributes that a function takes after its operands, and their defaults.
_ATTRIBUTES: dict[Op, dict[str, object]] = {
    Op.CELU: {"alpha": 1.0},
    Op.ELU: {"alpha": 1.0},
    Op.GELU: {"approximate": "none"},
    Op.HARD_SIGMOID: {"alpha": 0.2, "beta": 0.5},
    Op.IS_INF: {"detect_negative": 1, "detect_positive": 1},
    Op.LEAKY_RELU: {"alpha": 0.01},
    Op.MOD: {"fmod": 0},
    Op.SELU: {"alpha": 1.6732632, "gamma": 1.050701},
    Op.THRESHOLDED_RELU: {"alpha": 1.0},
}
_CASTS = {"bool", "float32", *ROUND_TO, "int8", "uint8", "int16", "uint16", "int32", "int64"}


@translates(*(name for name in ONNX_FUNCTIONS if name not in ("Max", "Min", "Pow")))
def function(s: Schedule, node: Node) -> Tensor:
    op, operands = ONNX_FUNCTIONS[node.op_type], node.tensors
    on_floats = operands[-1].dtype == FLOAT
    is_supported = op is not Op.MOD if on_floats else op in ON_INTEGERS
    if not is_supported:
        raise Unfit(f"{node.op_type} of {operands[-1].dtype}")
    detail = tuple(node.get(name, default) for name, default in _ATTRIBUTES.get(op, {}).items())
    may_fail = op in (Op.DIV, Op.MOD) and not on_floats and not _is_nonzero(node, 1)
    fault = s.fault("an integer is divided by zero") if may_fail else 0
    return s.map(lambda *args: Expr(op, node.dtype, args, detail, fault=fault), *operands)


@translates("Max", "Min", "Sum", "Mean")
def variadic(s: Schedule, node: Node) -> Tensor:
    op = ONNX_FUNCTIONS.get(node.op_type, Op.ADD)
    y = s.map(lambda *args: reduce(lambda a, b: a.apply(op, b), args), *node.tensors)
    return y.map(lambda total: total / node.arity) if node.op_type == "Mean" else y


@translates("Cast")
def cast(s: Schedule, node: Node) -> Tensor:
    """A narrow float is rounded, and then held as float32."""
    if not {node.dtype.name, node[0].dtype.name} <= _CASTS:
        raise Unfit(f"tensors of {node.dtype}")
    if rounding := ROUND_TO.get(node.dtype.name):
        return node[0].map(lambda x: x.cast(FLOAT).apply(rounding))
    return node[0].map(lambda x: x.cast(node.dtype))


@translates("Clip")
def clip(s: Schedule, node: Node) -> Tensor:
    x = node[0]
    for i, op in ((1, Op.MAX), (2, Op.MIN)):
        if node.has(i):
            x = s.map(lambda a, limit, op=op: a.apply(op, limit), x, node[i])
    return x


@translates("Pow")
def power(s: Schedule, node: Node) -> Tensor:
    if node.dtype != FLOAT:
        raise Unfit("Pow of integers")
    exponent = node[1].expr
    if exponent.op is Op.NUMBER and exponent.detail in (1, 2, 3, 4):
        return s.map(lambda x, _: reduce(Expr.__mul__, [x] * int(exponent.detail)), *node.tensors)
    return s.map(lambda x, y: x.apply(Op.POW, y.cast(FLOAT)), *node.tensors)


@translates("BatchNormalization")
def batch_normalization(s: Schedule, node: Node) -> Tensor:
    if node.get("training_mode"):
        raise Unfit("training")
    x, *others = node.tensors
    gamma, beta, mean, variance = (s.reshape(y, (y.size, *[1] * (x.rank - 2))) for y in others)
    epsilon = number(node.get("epsilon", 1e-5), FLOAT)
    scale = s.map(lambda g, v: g / (v + epsilon).apply(Op.SQRT), gamma, variance)
    return s.map(lambda a, m, k, b: (a - m) * k + b, x, mean, scale, beta)


def _is_nonzero(node: Node, i: int) -> bool:
    weight = node.weight(i)
    return weight is not None and bool(np.all(weight.numpy()))
