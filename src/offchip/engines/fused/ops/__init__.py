"""What each ONNX op becomes: views, expressions and steps. A file holds one family."""

from offchip.engines.fused.ops import indexing, movement, pointwise, products, reductions, windows
from offchip.engines.fused.ops.registry import TRANSLATIONS, Node

__all__ = [
    "TRANSLATIONS",
    "Node",
    "indexing",
    "movement",
    "pointwise",
    "products",
    "reductions",
    "windows",
]
