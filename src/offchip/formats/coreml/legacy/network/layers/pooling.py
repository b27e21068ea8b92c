"""Pooling, in two and three dimensions."""

from dataclasses import replace

from offchip.formats.coreml.legacy.network.layers.convolution import window_2d, window_3d
from offchip.formats.coreml.legacy.network.parameters import chosen, pair
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.windows import pooled, pooled_whole
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

_KINDS = {"MAX": "max", "AVERAGE": "avg", "L2": "l2"}


@layer("pooling", from_end=True)
def pooling(mb: MilBuilder, p: Message, x: Var) -> Var:
    kind = chosen(p, "type", _KINDS)
    if p.globalPooling:
        return pooled_whole(x, kind)
    window, ceiling = window_2d(p), p.HasField("includeLastPixel")
    if ceiling:
        rows, columns = pair(p.includeLastPixel.paddingAmounts, 0)
        window = replace(window, pad=[rows, rows, columns, columns])
    return pooled(x, kind, window, ceiling=ceiling, counts_padding=not p.avgPoolExcludePadding)


@layer("pooling3d")
def pooling_3d(mb: MilBuilder, p: Message, x: Var) -> Var:
    kind = chosen(p, "type", _KINDS)
    return pooled(x, kind, window_3d(p), ceiling=False, counts_padding=not p.countExcludePadding)


@layer("globalPooling3d")
def global_pooling_3d(mb: MilBuilder, p: Message, x: Var) -> Var:
    return pooled_whole(x, chosen(p, "type", _KINDS), spatial_axes=3)
