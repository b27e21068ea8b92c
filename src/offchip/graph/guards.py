"""Making a run fail with a stated cause. ONNX has no op for that, so an index is sent too far."""

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.value import Value


def guarded(x: Value, faults: Value, cause: str) -> Value:
    """`x`, unless any of `faults` is true. The engine then gives `cause` in its error."""
    g = Builder.of(x)
    count = g.ReduceSum(g.cast(faults, np.int64), keepdims=0)
    one = g.Gather(g.constant([1], x.element), count)
    node = one.producer()
    assert node is not None
    node.meta["refusal"] = cause
    return x * one


def refusal_of(node: ir.Node) -> str | None:
    cause: str | None = node.meta.get("refusal")
    return cause
