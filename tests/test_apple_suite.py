"""A sample of Apple's op tests. docs/ops.md has the whole run, and the cause of each failure."""

import importlib.util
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
    # Expected values that contradict the op's definition, or that hold only in fp16.
    r"|iOS15\S*TestCropResize::test_builder_to_backend_smoke"
    r"|(TestCropResize|iOS15\S*TestResample|LocalResponseNorm::\w*smoke).*precision='fp32'"
)
CLASSIC_SAMPLE = (
    "test_dict_vectorizer or test_standard_scalar or test_conversion_one_column"
    " or test_support_vector or test_simple_multiclass and DecisionTree"
    " or test_pipeline_regression_creation"
)


def run_suite(folder, *options):
    listing = folder / "results.tsv"
    command = sys.executable, "-m", "tools.apple_suite", *options, "--results", listing
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert re.search(r" \d+/\d+\n$", done.stdout), done.stdout + done.stderr
    return results.read([listing])


@pytest.mark.parametrize(("engine", "fewest"), [("onnxruntime", 100), ("fused", 80)])
def test_a_case_of_each_test_function(engine, fewest, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("coremltools.libmilstoragepython")
    found = run_suite(tmp_path, "--per-function", "1", "--engine", engine)
    failed = [result for result in found if result.outcome == Outcome.FAILED]
    assert [result for result in failed if not IMPOSSIBLE.search(result.case)] == []
    counts = Counter((result.group, result.outcome) for result in found)
    assert min(counts["fp32", Outcome.PASSED], counts["fp16", Outcome.PASSED]) > fewest
    assert counts["fp16", Outcome.LOOSE] == 0


@pytest.mark.parametrize(
    ("group", "options", "fewest"),
    [
        ("layers", ["-k", "SimpleTest and not NewLayers or recurrent"], 25),
        pytest.param("api", [], 180, marks=pytest.mark.slow),
        pytest.param("ops", ["--sample", "100"], 60, marks=pytest.mark.slow),
        pytest.param("torch", ["--sample", "50"], 30, marks=pytest.mark.slow),
    ],
)
def test_a_sample_with_legacy_networks(group, options, fewest, tmp_path):
    """docs/legacy.md has the whole runs."""
    pytest.importorskip("torch")
    found = run_suite(tmp_path, "--legacy", group, *options)
    assert [result for result in found if result.outcome == Outcome.FAILED] == []
    assert sum(result.outcome == Outcome.PASSED for result in found) > fewest


@pytest.mark.parametrize(
    ("options", "fewest"),
    [
        (["-k", CLASSIC_SAMPLE], 9),
        pytest.param([], 44, marks=pytest.mark.slow),  # three need a NumPy before 2.4
    ],
)
def test_a_sample_with_classic_models(options, fewest, tmp_path):
    """docs/classic.md has the whole run."""
    pytest.importorskip("torch")
    if not importlib.util.find_spec("sklearn"):
        pytest.skip("needs scikit-learn 1.5.1")
    found = run_suite(tmp_path, "--legacy", "classic", *options)
    assert [result for result in found if result.outcome == Outcome.FAILED] == []
    assert sum(result.outcome == Outcome.PASSED for result in found) > fewest


def test_the_figures_count_only_what_predicts():
    outcomes = "passed", "passed", "loose", "failed", "refused", "idle", "skipped"
    found = [Result("fp16", Outcome(each), f"test_add[{i}]") for i, each in enumerate(outcomes)]
    baseline = [result._replace(outcome=Outcome.PASSED) for result in found]
    *_, ran, loose, failed, worse, figures = results.summary(found, baseline).splitlines()
    assert ran == "the fused engine ran 4 of 5 cases, and passed 3 of those"
    assert (loose.strip(), failed.strip()) == ("loose: test_add[2]", "failed: test_add[3]")
    assert (worse[0], figures) == ("2", "fp16 3/4, fp16 tight 2/4")
