"""The table of translations, and a node as a translation sees it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from offchip.engines.fused.schedule.steps import Schedule, Unfit
from offchip.engines.fused.schedule.tensors import DType, Tensor
from offchip.graph.nodes import attribute, operands, result
from offchip.graph.sizes import Shape, Size
from offchip.graph.weight import Weight
from offchip.spec import Array

if TYPE_CHECKING:
    from offchip.engines.fused.translate.translation import Translation


class Node:
    """Gives each input in the form that is asked for: `node[0]` is the first, as a Tensor."""

    def __init__(self, source: ir.Node, translation: Translation) -> None:
        self.source, self.op, self.schedule = source, source.op_type, translation.schedule
        self._inputs, self._translation = operands(source), translation
        self.arity = len(self._inputs)

    def __getitem__(self, i: int) -> Tensor:
        return self._translation.tensor(self._inputs[i])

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

    def shape(self, i: int) -> Shape:
        if (weight := self.weight(i)) is not None:
            return weight.dims
        known = self.known(i)
        return self[i].shape if known is None else known.shape

    def known(self, i: int) -> Array | None:
        return self._translation.known(self._inputs[i]) if self.has(i) else None

    def sizes(self, i: int) -> list[Size]:
        """The elements of an input; none if it is left out."""
        return self._translation.sizes(self._inputs[i]) if self.has(i) else []

    def numbers(self, i: int) -> list[int]:
        found = self.sizes(i)
        if len(fixed := [x for x in found if isinstance(x, int)]) < len(found):
            raise Unfit("axes or steps that vary")
        return fixed


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


Translator = Callable[[Schedule, Node], Tensor | list[Tensor]]
TRANSLATIONS: dict[str, Translator] = {}


def translates(*op_types: str) -> Callable[[Translator], Translator]:
    def register(function: Translator) -> Translator:
        TRANSLATIONS.update(dict.fromkeys(op_types, function))
        return function

    return register
