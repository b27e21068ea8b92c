"""A node of the graph, as a translation sees it."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from offchip.engines.fused.schedule.builder import Unfit
from offchip.engines.fused.schedule.tensors import DType, Tensor
from offchip.engines.fused.translate.values import Values
from offchip.engines.fused.weights.stored import StoredWeight
from offchip.graph.nodes import attribute, operands, result
from offchip.graph.sizes import Shape, Size
from offchip.graph.weight import Weight
from offchip.spec import Array


class Node:
    """Gives each input in the form that is asked for: `node[0]` is the first, as a Tensor."""

    def __init__(self, source: ir.Node, values: Values) -> None:
        self.source, self.op_type, self.schedule = source, source.op_type, values.schedule
        self._inputs, self._values = operands(source), values
        self.arity = len(self._inputs)

    def __getitem__(self, i: int) -> Tensor:
        return self._values.tensor(self._inputs[i])

    @property
    def tensors(self) -> list[Tensor]:
        return [self[i] for i in range(self.arity)]

    @property
    def dtype(self) -> DType:
        return result(self.source).element

    def get(self, name: str, default: Any = None) -> Any:
        return attribute(self.source, name, default)

    def has(self, i: int) -> bool:
        return i < self.arity and self._inputs[i] is not None

    def weight(self, i: int) -> Weight | None:
        found: Weight | None = self._inputs[i].weight
        return found

    def stored(self, i: int) -> StoredWeight | None:
        weight = self.weight(i)
        return None if weight is None else StoredWeight.of(weight, self.schedule.fast)

    def joined(self, i: int) -> list[Tensor]:
        """The parts of an input that is joined along its last axis; none if it is not."""
        producer = self._inputs[i].producer()
        if producer is None or producer.op_type != "Concat":
            return []
        parts = [self._values.tensor(part) for part in operands(producer)]
        return parts if attribute(producer, "axis") in (-1, parts[0].rank - 1) else []

    def graph_multiplies_by(self, shape: Shape) -> bool:
        """Whether the right side of some MatMul is a constant of this shape."""
        products = (node for node in self.source.graph or () if node.op_type == "MatMul")
        weights = (operands(node)[1].weight for node in products)
        return any(weight is not None and weight.dims == shape for weight in weights)

    def shape(self, i: int) -> Shape:
        if (weight := self.weight(i)) is not None:
            return weight.dims
        known = self.known(i)
        return self[i].shape if known is None else known.shape

    def known(self, i: int) -> Array | None:
        return self._values.known(self._inputs[i]) if self.has(i) else None

    def sizes(self, i: int) -> list[Size]:
        """The elements of an input; none if it is left out."""
        return self._values.sizes(self._inputs[i]) if self.has(i) else []

    def numbers(self, i: int) -> list[int]:
        """The same, where they must be fixed."""
        found = self.sizes(i)
        fixed = [x for x in found if isinstance(x, int)]
        if len(fixed) < len(found):
            raise Unfit("axes or steps that vary")
        return fixed


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank
