from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest


@pytest.mark.parametrize(("precision", "square"), [("float32", 90000), ("declared", np.inf)])
def test_export_runs_in_plain_onnxruntime(cli, program, precision, square):
    model = program("tensor<fp16, [1]> x", "tensor<fp16, [1]> y = mul(x = x, y = x);")
    facts = cli.json("export", model, "out.onnx", "--precision", precision)
    assert facts["bytes"] == Path("out.onnx").stat().st_size
    onnx.checker.check_model("out.onnx", full_check=True)
    session = onnxruntime.InferenceSession("out.onnx")
    assert session.run(["y"], {"x": np.float32([300])})[0].tolist() == [square]


def test_a_failed_export_leaves_no_file(cli, corpus):
    model = corpus / "syn-blockwise-blob"
    assert "is missing" in cli.error("export", model, "out.onnx")
    assert list(Path().iterdir()) == []
    assert "random" in cli("export", model, "out.onnx", "--random-weights").err


def test_export_does_not_overwrite_a_model(cli, scale):
    assert "must end in .onnx" in cli.error("export", scale, scale)


def test_export_does_not_overwrite_its_own_source(cli, scale):
    cli("export", scale, "out.onnx")
    assert "it is the model itself" in cli.error("export", "out.onnx", "./out.onnx")


def test_a_file_of_weights_is_announced(cli, scale, monkeypatch):
    monkeypatch.setattr("offchip.formats.onnx.write.INLINE_BYTES", -1)
    assert "wrote out.onnx.data" in cli("export", scale, "out.onnx").out
    assert cli.json("export", scale, "out.onnx")["files"] == ["out.onnx", "out.onnx.data"]
