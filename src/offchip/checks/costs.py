"""What a model's ops compute, and in which types."""

import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.checks.closeness import Arithmetic, coarsest
from offchip.formats.coreml.mil.program import DTYPES, TensorType
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.source import CoreMLSource
from offchip.graph.builder import origin_of
from offchip.graph.flops import count_flops
from offchip.graph.source import Source
from offchip.graph.value import Value


def flops_by_op(graph: ir.Graph) -> dict[Origin, int]:
    flops: dict[Origin, int] = {}
    for node, count in count_flops(graph).by_node.items():
        if op := origin_of(node):
            flops[op] = flops.get(op, 0) + count
    return flops


def arithmetic_of(source: Source) -> Arithmetic:
    """The coarsest float that a model computes in, or stores weights in."""
    if isinstance(source, CoreMLSource):  # which says so without being lowered
        types = {y.type for op in operations(source.function.body) for y in op.outputs}
        return coarsest(*(DTYPES[t.dtype].name for t in types if isinstance(t, TensorType)))
    values = (x for node in source.lower("declared").graph.all_nodes() for x in node.inputs)
    return coarsest(*(x.fits.name for x in values if isinstance(x, Value) and x.fits is not None))
