"""What a model's ops compute, and in which types."""

import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.checks.closeness import Arithmetic, coarsest
from offchip.graph.builder import origin_of
from offchip.graph.flops import count_flops
from offchip.graph.source import Source


def flops_by_op(graph: ir.Graph) -> dict[Origin, int]:
    flops: dict[Origin, int] = {}
    for node, count in count_flops(graph).by_node.items():
        if op := origin_of(node):
            flops[op] = flops.get(op, 0) + count
    return flops


def arithmetic_of(source: Source) -> Arithmetic:
    """The coarsest float that a model computes in, or stores weights in."""
    return coarsest(*source.element_types())
