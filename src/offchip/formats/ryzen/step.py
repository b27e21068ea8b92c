"""One op of a meta while it is lowered: its operands in the op's own view, and its weights."""

from collections.abc import Iterator
from dataclasses import dataclass

from offchip.formats.ryzen.meta import Op
from offchip.formats.ryzen.symbols import Symbols
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@dataclass
class Step:
    g: Builder
    op: Op
    symbols: Symbols
    inputs: list[Value]
    weights: Iterator[tuple[Value, Value | None]]  # with their biases, in the order they lie in

    def input(self, index: int, shape_attribute: str = "input_shape") -> Value:
        """Reshapes are folded away, so an op's view of a tensor is in its attributes."""
        if index >= len(self.inputs):
            raise ValueError(f"it needs {index + 1} inputs, and has {len(self.inputs)}")
        x = self.inputs[index]
        stated = self.op.has(shape_attribute)
        return self.symbols.shaped(x, self.op.dims(shape_attribute)) if stated else x

    def weight(self) -> Value:
        """The next weight."""
        return next(self.weights)[0]

    def linear(self, x: Value) -> Value:
        """`x` through the next packed matrix."""
        weight, bias = next(self.weights)
        product = self.g.MatMul(x, weight)
        return product if bias is None else product + bias
