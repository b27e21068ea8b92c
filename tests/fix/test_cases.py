"""The cases that are modelled on public bug reports, and the command itself."""

import json
from pathlib import Path

import numpy as np
import pytest
from packages import predict, spec_of
from repairs import accuracy, codes

import offchip
from offchip.cli import main

X = np.array([[1, 2, 3, 4]], np.float32)
RIGHT = {
    "mask-overflow": lambda x, mask: np.exp(x) * mask / (np.exp(x) * mask).sum(),
    "square-overflow": lambda x: x / np.sqrt(np.mean(x * x)),
    "inverse-epsilon": lambda x: 1 / x,
    "softplus-large": lambda x: np.logaddexp(0, x),
    "empty-at-minimum": lambda x: x[:, 4:] * 2,
}


@pytest.fixture
def command(capsys):
    return lambda *arguments: (main([str(a) for a in arguments]), *capsys.readouterr())


@pytest.mark.parametrize("has_samples", [True, False], ids=["samples", "none"])
@pytest.mark.parametrize("name", RIGHT)
def test_each_faulty_case(fix, command, cases, name, has_samples):
    inputs = cases / f"{name}.npz"
    done = fix(cases / f"{name}.mlpackage", samples=inputs if has_samples else None)
    assert done.verified
    assert len(done.changes) == 1
    assert accuracy(done.path, RIGHT[name](**np.load(inputs)), **np.load(inputs)) > 60
    findings = json.loads(command("check", done.path, "-i", inputs, "--json")[1])["findings"]
    assert [f["code"] for f in findings if f["severity"] != "note"] == []
    assert fix(done.path, samples=inputs if has_samples else None).changes == []


def test_a_sound_model_is_unchanged(fix, cases, tmp_path):
    for source, samples in [
        (cases / "square-overflow.mlpackage", {"x": X}),
        (cases / "softplus-large.mlpackage", {"x": X[0]}),
        (cases / "inverse-epsilon.mlpackage", {"x": X[0, :2]}),
        (cases / "negative-division.mlpackage", None),
    ]:
        done = fix(source, samples=samples)
        assert done.changes == []
        assert spec_of(done.path) == spec_of(offchip.convert(source, tmp_path / "a.mlpackage").path)


def test_every_sample_counts(fix, cases, tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for name, scale in {"a": 1, "b": 1000, "c": 2}.items():
        np.savez(folder / name, x=X * scale)
    np.savez(folder / "d", x=np.zeros(3))
    done = fix(cases / "square-overflow.mlpackage", samples=folder)
    assert codes(done) == ["norm"]
    assert done.verification.functions[0].trials == 3
    assert any("left out" in note for note in done.notes)


def test_headroom_is_kept_for_larger_inputs(fix, cases):
    done = fix(cases / "square-overflow.mlpackage", x=X * 40)  # whose squares reach 25,600
    assert done.before.outputs[0].fault is None
    assert accuracy(done.path, X / np.sqrt(np.mean(X * X)), x=X * 160) > 60


def test_the_report(command, cases, tmp_path):
    source, out = cases / "mask-overflow.mlpackage", tmp_path / "out.mlpackage"
    status, text, _ = command("fix", source, "-o", out)
    assert status == 0
    assert "mask: A mask's huge constant became ±10,000. At var_7_cast_fp16." in text
    assert all(words in text for words in ("not finite", " dB", "size", "2 hand-overs"))
    assert "verified on 2 made-up inputs" in text

    document = json.loads(command("fix", source, "-o", out, "--json")[1])
    assert (document["written"], document["verified"]) == (True, True)
    assert document["changes"][0]["ops"] == ["var_7_cast_fp16"]
    assert document["before"]["outputs"][0]["non_finite"] > 0
    assert document["after"]["bytes"] == sum(
        f.stat().st_size for f in out.rglob("*.*") if f.is_file()
    )
    assert document["after"]["neural_engine"]["M4"]["hand_overs"] == 2


def test_a_model_that_is_still_wrong_is_not_written(command, text, tmp_path):
    source = text(
        "tensor<fp16, [64]> x",
        "tensor<fp16, [64]> large = mul(x = x, y = fp16(300))",
        "tensor<fp16, [64]> square = mul(x = large, y = large)",
        "tensor<fp16, [64]> y = sin(x = square)",
    )
    out = tmp_path / "out.mlpackage"
    status, _, error = command("fix", source, "-o", out)
    assert (status, out.exists()) == (1, False)
    assert "Give real inputs with -i" in error
    with pytest.raises(offchip.VerificationError) as caught:
        offchip.fix(source, out)
    assert not caught.value.report.verified

    x = np.linspace(0, 1, 64, dtype=np.float16)
    offchip.fix(source, out, samples={"x": x})
    expected = np.sin(np.square(x.astype(np.float32) * 300))
    np.testing.assert_allclose(predict(out, {"x": x})["y"], expected, atol=0.02)


def test_bad_arguments(command, cases, tmp_path):
    source, out = cases / "square-overflow.mlpackage", tmp_path / "out.mlpackage"
    offchip.convert(source, onnx := tmp_path / "model.onnx")
    for arguments, cause in [
        ((source, "-o", source), "is the model itself"),
        ((source, "-o", tmp_path / "out.onnx"), "must end in .mlpackage"),
        ((onnx, "-o", out), "is not a Core ML model"),
        ((source, "-o", out, "-i", "x=[1,2,3]"), "axis 1 must be 4"),
        ((source, "-o", out, "--shape", "z=1,4"), "has no input 'z'"),
    ]:
        status, _, error = command("fix", *arguments)
        assert (status, out.exists()) == (2, False)
        assert cause in error
    with pytest.raises(offchip.InputError, match="processor must be"):
        offchip.fix(source, out, processor="gpu")


def test_a_classifier_of_pictures(fix):
    examples = Path(__file__).parents[2] / "examples"
    done = fix(examples / "digits.mlpackage", samples=examples / "seven.png")
    assert (done.changes, done.verified) == ([], True)


def test_a_detector_of_speech_is_unchanged(fix, corpus):
    done = fix(corpus / "silero-recorded/silero-256ms-v6.2.1.mlmodelc")
    assert (done.changes, done.verified) == ([], True)


def test_made_up_inputs_that_suit_a_model_badly_leave_it_unverified(fix, text):
    source = text(
        "tensor<fp16, [64]> x",
        "tensor<fp16, [64]> raised = add(x = x, y = fp16(200))",
        "tensor<fp16, [64]> y = sub(x = raised, y = fp16(200))",
    )
    done = fix(source)
    assert (done.changes, done.verified, done.path.exists()) == ([], False, True)
    assert "Give samples" in done.verification.gaps[0]
    assert fix(source, x=np.linspace(50, 100, 64, dtype=np.float16)).verified
