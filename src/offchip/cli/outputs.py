"""A model's outputs, summed up for a reader or for JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offchip.base.wording import counted, one_line
from offchip.cli import console
from offchip.jobs.writing.summary import KEPT_VALUES, Summary
from offchip.spec import show_shape

_TOP_LABELS = 5
_MOST_VALUES_SHOWN = 16


def describe(summary: Summary) -> dict[str, Any]:
    facts: dict[str, Any] = {"dtype": _type(summary), "shape": summary.shape}
    if not summary.is_text:
        facts["non_finite"] = summary.non_finite
    if summary.least is not None:
        facts |= {"min": summary.least, "max": summary.greatest, "mean": summary.mean}
    if top := summary.likeliest(_TOP_LABELS):
        facts["top"] = [{"label": label, "probability": chance} for label, chance in top]
    if summary.size <= KEPT_VALUES:
        facts["values"] = summary.head.reshape(summary.shape)
    return facts


def show_summaries(summaries: Mapping[str, Summary]) -> None:
    for name, summary in summaries.items():
        spec = summary.spec
        if (spec.kind == "label" or spec.tabular) and summary.shape == ():
            console.show(f"{name}: {summary.head.item()}")
        elif top := summary.likeliest(_TOP_LABELS):
            console.show(f"{name}{' at the last step' if summary.is_streamed else ''}:")
            console.show_table([("", label, f"{chance:.4f}") for label, chance in top], align="<<>")
        else:
            console.show(f"{name}: {_type(summary)} {show_shape(summary.shape)}{_spread(summary)}")
            if summary.size:
                console.show(f"  {_first_and_last(summary)}")


def show_preview(table: Sequence[Sequence[object]], rows: int) -> None:
    """`table` has a header, and the first of a data set's `rows` results."""
    header, *shown = table
    console.show_table(list(map(_cell, row[:_MOST_VALUES_SHOWN])) for row in table)
    if rows > len(shown) or len(header) > _MOST_VALUES_SHOWN:
        whole = f"{counted(rows, 'row')} and {counted(len(header), 'column')}"
        console.note(f"this is the start of {whole}. -o FILE.csv writes them all.")


def _type(summary: Summary) -> str:
    return "string" if summary.is_text else summary.dtype.name


def _spread(summary: Summary) -> str:
    if summary.least is None or summary.size <= _MOST_VALUES_SHOWN:
        return ""
    least, mean, greatest = map(_number, (summary.least, summary.mean, summary.greatest))
    return f", min {least}, mean {mean}, max {greatest}"


def _first_and_last(summary: Summary) -> str:
    if summary.size <= _MOST_VALUES_SHOWN:
        return " ".join(map(_number, summary.head))
    return " ".join(map(_number, [*summary.head[:4], "...", *summary.tail[-4:]]))


def _cell(value: object) -> str:
    return "" if value is None else one_line(_number(value), 40)


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
