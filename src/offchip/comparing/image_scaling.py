"""An image's scale and bias, which a model applies to its pixels, and a PyTorch module may not."""

from dataclasses import dataclass, field

import numpy as np

from offchip.graph.builder import origin_of
from offchip.graph.nodes import operands, result
from offchip.graph.source import Source
from offchip.graph.value import Value
from offchip.spec import Array

_MOST_SHOWN = 3


@dataclass(frozen=True)
class Scaling:
    scale: Array = field(default_factory=lambda: np.ones((), np.float32))
    bias: Array = field(default_factory=lambda: np.zeros((), np.float32))

    def __call__(self, pixels: Array) -> Array:
        return np.asarray(pixels * self.scale + self.bias)

    def __str__(self) -> str:
        return f"scale {_shown(self.scale)} and bias {_shown(self.bias)}"


def scalings_of(source: Source) -> dict[str, Scaling]:
    """For each image input that has one."""
    graph = source.lower("float32").graph
    inputs = zip(source.interface.inputs.values(), graph.inputs, strict=False)
    images = {spec.name: x for spec, x in inputs if spec.image and isinstance(x, Value)}
    return {name: found for name, x in images.items() if (found := _scaling(source, x))}


def _scaling(source: Source, x: Value) -> Scaling | None:
    found = None
    while nodes := [n for n in x.consumers() if (op := origin_of(n)) and source.scales_pixels(op)]:
        node, so_far = nodes[0], found or Scaling()
        if node.op_type not in ("Mul", "Add", "Sub") or not (weight := operands(node)[1].weight):
            break
        x, by = result(node), weight.numpy()
        if node.op_type == "Mul":
            found = Scaling(so_far.scale * by, so_far.bias * by)
        else:
            found = Scaling(so_far.scale, so_far.bias + (by if node.op_type == "Add" else -by))
    return found


def _shown(values: Array) -> str:
    if values.size > _MOST_SHOWN:
        return "for each pixel"
    numbers = ", ".join(f"{number:.4g}" for number in values.ravel())
    return numbers if values.size == 1 else f"[{numbers}]"
