"""Judges each pair of answers, and writes the differences for a reader and as JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tools.against_coreml.cases import Array
from tools.against_coreml.runners import Answer

# The largest error that is put down to rounding, as a share of the output's peak. A GPU may work in
# less than the declared precision.
_ROUNDING = {"float32": 1e-3, "float16": 1e-2}
_HUGE = 6e4  # such a value is left out of the peak, so that it cannot excuse the others
_MOST_VALUES_SHOWN = 24


@dataclass(frozen=True)
class Trial:
    case: str
    precision: str
    units: str
    feed: dict[str, Array]
    ours: Answer
    theirs: Answer

    @property
    def difference(self) -> str | None:
        ours, theirs = self.ours, self.theirs
        if ours.error and theirs.error:
            return None
        if ours.error or theirs.error:
            return f"only {'offchip' if ours.error else 'Core ML'} fails"
        if ours.outputs.keys() != theirs.outputs.keys():
            return "the outputs have other names"
        for name, expected in theirs.outputs.items():
            if difference := _between(ours.outputs[name], expected, _ROUNDING[self.precision]):
                return f"{name}: {difference}"
        return None


def _between(ours: Array, theirs: Array, rounding: float) -> str | None:
    ours, theirs = np.atleast_1d(ours, theirs)  # Core ML gives a scalar the shape [1]
    if ours.shape != theirs.shape:
        return f"the shape is {list(ours.shape)}, and Core ML's is {list(theirs.shape)}"
    share = rounding if ours.dtype.kind == "f" else 0
    peak = np.abs(ours[np.abs(ours) < _HUGE]).max(initial=0)
    wrong = np.count_nonzero(~np.isclose(theirs, ours, share, share * peak, equal_nan=True))
    return f"{wrong} of {ours.size} values differ" if wrong else None


def write(trials: Sequence[Trial], setting: dict[str, Any], folder: Path) -> str:
    """Gives the line that sums them up."""
    different = [trial for trial in trials if trial.difference]
    both_fail = sum(bool(trial.ours.error and trial.theirs.error) for trial in trials)
    total = f"{len(different)} of {len(trials)} trials differ. In {both_fail}, both fail."
    lines = ["# offchip against Core ML", "", *(f"- {k}: {v}" for k, v in setting.items())]
    lines += ["", total]
    if different:
        lines += ["", "| Case | Precision | Units | Difference | offchip | Core ML |"]
        lines += ["|---" * 6 + "|", *map(_row, different)]
    (folder / "differences.md").write_text("\n".join(lines) + "\n", encoding="utf-8")

    document = {**setting, "trials": [_as_json(trial) for trial in trials]}
    (folder / "trials.json").write_text(json.dumps(document), encoding="utf-8")
    return total


def _row(trial: Trial) -> str:
    facts = trial.case, trial.precision, trial.units, trial.difference
    return "| " + " | ".join([*map(str, facts), _shown(trial.ours), _shown(trial.theirs)]) + " |"


def _shown(answer: Answer) -> str:
    if answer.error:
        return "`" + " ".join(answer.error.replace("|", "/").replace("`", "'").split())[-200:] + "`"
    shown = []
    for name, y in sorted(answer.outputs.items()):
        values = " ".join(f"{value:.5g}" for value in y.flat[:_MOST_VALUES_SHOWN])
        shown.append(f"{name} = {values}{' ...' if y.size > _MOST_VALUES_SHOWN else ''}")
    return "; ".join(shown)


def _as_json(trial: Trial) -> dict[str, Any]:
    def lists(arrays: dict[str, Array]) -> dict[str, Any]:
        """NaN and the infinities are spelled as Python's json module reads them."""
        return {name: array.tolist() for name, array in arrays.items()}

    return {
        "case": trial.case,
        "precision": trial.precision,
        "units": trial.units,
        "difference": trial.difference,
        "inputs": lists(trial.feed),
        "offchip": trial.ours.error or lists(trial.ours.outputs),
        "core_ml": trial.theirs.error or lists(trial.theirs.outputs),
    }
