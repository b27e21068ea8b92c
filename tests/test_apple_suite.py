"""A sample of Apple's op tests. docs/ops.md has the whole run, and the cause of each failure."""

import re
import subprocess
import sys
from xml.etree import ElementTree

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


def test_a_case_of_each_test_function(shared, tmp_path):
    report = tmp_path / "report.xml"
    command = [shared / "tools/apple_suite.py", "--per-function", "1", "--junitxml", report]
    printed = subprocess.run([sys.executable, *command], capture_output=True, text=True).stdout
    failed = [
        f"{case.get('classname')}::{case.get('name')}"
        for case in ElementTree.parse(report).iter("testcase")
        if case.find("failure") is not None or case.find("error") is not None
    ]
    assert [name for name in failed if not IMPOSSIBLE.search(name)] == []
    fp32, _, fp16, _, tight, _ = map(int, re.findall(r"\b\d+\b", printed.splitlines()[-1]))
    assert min(fp32, fp16) > 100
    assert tight == fp16
