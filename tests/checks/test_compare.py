import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from mil import literal

import offchip
from offchip.testing import assert_close

H, F = "tensor<fp16, [4]>", "tensor<fp32, [4]>"
X = np.array([0.1, 0.7, 1.3, 2.9], np.float32)


@pytest.fixture
def tanh(bundle):
    return bundle(f"{H} x", f"{H} y = tanh(x = x)")


def test_figures(ask):
    np.save("a.npy", [1.0, 2.0, 3.5, 4.0])
    np.save("b.npy", [1.0, 2.0, 3.0, 4.0])
    document = ask("compare", "a.npy", "b.npy")
    (output,) = document["outputs"]
    assert not document["passed"]
    assert (output["max_error"], output["mean_error"]) == (0.5, 0.125)
    assert output["snr_db"] == pytest.approx(10 * np.log10(30 / 0.25))
    for limit, passes in [
        ("--snr=20", True),
        ("--snr=21", False),
        ("--atol=0.5", True),
        ("--rtol=0.16", False),
    ]:
        assert ask("compare", "a.npy", "b.npy", limit)["passed"] == passes


@pytest.mark.parametrize(
    ("actual", "expected", "cause"),
    [
        ([np.nan, 1], [np.nan, 1], "NaN"),
        ([np.inf, 1], [-np.inf, 1], "infinite"),
        ([1e-9, 0], [1e-9, 1e-9], "dB is under"),
        (np.ones((2, 3)), np.ones((3, 2)), "shape"),
        ([10**9, 1], [10**9 + 1, 1], "1 of 2 values differ"),
        ({"label": "cat"}, {"label": "dog"}, "'cat', not 'dog'"),
        (np.arange(10**6) != 5, np.ones(10**6), "of the peak"),
    ],
)
def test_values_that_are_not_close(actual, expected, cause):
    with pytest.raises(AssertionError, match=cause):
        assert_close(actual, expected, tolerance="float16")


def test_values_that_are_close():
    assert_close([-np.inf, 1], [-np.inf, 1])
    assert_close(np.zeros((0, 3)), np.zeros((0, 3)))
    assert_close(X.astype(np.float16), X)
    assert_close(torch.from_numpy(X).bfloat16(), X[None])
    with pytest.raises(AssertionError):
        assert_close(X.astype(np.float16).astype(np.float32), X)


def test_the_tolerance_suits_the_model(bundle, tanh):
    assert_close(tanh, np.tanh(X) * 1.001, {"x": X})
    wide = bundle(f"{F} x", f"{F} y = tanh(x = x)", name="wide")
    assert_close(wide, torch.nn.Tanh(), {"x": X})
    with pytest.raises(AssertionError):
        assert_close(wide, np.tanh(X) * 1.001, {"x": X})


def test_inverse_epsilon_fails_against_pytorch(ask, cases, tmp_path):
    (tmp_path / "source.py").write_text("def model():\n    return lambda x: 1 / x\n")
    given = "-i", cases / "inverse-epsilon.npz"
    document = ask("compare", cases / "inverse-epsilon.mlpackage", "source.py:model", *given)
    assert not document["passed"]
    assert document["outputs"][0]["max_error"] == pytest.approx(5000, rel=1e-4)


def test_exported_program(command, tanh):
    program = torch.export.export(torch.nn.Tanh(), (torch.from_numpy(X),))
    assert_close(offchip.load(tanh), program, {"x": X})
    torch.export.save(program, "tanh.pt2")
    status, _, err = command("compare", tanh, "tanh.pt2")
    assert status == 2
    assert "--trust" in err
    assert command("compare", tanh, "tanh.pt2", "--trust")[0] == 0


def test_a_module_is_evaluated_and_left_as_it_was(tanh):
    module = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Dropout(0.9))
    assert_close(tanh, module, {"x": X})
    assert module[1].training


def test_first_op_between_precisions(ask, command, cases):
    arguments = "compare", cases / "square-overflow.mlpackage", "-i", cases / "square-overflow.npz"
    assert ask(*arguments)["first_divergence"]["op"]["name"] == "var_2_cast_fp16"
    assert "The first op that diverges is mul 'var_2_cast_fp16'" in command(*arguments)[1]
    assert ask(*arguments, "--precision", "fast")["passed"]


def test_first_op_between_two_files(bundle):
    """The results that differ before it do not reach the output."""

    def model(name, mask, scale):
        return bundle(
            f"{F} x",
            f"{F} a = minimum(x = x, y = {literal(mask)})",
            f"{F} zeros = relu(x = a)",
            f"{F} b = add(x = x, y = zeros)",
            f"{F} c = mul(x = b, y = {literal(scale)})",
            f"{F} y = sin(x = c)",
            name=name,
        )

    with pytest.raises(AssertionError, match=r"diverges is mul 'c' \(line 7\)"):
        assert_close(model("one", -1.0, 2.0), model("two", -9.0, 2.01), {"x": X})


def test_first_op_between_two_conversions(tmp_path):
    import converted
    from coremltools.converters.mil import Builder as mb

    def program(x):
        return mb.sqrt(x=mb.exp(x=mb.relu(x=x, name="first"), name="second"), name="y")

    paths = [converted.saved(converted.convert(program, (4,), fp16=f), tmp_path, f) for f in (1, 0)]
    with pytest.raises(AssertionError, match="diverges is exp 'second_cast_fp16'"):
        assert_close(*paths, {"x": X * 5})


def test_first_op_before_a_mask(bundle):
    def attention(scale):
        return bundle(
            f"{F} x",
            f"{F} scores = mul(x = x, y = {literal(scale)})",
            f"{F} masked = add(x = scores, y = {literal([0.0, 0.0, 0.0, -3e4])})",
            f"{F} y = softmax(x = masked)",
            name=f"times{scale}",
        )

    with pytest.raises(AssertionError, match="diverges is mul 'scores'"):
        assert_close(attention(1.0), attention(2.0), {"x": X})


def test_transposes_that_the_converter_numbered_anew(bundle):
    square, perm = "tensor<fp32, [2, 2]>", literal([1, 0])

    def model(first, second, scale):
        return bundle(
            f"{square} x",
            f"{square} e = exp(x = x)",
            f"{square} {first} = transpose(x = x, perm = {perm})",
            f"{square} {second} = transpose(x = e, perm = {perm})",
            f"{square} s = mul(x = {first}, y = {literal(scale)})",
            f"{square} y = add(x = s, y = {second})",
            name=first,
        )

    sides = model("transpose_0", "transpose_1", 1.0), model("transpose_1", "transpose_0", 2.0)
    with pytest.raises(AssertionError, match="diverges is mul 's'"):
        assert_close(*sides, {"x": X.reshape(2, 2)})


def test_onnx_on_either_side(ask, tanh):
    offchip.load(tanh).export_onnx("tanh.onnx")
    assert ask("compare", tanh, "tanh.onnx", x=X)["passed"]
    document = ask("compare", "tanh.onnx", tanh, "--snr", 100, x=X)
    assert (document["passed"], document["first_divergence"]) == (False, None)


def test_other_names_need_pairs(ask, command, corpus):
    sides = corpus / "basic-pitch" / "nmp.mlpackage", corpus / "basic-pitch" / "nmp.onnx"
    status, _, err = command("compare", *sides)
    assert status == 2
    assert "--pair" in err
    document = ask("compare", *sides, "--pair", "Identity_1=StatefulPartitionedCall:1", "--snr", 60)
    assert document["passed"]
    assert len(document["outputs"]) == 3


def test_a_recorded_output_is_never_passed_over(tanh):
    with pytest.raises(offchip.InputError, match="'z'"):
        assert_close(tanh, {"y": np.tanh(X), "z": X}, {"x": X})


def test_nested_outputs_of_a_program(tanh):
    def named(x):
        return {"logits": x.tanh(), "past": ((x, x[:2]), {"key": x})}

    assert_close(tanh, named, {"x": X}, names={"y": "logits"})
    assert_close(tanh, lambda x: (x, [{"a": x[:1], "b": x.tanh()}]), {"x": X}, names={"y": "2"})
    with pytest.raises(AssertionError):
        assert_close(tanh, named, {"x": X}, names={"y": "past.1.key"})
    with pytest.raises(offchip.InputError, match="no output 'logit'"):
        assert_close(tanh, named, {"x": X}, names={"y": "logit"})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_module_gets_the_type_of_its_weights(dtype):
    module = torch.nn.Linear(4, 1, bias=False, dtype=dtype)
    torch.nn.init.ones_(module.weight)
    assert_close(module, [X.sum()], {"x": X})


def test_a_script_may_print_and_parse_arguments(ask, tanh, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["offchip", "compare"])
    script = "import argparse\nprint(argparse.ArgumentParser().parse_args())\n"
    (tmp_path / "source.py").write_text(script + "def f(x):\n    print(x)\n    return x.tanh()\n")
    assert ask("compare", tanh, "source.py:f", x=X)["passed"]


@pytest.mark.parametrize("layout", ["RGB", "BGR", "GRAYSCALE"])
def test_an_image_output_against_a_tensor(tmp_path, layout):
    import converted
    import coremltools as ct

    model = offchip.load(converted.saved(converted.negative(ct.colorlayout[layout]), tmp_path))
    shape = model.inputs["image"].shape
    inputs = {"image": np.arange(np.prod(shape), dtype=np.float32).reshape(shape) * 10 + 0.25}
    assert_close(model, lambda x: 255 - x, inputs)
    with pytest.raises(AssertionError, match="dB"):
        assert_close(model, lambda x: 255 - x.flip(1, 2), inputs)


def test_a_function_against_the_model_that_it_came_from(ask, tmp_path):
    import converted

    both = converted.two_functions(tmp_path)
    assert ask("compare", both, "ones.mlpackage", "--function", "ones")["passed"]
    assert not ask("compare", "tens.mlpackage", both, "--function", "ones")["passed"]


def test_a_stream_against_the_recording_from_a_mac(ask, corpus):
    folder = corpus / "silero-recorded"
    recorded = json.loads((folder / "02_pyannote_sample.json").read_text())
    np.save("mac.npy", [chunk["probability"] for chunk in recorded["chunks"]])
    model, clip = folder / "silero-256ms-v6.2.1.mlmodelc", folder / "02_pyannote_sample.wav"
    document = ask("compare", model, "mac.npy", "-i", clip, "--stream", "--overlap", 64)
    assert document["passed"]
    assert document["outputs"][0]["mean_error"] < 0.002


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.npz", "-i", "1"], "there is no file"),
        (["source.py:absent"], "defines no 'absent'"),
        (["source.py:broken"], "ZeroDivisionError"),
        (["source.py:leaves"], "SystemExit"),
        (["source.py:absent", "-i", "."], "defines no 'absent'"),
        (["--pair", "y=nothing"], "no output 'nothing'"),
        (["--function", "nothing"], "no function 'nothing'"),
        (["weights.pt"], "FILE.py:NAME"),
        (["--atol", "-1"], "zero or more"),
        (["--pair", "nothing=y"], "no input or output 'nothing'"),
        (["--ray", "auto"], "needs a folder"),
    ],
)
def test_bad_usage(command, tanh, tmp_path, arguments, cause):
    (tmp_path / "source.py").write_text(
        "def broken(x):\n    return 1 // 0\ndef leaves(x):\n    raise SystemExit(0)\n"
    )
    status, out, err = command("compare", tanh, *arguments)
    assert (status, out) == (2, "")
    assert cause in err


def test_onnx_runtime_reports_no_usage(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = "import os, offchip; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_stays_light():
    code = "import sys, offchip; offchip.testing.assert_close([1.0], [1.0]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"onnx", "onnx_ir", "coremltools", "torch"} & set(loaded.stdout.split())


@pytest.mark.parametrize(
    ("scores", "choice", "options", "passes"),
    [
        ([1, 1.00001, 0], 1, (), True),
        ([1, 1.00001, 0], 2, (), False),  # which is not the argmax
        ([1, 2, 0], 1, (), False),
        ([1, 2, 0], 1, ("--snr", 0), False),
    ],
)
def test_an_argmax_may_flip_only_at_a_near_tie(ask, scores, choice, options, passes):
    np.savez("a.npz", scores=np.float32([scores]), best=np.int32([choice]))
    np.savez("b.npz", scores=np.float32([[1.00001, 1, 0]]), best=np.int32([0]))
    outputs = ask("compare", "a.npz", "b.npz", *options)["outputs"]
    assert [y["fault"] is None for y in outputs if y["name"] == "best"] == [passes]
