"""Ops that change an image's size."""

from offchip.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("upsample_nearest_neighbor")
def upsample_nearest_neighbor(
    g: Builder, x: Value, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Value:
    scales = [1.0] * (x.rank - 2) + [scale_factor_height, scale_factor_width]
    return g.Resize(
        x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
