"""Charts, as SVG. However many ops there are, a column is wide enough to see and to point at.

Where a column stands for several ops it shows the worst of them, so no fault is averaged away.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from offchip.checks.page.markup import Markup, tag
from offchip.checks.report import BufferMap

_WIDTH, _LEFT, _RIGHT = 1000, 64, 992
_TOP, _BOTTOM = 10, 170
_MOST_COLUMNS = 232
_STRIP, _THINNEST, _WIDEST = 24, 3.0, 80.0
_MOST_TICKS = 8


class Bar(NamedTuple):
    height: float  # on the chart's own scale
    style: str
    label: str
    link: str | None = None


def bars(
    items: Sequence[Bar], ticks: Mapping[float, str], limit: tuple[float, str] | None, unit: str
) -> Markup:
    """The scale runs from the first tick to the last. `limit` is a line across, and its label."""
    low, *_, high = ticks

    def y(height: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * min(max((height - low) / (high - low), 0.01), 1)

    parts = [_rule(y(height), text, "grid") for height, text in ticks.items()]
    for x, width, group in _columns(items):
        bar = _worst(group)
        shown = tag(
            "rect",
            x=x,
            y=y(bar.height),
            width=width,
            height=_BOTTOM - y(bar.height),
            class_=bar.style,
        )
        target = tag("rect", x=x, y=_TOP, width=width, height=_BOTTOM - _TOP, class_="target")
        parts.append(tag("a", tag("title", bar.label), shown, target, href=bar.link))
    if limit:
        parts.append(_rule(y(limit[0]), "", "limit"))
        parts.append(tag("text", limit[1], x=_RIGHT - 4, y=y(limit[0]) - 4, class_="end over"))
    return _svg(_BOTTOM + 22, *parts, *_positions(len(items), _BOTTOM + 16, unit))


def strips(rows: Mapping[str, Sequence[Bar]]) -> Markup:
    """A column is split among its ops' styles by their number, and none is too thin to see."""
    parts, top, count = [], 4, 0
    for name, items in rows.items():
        parts.append(tag("text", name, x=_LEFT - 8, y=top + 16, class_="end"))
        for x, width, group in _columns(items):
            styles = Counter(bar.style for bar in sorted(group, key=lambda bar: -bar.height))
            cells, y = [], float(top)
            for style, number in styles.items():
                height = _THINNEST + (_STRIP - _THINNEST * len(styles)) * number / len(group)
                cells.append(tag("rect", x=x, y=y, width=width, height=height, class_=style))
                y += height
            worst = _worst(group)
            parts.append(tag("a", tag("title", worst.label), *cells, href=worst.link))
        top, count = top + _STRIP + 5, len(items)
    return _svg(top + 18, *parts, *_positions(count, top + 12, "op"))


def buffer_map(buffers: BufferMap) -> Markup:
    """Ops run from left to right, and offsets from the bottom up."""
    bottom, count = 330, max(len(buffers.ops), 1)
    arena = max(buffers.arena_bytes, 1)
    across, up = (_RIGHT - _LEFT) / count, (bottom - _TOP) / arena
    parts = [
        _rule(bottom - up * arena * i / 4, in_units(arena * i / 4, "B"), "grid") for i in range(5)
    ]
    for index, tensor in enumerate(buffers.tensors):
        ops = " to ".join(
            dict.fromkeys(buffers.ops[i] for i in (tensor.first, tensor.last) if buffers.ops)
        )
        label = f"{tensor.name}: {tensor.size:,} bytes at offset {tensor.offset:,}, from {ops}"
        width = max(across * (tensor.last - tensor.first + 1), _THINNEST)
        height = max(up * tensor.size, _THINNEST)
        x, y = _LEFT + across * tensor.first, bottom - up * tensor.offset - height
        place = {"x": x, "y": y, "width": width, "height": height}
        parts.append(tag("rect", tag("title", label), **place, class_=f"tensor shade{index % 4}"))
        if height > 20 and (room := int(width / 8)) > 6:  # the end of a name tells it from others
            name = tensor.name if len(tensor.name) <= room else f"...{tensor.name[3 - room :]}"
            parts.append(tag("text", name, x=x + 5, y=y + 15, class_="inside"))
    return _svg(bottom + 22, *parts, *_positions(count, bottom + 16, "op"))


def decades(low: int, high: int) -> dict[float, str]:
    """Ticks for a logarithmic scale that covers these powers of ten."""
    stride = math.ceil(max(high - low, 1) / _MOST_TICKS)
    return {power: f"1e{power}" if power else "1" for power in range(low, high + stride, stride)}


def in_units(count: float, unit: str) -> str:
    power = sum(count >= 1000**step for step in range(1, 5))
    return f"{count / 1000**power:.4g} {' kMGT'[power].strip()}{unit}"


def _columns(items: Sequence[Bar]) -> Iterator[tuple[float, float, Sequence[Bar]]]:
    """Each column's left edge, its width and its bars."""
    count = min(len(items), _MOST_COLUMNS)
    for index in range(count):
        pitch = (_RIGHT - _LEFT) / count
        width = min(pitch - min(pitch / 5, 2), _WIDEST)
        group = items[index * len(items) // count : (index + 1) * len(items) // count]
        yield _LEFT + index * pitch + (pitch - width) / 2, width, group


def _worst(group: Sequence[Bar]) -> Bar:
    worst = max(group, key=lambda bar: (bar.style == "error", bar.height))
    return worst._replace(label=worst.label + f" (the worst of {len(group):,})" * (len(group) > 1))


def _positions(count: int, y: int, unit: str) -> list[Markup]:
    marks = sorted({round(1 + (count - 1) * i / 5) for i in range(6)}) if count else []
    width = (_RIGHT - _LEFT) / max(count, 1)
    return [
        tag(
            "text",
            f"{unit} {n:,}",
            x=min(_LEFT + width * (n - 0.5), _RIGHT - 24.0),
            y=y,
            class_="middle",
        )
        for n in marks
    ]


def _rule(y: float, text: str, style: str) -> Markup:
    line = tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_=style)
    return tag("g", line, tag("text", text, x=_LEFT - 8, y=y + 4, class_="end"))


def _svg(height: int, *parts: Markup) -> Markup:
    return tag("div", tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height}"), class_="wide")
