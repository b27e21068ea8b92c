"""ONNX's own cases. docs/onnx-to-coreml.md has the whole run, and the cause of each failure."""

import pytest

from tools import onnx_suite


@pytest.mark.slow
def test_nine_in_ten_of_a_sample_pass_and_no_wrong_package_is_written():
    outcomes = {case.name: onnx_suite.outcome(case) for case in onnx_suite.cases(sample=250)}
    faults = [each.fault for each in outcomes.values() if each.runs_as_onnx]
    assert faults.count(None) >= 0.9 * len(faults) > 180
    assert [fault for fault in faults if fault and not fault.startswith("convert: ")] == []
