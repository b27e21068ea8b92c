"""What each value of the graph has become: a Tensor, or an array of Sizes."""

from __future__ import annotations

import onnx_ir as ir

from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.tensors import DType, Tensor, number
from offchip.engines.fused.weights.constants import as_tensor
from offchip.engines.fused.weights.stored import StoredWeight
from offchip.graph import size_math
from offchip.graph.sizes import Size
from offchip.graph.value import Value
from offchip.spec import Array


class ElementsNeeded(Exception):
    """A size depends on these inputs' elements. Translation starts again, with them as symbols."""

    def __init__(self, inputs: set[ir.Value]) -> None:
        self.inputs = inputs


class Values:
    """`constants` and `read_inputs` outlast one attempt at translating."""

    def __init__(
        self, schedule: Schedule, constants: dict[ir.Value, Tensor], read_inputs: set[ir.Value]
    ) -> None:
        self.schedule = schedule
        self.tensors: dict[ir.Value, Tensor] = {}
        self.known_elements: dict[ir.Value, Array] = {}  # arrays of Sizes
        self._constants, self._read_inputs = constants, read_inputs

    def tensor(self, value: Value) -> Tensor:
        if value.weight is not None:
            if value not in self._constants:
                stored = StoredWeight.of(value.weight, self.schedule.fast)
                self._constants[value] = as_tensor(stored)
            return self._constants[value]
        if value not in self.tensors:
            self.tensors[value] = self._spelled_out(self.known_elements[value], value.element)
        return self.tensors[value]

    def known(self, value: ir.Value) -> Array | None:
        """The elements as Sizes, if they follow from constants and the inputs' sizes."""
        assert isinstance(value, Value)
        weight = value.weight
        if weight is not None and weight.size <= size_math.MOST_ELEMENTS:
            return size_math.from_constant(weight.numpy())
        return self.known_elements.get(value)

    def sizes(self, value: Value) -> list[Size]:
        """The elements of a tensor that gives sizes or positions."""
        if (known := self.known(value)) is not None:
            return list(known.flat)
        if value.weight is not None:
            return [int(x) for x in value.weight.numpy().flat]
        if unread := self._inputs_behind(value) - self._read_inputs:
            raise ElementsNeeded(unread)
        raise Unfit("sizes that depend on computed values")

    def _inputs_behind(self, value: ir.Value) -> set[ir.Value]:
        seen, pending = set(), [value]
        while pending:
            x = pending.pop()
            if x in seen or self.known(x) is not None:
                continue
            seen.add(x)
            if node := x.producer():
                pending += filter(None, node.inputs)
        return {x for x in seen if x.is_graph_input()}

    def _spelled_out(self, known: Array, dtype: DType) -> Tensor:
        if len(set(known.flat)) == 1:
            return Tensor(known.shape, number(known.flat[0], dtype))
        if all(isinstance(x, int) for x in known.flat):
            return Tensor.of(known.astype(dtype))
        flat = Tensor.empty((known.size,), dtype)
        for i, size in enumerate(known.flat):
            self.schedule.write(flat.sliced(0, i, 1), Tensor((1,), number(size, dtype)))
        return self.schedule.reshape(flat, known.shape)
