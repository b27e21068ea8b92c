"""A model's outputs, summed up for a reader or for JSON."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offchip.cli import console
from offchip.jobs.results import Result
from offchip.spec import Array, show_shape

_TOP_LABELS = 5
_MOST_VALUES_SHOWN = 16
_MOST_VALUES_IN_JSON = 4096


def describe(result: Result) -> dict[str, Any]:
    array = result.array
    is_text = array.dtype.kind in "UO"
    facts: dict[str, Any] = {
        "dtype": "string" if is_text else array.dtype.name,
        "shape": array.shape,
    }
    if not is_text:
        finite = array[np.isfinite(array)]
        facts["non_finite"] = array.size - finite.size
        if finite.size:
            facts |= {"min": finite.min(), "max": finite.max(), "mean": finite.mean(dtype=float)}
    if result.spec.kind == "probabilities" and result.spec.labels:
        last = array.reshape(-1, len(result.spec.labels))[-1]
        facts["top"] = [
            {"label": result.spec.labels[index], "probability": last[index]}
            for index in np.argsort(-last, kind="stable")[:_TOP_LABELS]
        ]
    if array.size <= _MOST_VALUES_IN_JSON:
        facts["values"] = array
    return facts


def show_results(results: Mapping[str, Result]) -> None:
    for name, result in results.items():
        facts = describe(result)
        if result.spec.kind == "label" and not result.streamed:
            console.show(f"{name}: {result.array.item()}")
        elif "top" in facts:
            console.show(f"{name}{' at the last step' if result.streamed else ''}:")
            rows = [("", top["label"], f"{top['probability']:.4f}") for top in facts["top"]]
            console.show_table(rows, align="<<>")
        else:
            console.show(f"{name}: {facts['dtype']} {show_shape(facts['shape'])}{_spread(facts)}")
            if result.array.size:
                console.show(f"  {_first_and_last(result.array)}")


def warn_of_non_finite(results: Mapping[str, Result], about: str = "") -> None:
    for name, result in results.items():
        array = result.array
        if array.dtype.kind == "f" and (count := np.count_nonzero(~np.isfinite(array))):
            share = f"{count:,} of the {array.size:,} values"
            console.warn(f"{about}{share} of {name!r} are NaN or infinite.")


def _spread(facts: Mapping[str, Any]) -> str:
    if "min" not in facts or np.prod(facts["shape"]) <= _MOST_VALUES_SHOWN:
        return ""
    return "".join(f", {key} {_number(facts[key])}" for key in ("min", "mean", "max"))


def _first_and_last(array: Array) -> str:
    flat = array.reshape(-1)
    values = flat if flat.size <= _MOST_VALUES_SHOWN else [*flat[:4], "...", *flat[-4:]]
    return " ".join(map(_number, values))


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, np.floating) else str(value)
