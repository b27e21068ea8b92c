"""An error's fields, and the message that is made of them."""

import pickle

import mil
import numpy as np
import pytest

import offchip

VECTOR = "tensor<fp32, [2]>"


def test_a_faulty_op_has_its_file_line_and_name():
    with pytest.raises(offchip.ModelError) as caught:
        mil.load(mil.program(f"{VECTOR} x", "tensor<fp32, [3]> y = relu(x = x);"))
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.file.endswith("model.mil")
    assert (error.place, error.op.kind, error.op.name) == (4, "relu", "y")
    assert error.cause == "it is declared [3], but gives [2]."
    assert str(error) == f"{error.file}:4: relu 'y': {error.cause}"


def test_a_remedy_is_apart_from_its_cause(tmp_path):
    (file := tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(offchip.ModelError) as caught:
        offchip.load(file)
    error = caught.value
    assert (error.file, error.remedy) == (str(file), "Run `git lfs pull`.")
    assert str(error) == error.args[0] == f"{error.cause} {error.remedy}"


def test_a_failed_run_names_its_op():
    body = f"{VECTOR} y = gather(x = x, indices = at, axis = int32(0));"
    model = mil.load(mil.program(f"{VECTOR} x, tensor<int32, [2]> at", body))
    with pytest.raises(offchip.InputError, match=r"^the model failed on these inputs") as caught:
        model.predict({"x": np.ones(2), "at": [0, 7]})
    assert (caught.value.op.kind, caught.value.op.name) == ("gather", "y")


def test_a_program_may_still_raise_one_with_a_plain_message():
    assert str(offchip.InputError("no good")) == "no good"
