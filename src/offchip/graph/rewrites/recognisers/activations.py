"""GELU in its three forms, and SiLU."""

import math
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from offchip.graph.rewrites import ops
from offchip.graph.rewrites.ops import Erf, Sigmoid, Tanh
from offchip.graph.rewrites.patterns import Var
from offchip.graph.rewrites.recognisers.recogniser import Description, Nodes, Recogniser, spelling
from offchip.graph.value import Value


@dataclass(frozen=True)
class Gelu(Description):
    """y = x * P(N < x) for a normal N, exactly by erf, or nearly by tanh or by a sigmoid."""

    x: Value
    form: Literal["erf", "tanh", "sigmoid"]


@dataclass(frozen=True)
class Silu(Description):
    """y = x * sigmoid(x)"""

    x: Value


x = Var("x")
_SLOPE, _BEND = math.sqrt(2 / math.pi), 0.044715
_CUBIC = (
    _SLOPE * (x + _BEND * x**3)
    | _SLOPE * x * (1 + _BEND * x**2)
    | _SLOPE * x + _SLOPE * _BEND * x**3
    | x * (_SLOPE + _SLOPE * _BEND * x**2)
)
_CURVE = (Erf(x / math.sqrt(2)) | Tanh(_CUBIC)).node("core")


@spelling(x * 0.5 * (1 + _CURVE) | x * (0.5 + 0.5 * _CURVE))
def _with_erf_or_tanh(y: Value, core: ir.Node, nodes: Nodes, x: Value) -> Gelu:
    return Gelu(y, core, nodes, x, "erf" if core.op_type == "Erf" else "tanh")


@spelling(x * Sigmoid(1.702 * x).node("core"))
def _with_sigmoid(y: Value, core: ir.Node, nodes: Nodes, x: Value) -> Gelu:
    return Gelu(y, core, nodes, x, "sigmoid")


@spelling(ops.Gelu(x, approximate=Var("approximate")).node("core"))
def _as_one_op(y: Value, core: ir.Node, nodes: Nodes, x: Value, approximate: str) -> Gelu:
    return Gelu(y, core, nodes, x, "tanh" if approximate == "tanh" else "erf")


@spelling(x * Sigmoid(x).node("core"))
def _silu(y: Value, core: ir.Node, nodes: Nodes, x: Value) -> Silu:
    return Silu(y, core, nodes, x)


gelu = Recogniser[Gelu](_with_erf_or_tanh, _with_sigmoid, _as_one_op)
silu = Recogniser[Silu](_silu)
