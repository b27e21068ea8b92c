"""The graph around one op, as SVG: what leads to it above, and what reads it below."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from offchip.base.origin import Origin
from offchip.checks.page.markup import Markup, tag
from offchip.checks.wiring import Wiring

_ROWS_ABOVE, _ROWS_BELOW, _MOST_IN_A_ROW = 2, 2, 4
_WIDTH, _BOX_WIDTH, _BOX_HEIGHT, _GAP = 1000, 230, 54, 20
_LONGEST_LINE = 34
# Arrowheads, as SVG paths from where a line ends. A slanted line ends above its box, and goes on.
_ARROW = 7
_POINTING_DOWN = f"v{_ARROW} m-4,-6 l4,6 l4,-6"
_POINTING_LEFT, _POINTING_RIGHT = "m6,-4 l-6,4 l6,4", "m-6,-4 l6,4 l-6,4"


class Box(NamedTuple):
    figures: str  # such as the op's range
    style: str
    link: str | None


def neighbourhood(op: Origin, wiring: Wiring, box_of: Callable[[Origin], Box]) -> Markup:
    shown = {op}
    above = _rows(op, wiring.operands, _ROWS_ABOVE, shown)
    below = _rows(op, wiring.readers, _ROWS_BELOW, shown)
    rows = [*reversed(above), [op], *below]
    places = {
        each: ((_WIDTH + (2 * column + 1 - len(row)) * (_BOX_WIDTH + _GAP)) / 2, _top(level))
        for level, row in enumerate(rows)
        for column, each in enumerate(row)
    }
    edges = [
        _edge(places[operand], places[reader])
        for reader in places
        for operand in wiring.operands.get(reader, ())
        if operand in places
    ]
    boxes = [
        _box(each, place, wiring.results.get(each, ""), box_of(each), is_subject=each == op)
        for each, place in places.items()
    ]
    direct = {*wiring.operands.get(op, ()), *wiring.readers.get(op, ())}
    left_out = len(direct - shown)
    drawing = tag("svg", *edges, *boxes, viewBox=f"0 0 {_WIDTH} {_top(len(rows)) - _GAP + 2}")
    remark = f"{left_out:,} more of its neighbours are not shown."
    return tag(
        "div", drawing, tag("p", remark, class_="faint") if left_out else None, class_="wide"
    )


def _rows(
    op: Origin, next_to: Mapping[Origin, Sequence[Origin]], depth: int, shown: set[Origin]
) -> list[list[Origin]]:
    """The ops that are one step away, then two, and so on. They are added to `shown`."""
    rows, row = [], [op]
    for _ in range(depth):
        reached = dict.fromkeys(x for each in row for x in next_to.get(each, ()) if x not in shown)
        if row := list(reached)[:_MOST_IN_A_ROW]:
            shown.update(row)
            rows.append(row)
    return rows


def _top(level: int) -> int:
    return 2 + level * (_BOX_HEIGHT + _GAP)


def _edge(start: tuple[float, int], end: tuple[float, int]) -> Markup:
    """Each place is the middle of a box's top. An edge that skips a row bends around it."""
    (x1, y1), (x2, y2) = start, end
    if y2 - y1 == _BOX_HEIGHT + _GAP:
        path = f"M{x1},{y1 + _BOX_HEIGHT} L{x2},{y2 - _ARROW} {_POINTING_DOWN}"
    elif y1 == y2:
        side = _BOX_WIDTH / 2 if x1 < x2 else -_BOX_WIDTH / 2
        arrow = _POINTING_RIGHT if x1 < x2 else _POINTING_LEFT
        path = f"M{x1 + side},{y1 + _BOX_HEIGHT / 2} H{x2 - side} {arrow}"
    else:
        x1, x2 = x1 + _BOX_WIDTH / 2, x2 + _BOX_WIDTH / 2
        y1, y2 = y1 + _BOX_HEIGHT // 2, y2 + _BOX_HEIGHT // 2
        bend = max(x1, x2) + 2 * _GAP
        path = f"M{x1},{y1} C{bend},{y1} {bend},{y2} {x2},{y2} {_POINTING_LEFT}"
    return tag("path", d=path, class_="edge")


def _box(op: Origin, place: tuple[float, int], result: str, box: Box, is_subject: bool) -> Markup:
    middle, top = place
    lines = f"{op.kind}  {result}", op.name, box.figures
    frame = tag(
        "rect",
        x=middle - _BOX_WIDTH / 2,
        y=top,
        width=_BOX_WIDTH,
        height=_BOX_HEIGHT,
        rx=5,
        class_=f"op {box.style}{' subject' if is_subject else ''}",
    )
    texts = [
        tag("text", _fitted(line), x=middle, y=top + 15 + 16 * index, class_=style)
        for index, (line, style) in enumerate(
            zip(lines, ("middle kind", "middle", "middle"), strict=True)
        )
    ]
    return tag("a", tag("title", f"{op} {result}"), frame, *texts, href=box.link)


def _fitted(text: str) -> str:
    half = _LONGEST_LINE // 2 - 1
    return text if len(text) <= _LONGEST_LINE else f"{text[:half]}..{text[-half:]}"
