"""Nothing appears unless it loads and agrees with its source."""

import converted
import numpy as np
import onnxruntime
import pytest
from mil import program

import offchip
from offchip.editing import saving, verifying
from offchip.formats.coreml.containers.weights import BlobWriter
from offchip.formats.coreml.read import read

ROW = "tensor<fp32, [4]>"


@pytest.fixture
def linear(tmp_path):
    return converted.saved(converted.linear(), tmp_path)


@pytest.fixture
def write_instead(monkeypatch, tmp_path):
    """Makes the writer save another program than the one that it is given."""

    def swap(text):
        (path := tmp_path / "other.mil").write_text(text)
        write = saving.write_package
        monkeypatch.setattr(saving, "write_package", lambda _, draft: write(read(path), draft))

    return swap


def unary(call):
    return program(f"{ROW} x", f"{ROW} y = {call};")


def test_a_wrong_result_leaves_the_old_file_alone(convert, write_instead, tmp_path):
    path = convert(unary("abs(x = x)")).path
    before = {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}
    write_instead(unary("relu(x = x)"))  # which differs only for negative values
    with pytest.raises(offchip.VerificationError, match="was not written") as caught:
        offchip.convert(tmp_path / "converted0.mil", path)
    assert not caught.value.report.verified
    assert {file: file.read_bytes() for file in before} == before
    assert not list(tmp_path.glob(".*"))


def test_a_package_that_would_not_load_is_refused(convert, write_instead):
    write_instead(program(f"{ROW} x", f"{ROW} y = softmax(x = x, axis = fp32(0));"))
    with pytest.raises(offchip.VerificationError, match="Core ML would not load the package"):
        convert(unary("softmax(x = x)"))


def test_a_state_is_compared_too(convert, monkeypatch, tmp_path):
    ones, tens = (converted.saved(converted.accumulator(n), tmp_path, n) for n in (1, 10))
    write = saving.write_package
    monkeypatch.setattr(saving, "write_package", lambda _, draft: write(read(tens), draft))
    with pytest.raises(offchip.VerificationError, match="'total'"):
        convert(ones)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_damaged_weight_is_found(is_large, linear, convert, monkeypatch):
    monkeypatch.setattr(verifying, "LARGE_BYTES", 0 if is_large else 2**30)
    (function,) = convert(linear).verification.functions
    assert (function.identical, function.trials > 0) == (is_large, not is_large)

    write = BlobWriter.write_pieces

    def with_a_zero(self, pieces, *more):
        data = np.concatenate(list(pieces))
        data[:4] = 0
        return write(self, [data], *more)

    monkeypatch.setattr(BlobWriter, "write_pieces", with_a_zero)
    with pytest.raises(offchip.VerificationError):
        convert(linear)


def test_a_source_that_needs_real_inputs_is_written_unverified(convert):
    body = """
        tensor<int32, [1]> place = sub(x = year, y = int32(2000));
        tensor<fp32, [1]> y = gather(x = x, indices = place);
    """
    text = program(f"{ROW} x, tensor<int32, [1]> year", body)
    done = convert(text)
    assert done.path.is_dir()
    assert not done.verified
    assert "Made-up inputs cannot run the source" in done.verification.gaps[0]
    assert convert(text, samples={"x": np.arange(4.0), "year": [2003]}).verified


def test_a_probability_near_zero_on_made_up_inputs_is_no_judge_of_fp16(convert):
    body = f"""
        {ROW} high = add(x = x, y = fp32(9));
        {ROW} silence = sigmoid(x = high);
        {ROW} y = sub(x = fp32(1), y = silence);
    """
    done = convert(program(f"{ROW} x", body), precision="float16")
    assert (done.path.is_dir(), done.verified) == (True, False)
    assert "no steady value for 'y'" in done.verification.gaps[0]


def test_outputs_that_made_up_inputs_leave_empty_prove_nothing(convert):
    body = """
        tensor<bool, [4]> is_huge = greater(x = x, y = fp32(100));
        tensor<int32, [?, 1]> y = non_zero(x = is_huge);
    """
    assert not convert(program(f"{ROW} x", body)).verified
    assert convert(program(f"{ROW} x", body), samples={"x": [0, 0, 200, 0]}).verified


def test_samples_may_be_a_folder(convert, doubling, tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for size in (1, 2, 3):
        np.savez(folder / f"{size}.npz", x=np.ones((size, 2), np.float32))
    (function,) = convert(doubling, samples=folder).verification.functions
    assert (function.trials, function.made_up) == (3, False)


@pytest.mark.parametrize("samples", [{"z": [[1.0]]}, np.ones((2, 2)), [], {}])
def test_samples_that_do_not_fit_are_refused(samples, convert, doubling):
    with pytest.raises(offchip.InputError):
        convert(doubling, samples=samples)


def test_onnx_is_verified_and_runs_alone(linear, tmp_path):
    done = offchip.convert(linear, tmp_path / "model.onnx")
    assert (done.verified, done.target) == (True, None)
    x = np.ones((1, 16), np.float32)
    (y,) = onnxruntime.InferenceSession(done.path).run(None, {"x": x})
    np.testing.assert_allclose(y, x @ converted.WEIGHT.T, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("model.mlpackage", "is the model itself"),
        ("model.mlpackage/inner.mlpackage", "is inside the model"),
        ("photos.mlpackage", "exists, and is not a package"),
        ("model.txt", "must end in .mlpackage or .onnx"),
        ("nowhere/model.mlpackage", "cannot write"),
    ],
)
def test_nothing_of_the_users_is_replaced(name, cause, linear, tmp_path):
    (tmp_path / "photos.mlpackage").mkdir()
    (tmp_path / "photos.mlpackage" / "cat.png").touch()
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(offchip.InputError, match=cause):
        offchip.convert(linear, tmp_path / name)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_package_that_holds_other_files_is_not_replaced(linear, tmp_path):
    offchip.convert(linear, package := tmp_path / "out.mlpackage")
    (package / "samples").mkdir()
    with pytest.raises(offchip.InputError, match="holds 'samples'"):
        offchip.convert(linear, package)
    assert (package / "samples").is_dir()
