"""conv(x, w1)[i:] + conv(x, w2)[j:]  ->  conv(x, concat(w1, w2)), if their taps are adjacent

The Neural Engine takes only 15 taps, so models split a wider kernel in parts.
"""

from typing import NamedTuple

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, result
from offchip.graph.rewrites.ops import Conv, Slice
from offchip.graph.rewrites.patterns import Const, Ints, Maybe, Var, once
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

_CONV = once(Conv(Var("x"), Const("weight"), Maybe(Var("bias")), ..., auto_pad="NOTSET"))
_PART = _CONV | once(Slice(_CONV, Ints("starts"), Ints("ends"), Ints("axes"), Ints("steps")))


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


@rule((Conv | Slice)(...).named("left") + (Conv | Slice)(...).named("right"))
def rejoin_kernels(g: Builder, node: ir.Node, left: Value, right: Value) -> Value | None:
    a, b = _part(left), _part(right)
    if a is None or b is None or left.dims != right.dims:
        return None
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
    if not (match := _PART.match(y)):
        return None
    conv, x, skipped = match.nodes[0], match["x"], 0
    if "starts" in match.names:
        if match["axes"] != [y.rank - 1] or match["steps"] != [1] or match["starts"][0] < 0:
            return None
        (skipped,) = match["starts"]
    plain = {*attribute(conv, "strides", [1]), *attribute(conv, "dilations", [1])} == {1}
    if not plain or not isinstance(x.dims[-1], int):
        return None
    pads = attribute(conv, "pads", [0] * 2 * (x.rank - 2))
    begin, _ = pads.pop(x.rank - 3), pads.pop()
    bias, group = match.names.get("bias"), attribute(conv, "group", 1)
    return _Part(x, match["weight"], bias, skipped - begin, group, pads)
