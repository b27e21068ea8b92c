"""HTML and SVG in which text can only ever be text: all but `Markup` is escaped."""

import html
from collections.abc import Iterable, Sequence

from offchip.errors import printable

_LONGEST_TEXT = 2000


class Markup(str):
    """Finished HTML."""


def tag(name: str, *content: object, **attributes: object) -> Markup:
    """In an attribute's name, a trailing underscore is dropped and the others become hyphens."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{given}>{joined(content)}</{name}>")


def joined(content: Iterable[object]) -> Markup:
    return Markup(
        "".join(x if isinstance(x, Markup) else _escaped(x) for x in content if x is not None)
    )


def table(headings: Sequence[str], rows: Iterable[Markup], numbers: Sequence[int] = ()) -> Markup:
    """`numbers` are the columns to align on the right, counting from one."""
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    whole = tag("table", head, tag("tbody", *rows), class_=" ".join(f"n{i}" for i in numbers))
    return tag("div", whole, class_="wide")


def row(*cells: object, **attributes: object) -> Markup:
    return tag("tr", *(tag("td", cell) for cell in cells), **attributes)


def _escaped(value: object) -> str:
    text = f"{value:.1f}" if isinstance(value, float) else str(value)
    return html.escape(
        printable(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "...")
    )
