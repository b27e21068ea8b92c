"""Every ONNX op, for patterns: `from offchip.graph.rewrites.ops import Exp, Log, Relu`."""

import onnx

from offchip.graph.rewrites.patterns import Op
from offchip.graph.schemas import OPSET
from offchip.graph.views import RESHAPES

AnyReshape = Op(*RESHAPES)


def __getattr__(op_type: str) -> Op:
    if not onnx.defs.has(op_type, OPSET):
        raise AttributeError(f"ONNX has no op {op_type}")
    return Op(op_type)
