"""The script that compares offchip with Core ML, tried with offchip in Core ML's place."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import converted
import numpy as np
import pytest

from tools.against_coreml.cases import CASES
from tools.against_coreml.report import Trial
from tools.against_coreml.runners import Answer, CoreML


def trials_of(folder, *options):
    pytest.importorskip("coremltools.libmilstoragepython")
    command = sys.executable, "-m", "tools.against_coreml", folder, *options
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "trials.json").read_text())["trials"]


def test_a_device_that_keeps_more_precision_is_told_apart(tmp_path):
    only = "--only", "mul-past-fp16", "mod-signs-of-integers", "floor_div-by-zero"
    trials = trials_of(tmp_path, "--stand-in", "float32", *only)
    assert len(trials) == 3 * 2 * 4  # cases, precisions and compute units
    different = [trial for trial in trials if trial["difference"]]
    assert [(t["case"], t["precision"]) for t in different] == [("mul-past-fp16", "float16")] * 4
    assert different[0]["offchip"] == {"y0": [np.inf, 65024]}
    assert different[0]["core_ml"] == {"y0": [90000, 65025]}
    page = (tmp_path / "differences.md").read_text()
    assert "4 of 24 trials differ. In 8, both fail." in page
    assert "| y0 = inf 65024 | y0 = 90000 65025 |" in page


@pytest.mark.slow
def test_every_case_converts_and_runs(tmp_path):
    trials = trials_of(tmp_path, "--stand-in", "declared", "--units", "CPU_ONLY")
    assert len(trials) == 2 * len(CASES)
    assert not any(trial["difference"] for trial in trials)
    failing = {trial["case"] for trial in trials if isinstance(trial["offchip"], str)}
    on_purpose = "too-large", "by-zero", "overhang"
    assert [name for name in failing if not any(words in name for words in on_purpose)] == []


class Fatal:
    """Ends the process that unpickles it, as a crash of Core ML would."""

    def __reduce__(self):
        return sys.exit, (9,)


@pytest.mark.slow
def test_a_crash_is_an_answer_and_the_next_model_runs(tmp_path):
    package, x = converted.saved(converted.doubler((1, 2)), tmp_path), np.float32([[1, 2]])
    with closing(CoreML("declared")) as core_ml:
        assert core_ml.ask(package, "ALL", Fatal()).error == "it crashed, with the status 9"
        assert core_ml.ask(package, "ALL", {"x": x}).outputs["y"].tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("ours", "theirs", "same"),
    [
        ([1.0, np.nan, np.inf], [1.004, np.nan, np.inf], True),
        ([1.0, 2.0], [1.1, 2.0], False),
        ([1.0, np.nan], [1.0, 0.0], False),
        ([1.0, -3e38], [2.0, -3e38], False),
        ([1000, 2], [1001, 2], False),
        ([1.0, 1.0], [1.0], False),
        (1.0, [1.0], True),
    ],
)
def test_only_rounding_is_no_difference(ours, theirs, same):
    answers = (Answer({"y": np.array(values)}) for values in (ours, theirs))
    assert (Trial("case", "float16", "ALL", {}, *answers).difference is None) == same
