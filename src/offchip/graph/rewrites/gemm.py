"""gemm(x, w, bias)  ->  x @ w + bias, so that a linear layer has one spelling."""

from offchip.graph.builder import Builder
from offchip.graph.rewrites.ops import Gemm
from offchip.graph.rewrites.patterns import Const, Maybe, Var
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

x, weight, bias = Var("x"), Const("weight"), Var("bias")
alpha, beta, transposed = Var("alpha"), Var("beta"), Var("transposed")


@rule(Gemm(x, weight, Maybe(bias), alpha=alpha, beta=beta, transB=transposed))
def gemm_as_matmul(
    g: Builder,
    x: Value,
    weight: Value,
    alpha: float,
    beta: float,
    transposed: int,
    bias: Value | None = None,
) -> Value:
    y = g.MatMul(x, g.Transpose(weight) if transposed else weight)
    if alpha != 1:
        y = y * alpha
    if bias is not None:
        y = y + (bias if beta == 1 else bias * beta)
    return y
