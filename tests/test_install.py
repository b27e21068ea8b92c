"""offchip installs wherever ONNX Runtime does, and works there with what it gets."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import onnxruntime
import pytest
from mil import program
from packaging.requirements import Requirement

import offchip
from offchip.errors import EngineWarning

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
WITHOUT_LLVMLITE = """
import sys
sys.modules["llvmlite"] = None
from offchip.cli import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("system", "machine", "python", "has_llvmlite", "newest_onnxruntime"),
    [
        ("linux", "x86_64", "3.11", True, "1.32.0"),
        ("linux", "aarch64", "3.11", True, "1.32.0"),
        ("darwin", "arm64", "3.11", True, "1.32.0"),
        ("darwin", "x86_64", "3.13", False, "1.23.2"),
        ("win32", "AMD64", "3.11", True, "1.32.0"),
        ("win32", "ARM64", "3.11", False, "1.32.0"),
        ("win32", "ARM64", "3.12", True, "1.32.0"),
    ],
)
def test_only_what_has_a_wheel_is_asked_for(
    system, machine, python, has_llvmlite, newest_onnxruntime
):
    platform = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    listed = map(Requirement, tomllib.loads(PYPROJECT.read_text())["project"]["dependencies"])
    needed = [each for each in listed if not each.marker or each.marker.evaluate(platform)]
    assert any(each.name == "llvmlite" for each in needed) == has_llvmlite
    bounds = [each.specifier for each in needed if each.name == "onnxruntime"]
    assert bounds and all(newest_onnxruntime in bound for bound in bounds)


def test_an_old_onnx_runtime_gets_a_warning(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.23.2")
    with pytest.warns(EngineWarning, match="ONNX Runtime 1.23.2 is older"):
        offchip.load(PYPROJECT.parent / "examples" / "digits.mlpackage")


def test_without_llvmlite_a_large_model_runs_on_onnx_runtime_and_says_why(tmp_path):
    square, path = "tensor<fp32, [400, 400]>", tmp_path / "model.mil"
    path.write_text(program(f"{square} x", f"{square} y = matmul(x = x, y = x);"))

    def bench(*options):
        arguments = "bench", path, "--runs", "1", "--top", "0", "--json", *options
        command = sys.executable, "-c", WITHOUT_LLVMLITE, *arguments
        return subprocess.run(command, capture_output=True, text=True)

    for from_cache in (False, True):
        facts = json.loads(bench().stdout)
        assert (facts["engine"], facts["from_cache"]) == ("onnxruntime", from_cache)
        assert "llvmlite" in facts["engine_reason"]
    asked = bench("--engine", "fused")
    assert (asked.returncode, "llvmlite" in asked.stderr) == (2, True)
