"""x / 2 * (1 + erf(x / sqrt(2))), or the form with tanh  ->  gelu(x)"""

from offchip.graph.builder import Builder
from offchip.graph.rewrites.recognisers import Gelu, gelu
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

_APPROXIMATE = {"erf": "none", "tanh": "tanh"}  # ONNX's op lacks the form with a sigmoid


@rule(gelu.called("found"))
def gelu_as_one_op(g: Builder, found: Gelu) -> Value | None:
    if found.core.op_type == "Gelu" or found.form not in _APPROXIMATE:
        return None
    return g.Gelu(found.x, approximate=_APPROXIMATE[found.form])
