"""`offchip record`, its script with offchip in the place of Core ML, and then `compare`."""

import ast
import json
import runpy
import sys
from pathlib import Path

import converted
import coremltools as ct
import numpy as np
import pytest
from cli.conftest import cli  # noqa: F401  (a fixture)
from PIL import Image

UNITS = ["all", "cpu_and_gpu", "cpu_and_ne", "cpu_only"]


@pytest.fixture
def on_the_mac(monkeypatch, capsys):
    def run(model):
        monkeypatch.setattr(sys, "argv", ["record.py", str(model)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path("recording/record.py", run_name="__main__")
        capsys.readouterr()
        return stop.value.code

    return run


@pytest.fixture
def round_trip(cli, on_the_mac):  # noqa: F811
    def run(model, *inputs, function=()):
        cli("record", model, *inputs, *function)
        assert on_the_mac(model) == 0
        given = "-i", "recording/inputs", "--atol", 0, *function
        return cli.json("compare", model, "recording/cpu_and_ne", *given)

    return run


def test_each_choice_of_units_gets_the_outputs(round_trip, tmp_path):
    x = np.arange(16, dtype=np.float32)[None]
    np.save("x.npy", x)
    assert round_trip(converted.saved(converted.linear(), tmp_path), "-i", "x.npy")["done"] == 1
    for units in UNITS:
        recorded = np.load(f"recording/{units}/sample.npz")["y"]
        np.testing.assert_allclose(recorded, x @ converted.WEIGHT.T, rtol=1e-4)
    assert json.loads(Path("recording/about.json").read_text())["errors"] == {}


def test_a_classifier_on_a_folder_of_pictures(round_trip, tmp_path):
    model = converted.saved(converted.colour_classifier(layout=ct.colorlayout.BGR), tmp_path)
    Path("photos/more").mkdir(parents=True)
    Image.new("RGB", (9, 9), "red").save("photos/a.png")
    Image.new("RGB", (4, 2), "blue").save("photos/more/b.v2.png")
    document = round_trip(model, "-i", "photos")
    assert (list(document["samples"]), len(document["outputs"])) == (["a", "more/b.v2"], 2)
    assert np.load("recording/all/a.npz")["colour"] == converted.LABELS[2]  # red is last in BGR


@pytest.mark.parametrize("layout", ["BGR", "GRAYSCALE"])
def test_images_in_and_out(round_trip, tmp_path, layout):
    assert round_trip(converted.saved(converted.negative(ct.colorlayout[layout]), tmp_path))["done"]
    given, recorded = (np.load(f"recording/{name}/sample.npz") for name in ("inputs", "all"))
    np.testing.assert_array_equal(recorded["y"], 255 - given["image"])


def test_a_function_with_a_state(round_trip, tmp_path):
    round_trip(converted.two_functions(tmp_path), "-i", "[1,2]", function=("--function", "ones"))
    np.testing.assert_array_equal(np.load("recording/all/sample.npz")["y"], [1, 2])


def test_a_compiled_model(round_trip, corpus):
    document = round_trip(corpus / "silero-recorded" / "silero-256ms-v6.2.1.mlmodelc")
    assert len(document["outputs"]) == 3


def test_text_from_the_model_is_data(cli, round_trip, tmp_path):  # noqa: F811
    """The names are what Python or numpy.savez would take for something else."""
    name = "x'''\"\"\"\n{0}\\ \N{SNOWMAN}"
    builder = ct.models.neural_network.NeuralNetworkBuilder(
        [(name, ct.models.datatypes.Array(2))], [("file", None)], disable_rank5_shape_mapping=True
    )
    builder.add_activation("relu", "RELU", name, "file")
    ct.utils.save_spec(builder.spec, model := str(tmp_path / "odd.mlmodel"))
    round_trip(model, "-i", "[-1,2]")
    np.testing.assert_array_equal(np.load("recording/all/sample.npz")["file"], [0, 2])
    cli("record", converted.saved(converted.linear(), tmp_path), "-o", "other")
    script = Path("recording/record.py").read_text()
    assert script == Path("other/record.py").read_text()
    imports = [node for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Import)]
    modules = {alias.name for node in imports for alias in node.names}
    assert modules - sys.stdlib_module_names == {"coremltools", "numpy"}
    assert "offchip" not in script


def test_a_failure_on_the_mac_is_noted_and_leaves_no_old_result(cli, on_the_mac, tmp_path):  # noqa: F811
    model = converted.saved(converted.linear(), tmp_path)
    cli("record", model)
    assert on_the_mac(model) == 0
    assert on_the_mac(converted.saved(converted.optional_bias(), tmp_path, "other")) == 1
    assert len(json.loads(Path("recording/about.json").read_text())["errors"]) == len(UNITS)
    assert not list(Path("recording").glob("cpu*/*"))
    assert "Give the model's path" in on_the_mac("absent.mlpackage")


def test_what_is_refused_leaves_nothing(cli, tmp_path):  # noqa: F811
    model = converted.saved(converted.linear(), tmp_path)
    cli("export", model, "m.onnx")
    before = set(tmp_path.iterdir())
    assert "not a Core ML model" in cli.error("record", "m.onnx")
    assert "must be 16" in cli.error("record", model, "-i", "[1,2,3]")
    assert "exists" in cli.error("record", model, "-o", model)
    assert "there is no folder" in cli.error("record", model, "-o", "absent/recording")
    assert set(tmp_path.iterdir()) == before
