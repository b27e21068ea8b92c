"""The fused engine as `offchip.load` offers it."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from mil import literal, program

import offchip
from offchip.cli.options import load_model
from offchip.engines.fused.llvm import jit
from offchip.engines.fused.targets.table import host
from offchip.errors import InputError, ModelError, UnsupportedError

pytestmark = pytest.mark.usefixtures("graphs")
SUM = program(
    "tensor<fp32, [2, ?]> a, tensor<fp32, [2, ?]> b", "tensor<fp32, [2, ?]> y = add(x = a, y = b);"
)
SQUARE = "tensor<fp32, [400, 400]>"
PRODUCT = f"{SQUARE} p = matmul(x = x, y = x);"
LARGE = program(f"{SQUARE} x", PRODUCT, "p")


@pytest.fixture
def bundle(tmp_path):
    def write(text):
        (path := tmp_path / "model.mlmodelc").mkdir(exist_ok=True)
        (path / "model.mil").write_text(text)
        return path

    return write


def test_auto_compiles_only_what_is_large(bundle, normal):
    small = offchip.load(bundle(SUM))
    assert small._loaded.engine.name == "onnxruntime" and "too small" in small._loaded.engine_reason
    large, x = offchip.load(bundle(LARGE)), normal(400, 400)
    assert large._loaded.engine.name == "fused"
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(large)).predict({"x": x})["p"], x @ x, atol=2e-4
    )


def test_a_terminal_is_shown_how_far_a_first_load_has_come(bundle, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    path = str(bundle(LARGE))
    load_model(path)
    assert "Preparing the model: compiling its kernels..." in capsys.readouterr().err
    load_model(path)
    assert not capsys.readouterr().err.strip()


def test_an_op_that_it_lacks(bundle):
    path = bundle(program(f"{SQUARE} x", f"{PRODUCT} tensor<int32, [?, 2]> y = non_zero(x = p);"))
    model = offchip.load(path)
    assert (
        "in parts" in model._loaded.engine_reason and "non_zero 'y'" in model._loaded.engine_reason
    )
    with pytest.raises(UnsupportedError, match=r"fused engine cannot run NonZero .*non_zero 'y'"):
        offchip.load(path, engine="fused")


def test_a_host_that_cannot_run_generated_code(bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    for name in ("_llvm", "host_machine"):
        monkeypatch.setattr(jit, name, getattr(jit, name).__wrapped__)
    model = offchip.load(bundle(LARGE))
    assert model._loaded.engine.name == "onnxruntime" and "llvmlite" in model._loaded.engine_reason
    with pytest.raises(UnsupportedError, match="llvmlite"):
        offchip.load(bundle(LARGE), engine="fused")


@pytest.mark.parametrize("engine", ["auto", "fused"])
def test_sizes_that_the_code_assumed_away_still_work(bundle, normal, monkeypatch, engine):
    monkeypatch.setattr("offchip.loading.choice._LEAST_WEIGHTS", 0)
    model = offchip.load(bundle(SUM), engine=engine)
    assert model._loaded.engine.name == "fused"
    for m, n in [(5, 5), (5, 1), (1, 3), (1, 1)]:
        a, b = normal(2, m), normal(2, n)
        np.testing.assert_array_equal(model.predict({"a": a, "b": b})["y"], a + b)
    with pytest.raises(InputError, match=r"add 'y'.*sizes 2 and 3 do not match"):
        model.predict({"a": normal(2, 2), "b": normal(2, 3)})


def test_a_model_that_was_replaced_is_not_taken_for_the_loaded_one(bundle, normal):
    model = offchip.load(bundle(SUM), engine="fused")
    bundle(SUM.replace("add(", "sub("))
    a = normal(2, 5)
    np.testing.assert_array_equal(model.predict({"a": a, "b": a})["y"], a + a)
    with pytest.raises(ModelError, match="has changed or gone since it was loaded"):
        model.predict({"a": a, "b": normal(2, 1)})


def test_a_cached_start_imports_no_compiler(bundle):
    script = (
        "import sys, numpy, offchip\n"
        "model = offchip.load(sys.argv[1])\n"
        "assert model.predict({'x': numpy.ones((400, 400))})['p'].min() == 400\n"
        "assert model._loaded.from_cache and model._loaded.engine.name == 'fused'\n"
        "assert not {'onnx', 'onnx_ir', 'ml_dtypes', 'coremltools'} & set(sys.modules)"
    )
    offchip.load(path := bundle(LARGE))
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_code_is_cached_for_each_processor(bundle, monkeypatch):
    if host().name == "NEON":
        pytest.skip("needs a second target that can run here")
    offchip.load(path := bundle(LARGE))
    monkeypatch.setenv("_OFFCHIP_AVX2", "1")
    assert [offchip.load(path)._loaded.from_cache for _ in range(2)] == [False, True]


def test_a_stream_overwrites_only_its_own_arrays(bundle):
    body = (
        "tensor<fp32, [4]> total_out = scatter_along_axis("
        f"data = total, indices = at, updates = {literal([1.0])}, axis = int32(0),"
        ' mode = string("add"), validate_indices = bool(true));\n'
        "tensor<fp32, [4]> y = mul(x = total_out, y = fp32(2));"
    )
    text = program("tensor<int32, [1]> at, tensor<fp32, [4]> total", body, "y, total_out")
    stream = offchip.load(bundle(text), engine="fused").stream({"total_out": "total"})
    start = np.float32([5, 0, 0, 0])
    first = stream.step({"at": [1], "total": start})["y"]
    carried = stream._stepper.carried["total"]
    with pytest.raises(InputError):
        stream.step({"at": [4]})
    assert stream.step({"at": [1]})["y"].tolist() == [10, 4, 0, 0]
    assert np.shares_memory(stream._stepper.carried["total"], carried)
    assert (start.tolist(), first.tolist()) == ([5, 0, 0, 0], [10, 2, 0, 0])


def test_the_profile_names_source_ops(bundle, normal):
    (cost,) = offchip.load(bundle(LARGE))._loaded.profile({"x": normal(400, 400)}, 2)
    assert cost.origin[:2] == ("matmul", "p") and cost.seconds > 0


def test_a_mismatch_that_follows_from_a_broken_assumption_is_no_error(bundle, normal):
    body = (
        "tensor<fp32, [?]> twice = concat("
        "values = (a, a), axis = int32(0), interleave = bool(false));\n"
        "tensor<fp32, [?]> total = add(x = twice, y = b);\n"
        f"tensor<fp32, []> z = matmul(x = total, y = {literal([1.0] * 4)});"
    )
    text = program("tensor<fp32, [?]> a, tensor<fp32, [?]> b", body, "z")
    model = offchip.load(bundle(text), engine="fused")
    assert model.predict({"a": [1, 2], "b": [10]})["z"] == 46


def test_values_that_the_code_assumed_away_are_not_called_wrong(bundle, normal, monkeypatch):
    """The code assumes that a shape which comes as an input has no -1."""
    monkeypatch.setattr("offchip.loading.choice._LEAST_WEIGHTS", 0)
    inputs = "tensor<fp32, [2, 3, 4]> x, tensor<int32, [2]> shape"
    path = bundle(program(inputs, "tensor<fp32, [?, ?]> y = reshape(x = x, shape = shape);"))
    feed = {"x": normal(2, 3, 4), "shape": [-1, 4]}
    np.testing.assert_array_equal(offchip.load(path).predict(feed)["y"], feed["x"].reshape(6, 4))
    with pytest.raises(UnsupportedError, match="Use the engine 'auto'"):
        offchip.load(path, engine="fused").predict(feed)
