"""A loaded model holds none of the user's files, and never mixes in ones that replaced them."""

import gc
import os
import pickle
import shutil
import sys
from pathlib import Path

import mil
import numpy as np
import onnx
import pytest
from coreml.samples import weight_file

import offchip

ROWS = "tensor<fp32, [?, 2]>"
BLOB = 'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64))'
SUM = mil.program(
    f"{ROWS} x, {ROWS} z",
    f"{ROWS} h = mul(x = x, y = tensor<fp32, [2]>({BLOB})); {ROWS} y = add(x = h, y = z);",
)
ONES = np.ones((3, 2), np.float32)
PLAIN, BROADCAST = {"x": ONES, "z": ONES}, {"x": ONES, "z": ONES[:1]}


def weights(*values):
    return weight_file(np.float32(values).tobytes())


@pytest.fixture
def bundle(tmp_path):
    (path := tmp_path / "m.mlmodelc" / "weights").mkdir(parents=True)
    (path / "weight.bin").write_bytes(weights(2, 3))
    (path.parent / "model.mil").write_text(SUM)
    return path.parent


def held_under(folder):
    """What this process has open or mapped there. On Windows, deleting it is the test."""
    if sys.platform != "linux":
        return []
    names = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    names += Path("/proc/self/maps").read_text().split()
    return [name for name in names if name.startswith(str(folder.resolve()))]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("engine", ["fused", "onnxruntime"])
def test_a_loaded_model_can_be_deleted(bundle, tmp_path, engine, cache, zipped):
    path = shutil.make_archive(tmp_path / "m", "zip", tmp_path, bundle.name) if zipped else bundle
    gc.disable()  # it must not be the collector that lets go
    try:
        model = offchip.load(path, engine=engine, cache=cache)
        assert held_under(tmp_path) == []
        shutil.rmtree(tmp_path)
    finally:
        gc.enable()
    assert model.predict(PLAIN)["y"][0].tolist() == [3, 4]


@pytest.mark.parametrize("content", [weights(5, 7), b""], ids=["replaced", "truncated"])
@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("named", ["", "model.mil"])
def test_weights_that_changed_are_not_mixed_in(bundle, tmp_path, named, cache, content):
    bundle = bundle.rename(tmp_path / "plain")  # here, model.mil does not stand for its folder
    model = offchip.load(bundle / named, engine="fused", cache=cache)
    (bundle / "weights/weight.bin").write_bytes(content)
    assert model.predict(PLAIN)["y"][0].tolist() == [3, 4]
    for reading_again in (
        lambda: model.predict(BROADCAST),
        lambda: model.export_onnx(tmp_path / "m.onnx"),
    ):
        with pytest.raises(offchip.ModelError, match="changed or gone since it was loaded"):
            reading_again()


def test_other_files_in_a_bundle_may_change(bundle):
    (bundle / "m.onnx").touch()
    model = offchip.load(bundle, engine="fused")
    model.export_onnx(bundle / "m.onnx")
    assert onnx.load(bundle / "m.onnx").graph.output[0].name == "y"
    assert model.predict(BROADCAST)["y"][2].tolist() == [3, 4]


def test_a_model_that_changes_while_it_loads_is_refused(bundle, monkeypatch):
    from offchip.loading import choice

    prepare = choice.prepare

    def replacing(*arguments):
        (bundle / "weights/weight.bin").write_bytes(weights(5, 7))
        return prepare(*arguments)

    monkeypatch.setattr(choice, "prepare", replacing)
    with pytest.raises(offchip.ModelError, match="while it was being loaded"):
        offchip.load(bundle)


def test_a_pickle_holds_no_path_object(bundle):
    """A WindowsPath cannot be unpickled on a Linux worker."""
    assert b"pathlib" not in pickle.dumps(offchip.load(bundle))
