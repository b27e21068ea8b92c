"""How a model's ops are joined, so that a page can show the graph around a finding."""

from dataclasses import dataclass, field

import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.graph.builder import origin_of
from offchip.spec import show_shape


@dataclass
class Wiring:
    """Inputs count as ops. Constants are left out."""

    results: dict[Origin, str] = field(default_factory=dict)  # such as "fp16 [1, 8]"
    operands: dict[Origin, list[Origin]] = field(default_factory=dict)
    readers: dict[Origin, list[Origin]] = field(default_factory=dict)

    def connect(self, operand: Origin, reader: Origin) -> None:
        """A layer that became several ops is not joined to itself."""
        known = self.operands.setdefault(reader, [])
        if operand != reader and operand not in known:
            known.append(operand)
            self.readers.setdefault(operand, []).append(reader)


def wiring_of(graph: ir.Graph) -> Wiring:
    """For any format, from the ops that the lowered graph's nodes came from."""
    wiring = Wiring()
    made_by: dict[ir.Value | None, Origin] = {
        x: Origin("input", x.name or "") for x in graph.inputs
    }
    for node in graph:
        if op := origin_of(node):
            for x in node.inputs:
                if x in made_by:
                    wiring.connect(made_by[x], op)
            made_by |= dict.fromkeys(node.outputs, op)
    for y, op in made_by.items():
        sizes = () if y is None or y.shape is None else y.shape
        shape = tuple(size if isinstance(size, int) else None for size in sizes)
        wiring.results[op] = show_shape(shape) if shape else ""
    return wiring
