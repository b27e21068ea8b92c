"""relu(x) + log(1 + exp(-|x|))  ->  softplus(x)

Softplus overflows on the Neural Engine, so models spell it out.
"""

from offchip.graph.builder import Builder
from offchip.graph.rewrites.ops import Abs, Exp, Log, Relu
from offchip.graph.rewrites.patterns import Var
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

x = Var("x")


@rule(Relu(x) + Log(1 + Exp(-Abs(x))))
def softplus(g: Builder, x: Value) -> Value:
    return g.Softplus(x)
