"""Rejoins a wide convolution that was split in parts, as the Neural Engine takes only 15 taps."""

from typing import NamedTuple

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, operands, result, sole_producer
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value


class _Part(NamedTuple):
    """A convolution whose result at i reads the input's last axis from i + `first` on."""

    x: Value
    weight: Value
    bias: Value | None
    first: int
    group: int
    other_pads: list[int]

    @property
    def end(self) -> int:
        return self.first + int(self.weight.dims[-1])


@rule("Add")
def rejoin_kernels(g: Builder, node: ir.Node) -> Value | None:
    """The sum of two convolutions of one input over adjacent taps is one convolution."""
    left, right = operands(node)
    a, b = _part(left), _part(right)
    if a is None or b is None or left.dims != right.dims:
        return None
    if a.first > b.first:
        a, b = b, a
    alike = a.x is b.x and (a.group, a.other_pads) == (b.group, b.other_pads)
    if not alike or a.end != b.first or a.weight.dims[:-1] != b.weight.dims[:-1]:
        return None
    begin, end = -a.first, int(result(node).dims[-1]) + b.end - 1 - int(a.x.dims[-1])
    if begin < 0 or end < 0:
        return None
    others = len(a.other_pads) // 2
    return g.Conv(
        a.x,
        g.Concat(a.weight, b.weight, axis=-1),
        a.bias + b.bias if a.bias and b.bias else a.bias or b.bias,
        group=a.group,
        pads=[*a.other_pads[:others], begin, *a.other_pads[others:], end],
    )


def _part(y: Value) -> _Part | None:
    skipped = 0
    if cut := sole_producer(y, "Slice"):
        y, *bounds = operands(cut)
        if len(bounds) != 4 or any(x is None or x.known is None for x in bounds):
            return None
        starts, _, axes, steps = (x.known.tolist() for x in bounds)
        if axes != [y.rank - 1] or steps != [1] or starts[0] < 0:
            return None
        skipped = starts[0]
    if not (conv := sole_producer(y, "Conv")) or attribute(conv, "auto_pad", "NOTSET") != "NOTSET":
        return None
    x, weight, bias = operands(conv, 3)
    plain = {*attribute(conv, "strides", [1]), *attribute(conv, "dilations", [1])} == {1}
    if not plain or weight.weight is None or not isinstance(x.dims[-1], int):
        return None
    pads = attribute(conv, "pads", [0] * 2 * (x.rank - 2))
    begin, _ = pads.pop(x.rank - 3), pads.pop()
    return _Part(x, weight, bias, skipped - begin, attribute(conv, "group", 1), pads)


RULES = (rejoin_kernels,)
