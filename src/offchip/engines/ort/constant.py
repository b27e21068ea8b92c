"""Runs a small graph that has no inputs, once and in memory."""

import onnx_ir as ir
import onnxruntime

from offchip.engines.base import CPU
from offchip.graph.weight import reading_weights
from offchip.spec import Array

_SILENT = 4


@reading_weights()
def outputs_of(model: ir.Model) -> list[Array] | None:
    """None if ONNX Runtime cannot run it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _SILENT
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    proto = ir.to_proto(model)
    try:
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options, [CPU])
        results: list[Array] = session.run(None, {})
    except Exception:  # its exceptions share no base class
        return None
    return results
