"""Softplus overflows on the Neural Engine, so models spell it relu(x) + log(1 + exp(-|x|))."""

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import operands, producer, scalar
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value


@rule("Add")
def as_one_op(g: Builder, node: ir.Node) -> Value | None:
    for ramp, bump in (operands(node), operands(node)[::-1]):
        x = _argument(ramp, "Relu")
        exponent = _argument(_beside(1, _argument(bump, "Log"), "Add"), "Exp")
        magnitude = _argument(exponent, "Neg") or _beside(-1, exponent, "Mul")
        if x is not None and _argument(magnitude, "Abs") is x:
            return g.Softplus(x)
    return None


def _argument(y: Value | None, op_type: str) -> Value | None:
    node = y and producer(y, op_type)
    return operands(node)[0] if node else None


def _beside(number: float, y: Value | None, op_type: str) -> Value | None:
    """x, if y is `op_type` of x and `number`."""
    if not (node := y and producer(y, op_type)):
        return None
    a, b = operands(node)
    return a if scalar(b) == number else b if scalar(a) == number else None
