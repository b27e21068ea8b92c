"""Tells a model whose activations are quantised. It is for Vitis AI, not for DynamicDispatch."""

import onnx

from offchip.errors import UnsupportedError
from offchip.formats.onnx.read import OnnxFile, all_nodes
from offchip.formats.onnx.replay import qualified, unsupported

REASON = "it is part of quantising an activation, and DynamicDispatch's SD ops work in bfloat16"
ADVICE = (
    "Such a model belongs to AMD's Vitis AI flow: run it with ONNX Runtime's"
    " VitisAIExecutionProvider. For DynamicDispatch, partition the model from before it was"
    " quantised."
)

_QUANTISERS_DOMAINS = ("com.amd.quark", "com.vai.quantize")


def works_on_codes(op_type: str) -> bool:
    """Whether an op of ONNX or Core ML gives quantised values, or multiplies them."""
    makers = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention", "quantize")
    return op_type.startswith(makers) or op_type in ("ConvInteger", "MatMulInteger")


def is_part(op_type: str) -> bool:
    return works_on_codes(op_type) or op_type in ("DequantizeLinear", "dequantize")


def quantises_activations(graph: onnx.GraphProto) -> bool:
    """Weights that are quantised and brought back do not count."""
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    for node in graph.node:
        if constants.issuperset(node.input):
            constants.update(node.output)
        elif works_on_codes(node.op_type):
            return True
    return False


def refuse_quantisers_ops(file: OnnxFile) -> None:
    """AMD's and ONNX Runtime's quantisers have ops of their own, most of which offchip lacks."""
    lacking = unsupported(file.proto)
    for node in (node for node in all_nodes(file.proto) if qualified(node) in lacking):
        if node.domain in _QUANTISERS_DOMAINS or works_on_codes(node.op_type):
            cause = f"{file.path} is quantised with {qualified(node)}, which offchip cannot run."
            raise UnsupportedError(cause, remedy=ADVICE, file=file.path)
