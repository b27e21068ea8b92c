"""What `inspect` says of a model, and the parts of that which every format shares."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from offchip.base.wording import one_line
from offchip.spec import show_shape

_MOST_LABELS_SHOWN = 10


class Table(NamedTuple):
    rows: Sequence[Sequence[object]]
    title: str = ""
    align: str = ""  # a "<" or ">" for each leading column


class Description(NamedTuple):
    facts: dict[str, Any]  # for JSON
    tables: Iterable[Table]  # the same, for a reader


def overview_table(rows: Mapping[str, object]) -> Table:
    """A row that has nothing to say is left out."""
    return Table([row for row in rows.items() if row[1]])


def interface_tables(facts: Mapping[str, Any]) -> Iterator[Table]:
    """From what `Interface.to_json` gives."""
    for group in ("inputs", "outputs", "states"):
        rows = [
            (spec["name"], _type(spec), _shape(spec), "; ".join(_remarks(spec)))
            for spec in facts[group]
        ]
        yield Table(rows, group.capitalize())


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def show_shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{name} {show_shape(shape)}" for name, shape in shapes.items())


def _type(spec: Mapping[str, Any]) -> str:
    if spec["image"]:
        return {"L": "grey", "F": "float grey"}.get(spec["image"], str(spec["image"])) + " image"
    if spec["kind"] == "sequence":
        return f"sequence of {'string' if spec['dtype'] == 'object' else spec['dtype']}"
    return str(spec["dtype"] if spec["kind"] == "tensor" else spec["kind"])


def _shape(spec: Mapping[str, Any]) -> str:
    if not spec["ranges"]:
        return show_shape(spec["shape"])
    sizes = (
        str(low) if low == high else f"{low}..{'' if high is None else high}"
        for low, high in spec["ranges"]
    )
    return f"[{', '.join(sizes)}]"


def _remarks(spec: Mapping[str, Any]) -> list[str]:
    remarks = []
    if spec["enumerated"]:
        remarks.append("one of " + ", ".join(map(show_shape, spec["enumerated"])))
    if spec["default_shape"] not in (None, spec["shape"]):
        remarks.append(f"default {show_shape(spec['default_shape'])}")
    if spec["optional"] and spec["kind"] in ("string", "sequence"):
        remarks.append("optional, else empty")
    elif spec["optional"]:
        remarks.append(f"optional, else {spec['default']:g}")
    if (labels := spec["labels"]) and (lead := _lead_to_labels(spec)):
        unshown = len(labels) - _MOST_LABELS_SHOWN
        more = f" and {unshown:,} more" if unshown > 0 else ""
        remarks.append(f"{lead} {', '.join(map(str, labels[:_MOST_LABELS_SHOWN]))}{more}")
    if spec["description"]:
        remarks.append(one_line(spec["description"]))
    return remarks


def _lead_to_labels(spec: Mapping[str, Any]) -> str | None:
    if spec["kind"] == "dictionary":
        return "keys"
    if spec["kind"] == "label" or spec["closed"]:
        return "one of"
    return "knows" if spec["tabular"] and spec["kind"] != "probabilities" else None
