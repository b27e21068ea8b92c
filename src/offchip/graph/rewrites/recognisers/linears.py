"""Linear layers. The rule `gemm_as_matmul` brings a Gemm to this spelling."""

from dataclasses import dataclass

import onnx_ir as ir

from offchip.graph.rewrites.patterns import Const, Var, once
from offchip.graph.rewrites.recognisers.recogniser import Description, Nodes, Recogniser, spelling
from offchip.graph.value import Value


@dataclass(frozen=True)
class Linear(Description):
    """y = x @ weight + bias, for constants of the shapes [inputs, outputs] and [outputs]."""

    x: Value
    weight: Value
    bias: Value | None


_PRODUCT = (Var("x") @ Const("weight")).node("core")


@spelling(_PRODUCT | once(_PRODUCT) + Const("bias"))
def _layer(
    y: Value, core: ir.Node, nodes: Nodes, x: Value, weight: Value, bias: Value | None = None
) -> Linear | None:
    if weight.rank != 2 or (bias is not None and bias.dims != weight.dims[1:]):
        return None
    return Linear(y, core, nodes, x, weight, bias)


linear = Recogniser[Linear](_layer)
