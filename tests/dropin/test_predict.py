import copy
import gc
import multiprocessing
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import converted
import coremltools as ct
import numpy as np
import pytest
from converted import WEIGHT, convert, mb, types
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import offchip
from offchip.dropin import proxy

X = np.linspace(-1, 1, 16, dtype=np.float32)[None]
Y = X @ WEIGHT.T


def check(model):
    assert_allclose(model.predict({"x": X})["y"], Y, atol=1e-5)


def test_single_and_batch():
    model = converted.linear()
    assert model.last_predict_duration_in_nano_seconds is None
    check(model)
    results = model.predict([{"x": X}, {"x": np.float64(2 * X)}])
    assert_allclose([result["y"] for result in results], [Y, 2 * Y], atol=1e-5)
    assert min(model.load_duration_in_nano_seconds, model.last_predict_duration_in_nano_seconds) > 0


def test_conversion_loads_nothing_and_threads_load_once(monkeypatch):
    loads = []
    monkeypatch.setattr(proxy, "load", lambda *a, **k: loads.append(a) or offchip.load(*a, **k))
    model = converted.linear()
    assert not loads
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [model, copy.deepcopy(model)] * 4))
    assert len(loads) == 1


def test_precision_is_declared_until_another_is_chosen():
    def square():
        model = convert(lambda x: mb.mul(x=x, y=x, name="y"), (1,), fp16=True)
        return model.predict({"x": np.float32([300])})["y"]

    assert_array_equal(square(), np.float32([np.inf]), strict=True)
    offchip.patch_coremltools(precision="float32")
    assert square() == 90_000


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X.astype(np.int64)}, "not convertible: input 'x' is int64"),
        ({"x": [[1] * 16]}, "is int64"),
        ({"x": X > 0}, "is bool"),
        ({"x": np.ones((1, 16), np.uint8)}, "is uint8"),
        ({"x": X[:, :4]}, "axis 1 must be 16"),
        ({}, "missing input: 'x'"),
    ],
)
def test_what_a_mac_refuses(inputs, message):
    with pytest.raises(RuntimeError, match=message):
        converted.linear().predict(inputs)


def test_integers_and_scalars():
    model = convert(lambda x: mb.reduce_sum(x=x, name="y"), mb.TensorSpec((2,), types.int32))
    assert_array_equal(
        model.predict({"x": np.float32([1.9, 2.9])})["y"], np.int32([3]), strict=True
    )


@pytest.mark.parametrize(
    ("layout", "given", "mode"),
    [("BGR", "RGB", "RGBA"), ("GRAYSCALE", "L", "L"), ("GRAYSCALE_FLOAT16", "F", "F")],
)
def test_images(layout, given, mode):
    model = converted.negative(ct.colorlayout[layout])
    result = model.predict({"image": Image.new(given, (4, 2), 5)})["y"]
    assert result.mode == mode
    assert result.getpixel((0, 0)) == ((250, 255, 255, 255) if mode == "RGBA" else 250)
    with pytest.raises(RuntimeError, match="must be"):  # nothing is resized
        model.predict({"image": Image.new(given, (2, 4))})
    compiled = ct.models.CompiledMLModel(model.get_compiled_model_path())
    with pytest.raises(RuntimeError, match="must be a PIL image"):
        compiled.predict({"image": np.zeros((1, 3, 2, 4), np.float32)})


def test_a_classifier_and_a_detector():
    result = converted.colour_classifier().predict({"image": Image.new("RGB", (4, 2), "red")})
    assert result["colour"] == "red"
    assert type(result["colour_probs"]["red"]) is float
    detector, table = converted.detector(2, 1), np.float32([[1, 1, 1, 1, 1], [1.5, 9, 9, 1, 1]])
    assert detector.predict({"table": table})["confidence"].tolist() == [[0.75], [0.5]]
    assert detector.predict({"table": table, "confidenceThreshold": 0.6})["confidence"] == [[0.75]]


def test_states_and_functions(tmp_path):
    path, x = str(converted.two_functions(tmp_path)), {"x": np.float16([1, 2])}
    tens, ones = ct.models.MLModel(path), ct.models.MLModel(path, function_name="ones")
    state = tens.make_state()
    state.write_state("total", np.float32([100, 200]))
    assert tens.predict(x, state)["y"].tolist() == [110, 220]
    assert ones.predict(x, state)["y"].tolist() == [111, 222]
    assert_array_equal(state.read_state("total"), np.float32([111, 222]), strict=True)
    for misuse in (
        lambda: tens.predict(x),
        lambda: state.read_state("other"),
        lambda: state.write_state("total", np.int64([1, 2])),
    ):
        with pytest.raises(RuntimeError):
            misuse()


def test_a_model_outlives_changes_to_its_files(tmp_path):
    path = converted.saved(converted.linear(), tmp_path)
    replaced, deleted = ct.models.MLModel(str(path)), ct.models.MLModel(str(path))
    convert(lambda x: mb.linear(x=x, weight=-WEIGHT, name="y"), (1, 16)).save(str(path))
    check(replaced)
    shutil.rmtree(path)
    check(deleted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_process_leaves_its_parents_files_alone():
    offchip.patch_coremltools(threads=1)
    models = [converted.linear()]
    compiled = models[0].get_compiled_model_path()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: (check(models.pop()), gc.collect())
    )
    child.start()
    child.join()
    assert child.exitcode == 0
    check(ct.models.CompiledMLModel(compiled))


def test_compiled_models(tmp_path):
    model = converted.linear()
    package = str(converted.saved(model, tmp_path))
    kept = ct.utils.compile_model(package, str(tmp_path / "kept.mlmodelc"))
    temporary = model.get_compiled_model_path()
    check(ct.models.CompiledMLModel(kept + "/"))
    check(ct.models.CompiledMLModel(temporary))
    del model
    gc.collect()
    assert not Path(temporary).exists()
    with pytest.raises(RuntimeError, match="mlmodelc"):
        ct.models.CompiledMLModel(temporary)
    with pytest.raises(RuntimeError, match="no function 'other'"):
        ct.models.CompiledMLModel(kept, function_name="other")


def test_assets():
    model, asset = converted.linear(), ct.models.model.MLModelAsset
    spec = model.get_spec().SerializeToString()
    weights = Path(model.weights_dir, "weight.bin").read_bytes()
    in_memory = asset.from_memory(spec, {"@model_path/weights/weight.bin": weights})
    check(ct.models.CompiledMLModel.from_asset(in_memory))
    check(ct.models.CompiledMLModel.from_asset(asset.from_path(model.get_compiled_model_path())))
    with pytest.raises(RuntimeError, match="must be a path under"):
        asset.from_memory(spec, {"../weight.bin": weights})


def test_a_legacy_model_predicts_in_its_declared_type_compiled_or_not():
    program = mb.program([mb.TensorSpec((2,))])(lambda x: mb.relu(x=x))
    model = ct.convert(program, convert_to="neuralnetwork")
    spec = model.get_spec()
    spec.description.output[
        0
    ].type.multiArrayType.dataType = ct.proto.FeatureTypes_pb2.ArrayFeatureType.DOUBLE
    model = ct.models.MLModel(spec)
    for each in model, ct.models.CompiledMLModel(model.get_compiled_model_path()):
        (y,) = each.predict({"x": np.float32([-1, 2])}).values()
        assert (y.tolist(), y.dtype) == ([0, 2], np.float64)


def test_the_only_device_is_the_cpu():
    (device,) = ct.models.MLModel.get_available_compute_devices()
    assert isinstance(device, ct.models.compute_device.MLCPUComputeDevice)
    with pytest.raises(RuntimeError, match="only a Mac"):
        ct.models.compute_plan.MLComputePlan.load_from_path("any.mlmodelc")


def test_a_read_only_array_works_with_a_warning(recwarn):
    model = converted.linear()
    recwarn.clear()
    check(model)
    assert not recwarn.list
    frozen = np.frombuffer(X.tobytes(), np.float32).reshape(X.shape)
    with pytest.warns(UserWarning, match="input 'x' is a read-only array, which a Mac refuses"):
        assert_allclose(model.predict({"x": frozen})["y"], Y, atol=1e-5)
