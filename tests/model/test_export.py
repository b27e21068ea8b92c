import mil
import numpy as np
import onnx
import onnxruntime
import pytest

import offchip
from offchip.formats.onnx import write as export

WEIGHT = np.arange(512, dtype=np.float32).reshape(128, 4)


@pytest.fixture
def model():
    body = f"tensor<fp32, [?, 128]> y = linear(x = x, weight = {mil.literal(WEIGHT)});"
    return mil.load(mil.program("tensor<fp32, [?, 4]> x", body))


def assert_works(path):
    onnx.checker.check_model(path, full_check=True)
    for rows in (1, 3):
        x = np.ones((rows, 4), np.float32)
        (y,) = onnxruntime.InferenceSession(path).run(["y"], {"x": x})
        np.testing.assert_array_equal(y, x @ WEIGHT.T)


def test_flexible_axes_stay_flexible(model, tmp_path):
    model.export_onnx(tmp_path / "m.onnx")
    assert_works(tmp_path / "m.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_weights_past_the_limit_go_beside_the_file(model, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "INLINE_BYTES", 1000)
    model.export_onnx(tmp_path / "m.onnx")
    assert_works(tmp_path / "m.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]


def test_a_failed_export_leaves_the_old_file(model, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.onnx").write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(offchip.InputError, match="No space left"):
        model.export_onnx(tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_declared_precision_is_kept(tmp_path):
    text, _ = mil.one_op("square", "tensor<fp16, [1]>", x=np.float16([0]))
    mil.load(text).export_onnx(tmp_path / "m.onnx", precision="declared")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert session.run(None, {"x": np.float32([300])})[0] == np.inf
