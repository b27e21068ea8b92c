"""The table of translations, by ONNX's name for the op."""

from collections.abc import Callable

from offchip.engines.fused.schedule.builder import Schedule
from offchip.engines.fused.schedule.tensors import Tensor
from offchip.engines.fused.translate.node import Node

Translator = Callable[[Schedule, Node], Tensor | list[Tensor]]
TRANSLATIONS: dict[str, Translator] = {}


def translates(*op_types: str) -> Callable[[Translator], Translator]:
    def register(function: Translator) -> Translator:
        TRANSLATIONS.update(dict.fromkeys(op_types, function))
        return function

    return register
