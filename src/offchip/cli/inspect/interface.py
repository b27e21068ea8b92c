"""Inputs, outputs and states, as any kind of model shows them."""

from collections.abc import Mapping
from typing import Any

from offchip.cli import console
from offchip.spec import show_shape

_MOST_LABELS_SHOWN = 10


def show_interface(facts: Mapping[str, Any]) -> None:
    """Print what `Interface.to_json` gives."""
    for group in ("inputs", "outputs", "states"):
        rows = [
            (spec["name"], _type(spec), _shape(spec), "; ".join(_remarks(spec)))
            for spec in facts[group]
        ]
        console.show_table(rows, group.capitalize())


def _type(spec: Mapping[str, Any]) -> str:
    if spec["image"]:
        return {"L": "grey", "F": "float grey"}.get(spec["image"], str(spec["image"])) + " image"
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
    if spec["optional"]:
        remarks.append(f"optional, else {spec['default']:g}")
    if spec["kind"] == "label":
        labels = spec["labels"]
        more = f" and {len(labels) - _MOST_LABELS_SHOWN:,} more" * (
            len(labels) > _MOST_LABELS_SHOWN
        )
        remarks.append(f"one of {', '.join(map(str, labels[:_MOST_LABELS_SHOWN]))}{more}")
    if spec["description"]:
        remarks.append(console.brief(spec["description"]))
    return remarks
