"""What each ONNX op becomes: views, expressions and steps. A file holds one family."""

from offchip.engines.fused.translate.ops import (  # noqa: F401
    convolutions,
    indexing,
    matmul,
    movement,
    pointwise,
    pooling,
    recurrent,
    reductions,
    resizing,
)
from offchip.engines.fused.translate.ops.registry import TRANSLATIONS

__all__ = ["TRANSLATIONS"]
