"""A sample of Apple's op tests. docs/ops.md has the whole run, and the cause of each failure."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tools.apple_suite import results
from tools.apple_suite.results import Outcome, Result

# No right answer passes these.
IMPOSSIBLE = re.compile(
    # An fp16 op, held to float32's tolerance.
    r"precision='fp32'.*(float16|dtype=fp16)"
    # A legacy neuralnetwork model.
    r"|::test_(slice_by_index(_slice_squeeze_separate)?|type_inference_dynamic_x_with_groups)$"
    # Expected values that contradict the op's definition, or that hold only in fp16.
    r"|iOS15\S*TestCropResize::test_builder_to_backend_smoke"
    r"|(TestCropResize|iOS15\S*TestResample|LocalResponseNorm::\w*smoke).*precision='fp32'"
)


@pytest.mark.parametrize(("engine", "fewest"), [("onnxruntime", 100), ("fused", 80)])
def test_a_case_of_each_test_function(engine, fewest, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("coremltools.libmilstoragepython")
    listing = tmp_path / "results.tsv"
    options = "--per-function", "1", "--engine", engine, "--results", listing
    command = sys.executable, "-m", "tools.apple_suite", *options
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert re.search(r"fp32 \d+/\d+\n$", done.stdout), done.stdout + done.stderr

    found = results.read([listing])
    failed = [result for result in found if result.outcome == Outcome.FAILED]
    assert [result for result in failed if not IMPOSSIBLE.search(result.case)] == []
    counts = Counter((result.group, result.outcome) for result in found)
    assert min(counts["fp32", Outcome.PASSED], counts["fp16", Outcome.PASSED]) > fewest
    assert counts["fp16", Outcome.LOOSE] == 0


def test_the_figures_count_only_what_predicts():
    outcomes = "passed", "passed", "loose", "failed", "refused", "idle", "skipped"
    found = [Result("fp16", Outcome(each), f"test_add[{i}]") for i, each in enumerate(outcomes)]
    baseline = [result._replace(outcome=Outcome.PASSED) for result in found]
    *_, ran, loose, failed, worse, figures = results.summary(found, baseline).splitlines()
    assert ran == "the fused engine ran 4 of 5 cases, and passed 3 of those"
    assert (loose.strip(), failed.strip()) == ("loose: test_add[2]", "failed: test_add[3]")
    assert (worse[0], figures) == ("2", "fp16 3/4, fp16 tight 2/4")
