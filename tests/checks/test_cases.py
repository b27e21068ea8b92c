"""The public bug reports give their findings, and sound models give no error."""

import shutil

import numpy as np
import pytest

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1000\n"
HTML = b"<!DOCTYPE html><html><body>404</body></html>"


@pytest.mark.parametrize(
    ("name", "with_inputs", "expected"),
    [
        ("mask-overflow", False, [("error", "infinite-constant", "var_7_cast_fp16")]),
        ("square-overflow", False, []),
        ("square-overflow", True, [("error", "overflow", "var_2_cast_fp16")]),
        ("inverse-epsilon", True, []),
        ("softplus-large", True, [("warning", "neural-engine-numerics", "var_4_cast_fp16")]),
        ("enumerated-pairs", False, []),
        ("empty-at-minimum", False, [("warning", "empty-tensor", "var_11")]),
        ("negative-division", True, []),
    ],
)
def test_case(faults, cases, name, with_inputs, expected):
    inputs = ["-i", cases / f"{name}.npz"] if with_inputs else []
    assert faults(cases / f"{name}.mlpackage", *inputs) == expected


def test_the_empty_tensor_is_at_length_four(ask, cases):
    assert "[1, 4]" in ask("check", cases / "empty-at-minimum.mlpackage")["findings"][0]["message"]


def test_shapes_that_do_not_go_together_are_refused(command, cases):
    np.savez("odd.npz", a=np.ones((1, 32)), b=np.ones((1, 256)))
    status, _, err = command("check", cases / "enumerated-pairs.mlpackage", "-i", "odd.npz")
    assert status == 2
    assert "[1, 16] with [1, 256]; [1, 32] with [1, 512]" in err


@pytest.fixture(params=["mlmodelc", "mlpackage"])
def copy(request, corpus, tmp_path):
    name = f"unified_int8.{request.param}"
    path = shutil.copytree(
        corpus / "silero-int8" / name, tmp_path / name, copy_function=shutil.copyfile
    )
    for folder in (path, *path.rglob("*/")):
        folder.chmod(0o755)
    return path


@pytest.mark.parametrize(("content", "cause"), [(LFS, "Git LFS pointer"), (HTML, "HTML page")])
def test_any_file_replaced(ask, copy, content, cause):
    files = [file for file in copy.rglob("*") if file.is_file()]
    assert len(files) >= 3
    for file in files:
        original = file.read_bytes()
        file.write_bytes(content)
        (error,) = [f for f in ask("check", copy)["findings"] if f["severity"] == "error"]
        assert error["code"] == "damaged-file"
        assert str(file) in error["message"]
        assert cause in error["message"]
        assert error["remedy"]
        file.write_bytes(original)


@pytest.mark.parametrize(
    ("pattern", "keep", "cause"),
    [("weight.bin", 5000, "truncated"), ("weight.bin", 0, "missing"), ("model.m*", 0, "missing")],
)
def test_file_cut_short_or_missing(ask, copy, pattern, keep, cause):
    (file,) = copy.rglob(pattern)
    file.write_bytes(file.read_bytes()[:keep]) if keep else file.unlink()
    first = ask("check", copy)["findings"][0]
    assert (first["severity"], first["code"]) == ("error", "damaged-file")
    assert file.name in first["message"]
    assert cause in first["message"]


def test_a_wrong_path_is_bad_usage(command):
    status, out, err = command("check", "absent.mlmodelc")
    assert (status, out) == (2, "")
    assert "does not exist" in err


def test_silero_is_sound_on_a_real_clip(faults, corpus):
    folder = corpus / "silero-recorded"
    clip = ["-i", folder / "02_pyannote_sample.wav", "--stream", "--overlap", 64]
    found = faults(folder / "silero-256ms-v6.2.1.mlmodelc", *clip)
    assert "error" not in [severity for severity, _, _ in found]


def test_basic_pitch_is_sound(faults, corpus):
    tone = np.sin(np.arange(43844) * 0.125).reshape(1, -1, 1) / 2
    np.save("tone.npy", tone + np.random.default_rng(0).normal(0, 0.01, tone.shape))
    assert faults(corpus / "basic-pitch" / "nmp.mlpackage", "-i", "tone.npy") == []


@pytest.mark.parametrize(
    "name", ["mimi", *(pytest.param(n, marks=pytest.mark.slow) for n in ("supertonic", "luxtts"))]
)
def test_reference_model_is_sound(faults, reference, reference_bundle, name):
    found = faults(reference_bundle(name), **reference.sample_inputs(name))
    assert "error" not in [severity for severity, _, _ in found]
