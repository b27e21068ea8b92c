"""What each ONNX op becomes: views, expressions and steps. A file holds one family."""

from offchip.engines.fused.translate.ops import (  # noqa: F401
    indexing,
    movement,
    pointwise,
    products,
    reductions,
    resizing,
    windows,
)
from offchip.engines.fused.translate.ops.registry import TRANSLATIONS, Node

__all__ = ["TRANSLATIONS", "Node"]
