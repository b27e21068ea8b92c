"""How the window of a convolution or a pooling slides along one axis."""

from collections.abc import Sequence
from typing import NamedTuple

from offchip.formats.coreml.raising.integers import HIGHEST
from offchip.formats.coreml.raising.shapes import Size, plain, quotient, sliced
from offchip.graph.builder import Builder
from offchip.graph.value import Value

Ints = Sequence[int]


class Window(NamedTuple):
    axis: int
    length: int  # the number of elements that it reads
    stride: int
    dilation: int
    before: Size  # padding
    after: Size

    @property
    def span(self) -> int:
        return (self.length - 1) * self.dilation + 1

    def overhang(self, g: Builder, x: Value) -> Size:
        """How far past the padding the last window reaches, if `ceil_mode` keeps a partial one."""
        if self.stride == 1:
            return 0
        end = g.size(x, self.axis) + self.before  # no window may start from here on
        room = end + self.after - self.span
        steps = quotient(g.Min(room + (self.stride - 1), end - 1), self.stride)
        return plain(g.Max(g.vector(steps) * self.stride - room, 0))

    def elements(self, g: Builder, padded: Value) -> list[Value]:
        """The first element of every window, then the second of every window, and so on."""
        starts = range(0, self.span, self.dilation)
        stops = [start + 1 - self.span or HIGHEST for start in starts]
        pairs = zip(starts, stops, strict=True)
        return [sliced(g, padded, self.axis, *pair, self.stride) for pair in pairs]


def windows(
    g: Builder,
    x: Value,
    kernel_shape: Ints,
    strides: Ints | None,
    dilations: Ints | None,
    pads: Ints | None,
    auto_pad: str = "NOTSET",
) -> list[Window]:
    """One for each spatial axis, from ONNX's attributes."""
    count = len(kernel_shape)
    pads = pads if pads and auto_pad == "NOTSET" else [0] * (2 * count)
    columns = kernel_shape, strides or [1] * count, dilations or [1] * count
    rows = zip(*columns, pads[:count], pads[count:], strict=True)
    found = [Window(axis, *row) for axis, row in enumerate(rows, 2)]
    if auto_pad in ("NOTSET", "VALID"):
        return found
    return [_same(g, x, window, auto_pad) for window in found]


def with_total_padding(window: Window, total: Size, auto_pad: str) -> Window:
    """Only "SAME_UPPER" puts the odd element at the end."""
    before = quotient(total + (auto_pad != "SAME_UPPER"), 2)
    return window._replace(before=plain(before), after=plain(total - before))


def fixed_padding(found: Sequence[Window]) -> list[int] | None:
    """In MIL's order, if it is known before the run."""
    widths = [width for window in found for width in (window.before, window.after)]
    known = [width for width in widths if isinstance(width, int)]
    return known if len(known) == len(widths) else None


def padded(g: Builder, x: Value, found: Sequence[Window], fill: float = 0) -> Value:
    widths = g.vector(*(each.before for each in found), *(each.after for each in found))
    y = g.Pad(x, widths, g.constant(fill, x.element), [each.axis for each in found])
    g.refine(y, [*x.dims[:2], *[None] * len(found)])
    return y


def _same(g: Builder, x: Value, window: Window, auto_pad: str) -> Window:
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"there is no auto_pad {auto_pad!r}")
    past_last_start = g.Mod(g.size(x, window.axis) - 1, window.stride) if window.stride > 1 else 0
    total = plain(g.Max(window.span - 1 - g.vector(past_last_start), 0))
    return with_total_padding(window, total, auto_pad)
