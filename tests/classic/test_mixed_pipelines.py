"""Pipelines whose stages are of different kinds, and linked models."""

import converted
import coremltools as ct
import numpy as np
import pytest
from classic import specs
from classic.specs import DOUBLE, INTEGER, STRING, array, model, pipeline
from coreml.samples import refusal
from numpy.testing import assert_allclose

import offchip

X = np.linspace(-1, 1, 16)


def link(name, inputs, outputs, search=""):
    file = {
        "linkedModelFileName": {"defaultValue": name},
        "linkedModelSearchPath": {"defaultValue": search},
    }
    return model("linkedModel", inputs, outputs, linkedModelFile=file)


def test_classic_stages_on_both_sides_of_an_ml_program(tmp_path, cli):
    program = converted.linear()
    scaler = model("scaler", {"raw": array(16)}, {"x": array(16)}, scaleValue=[2])
    last = model(
        "glmRegressor", {"y": array(16)}, {"sum": DOUBLE}, weights=[{"value": [1] * 16}], offset=[0]
    )
    spec = pipeline({"raw": array(16)}, {"sum": DOUBLE}, scaler, program.get_spec(), last)
    spec.specificationVersion = 9
    path = converted.saved(ct.models.MLModel(spec, weights_dir=program.weights_dir), tmp_path)
    np.savetxt("rows.csv", [X, -X], delimiter=",")
    found = cli.json("run", path, "-i", "rows.csv")["outputs"]["sum"]["values"]
    assert_allclose(found, (2 * np.array([X, -X]) @ converted.WEIGHT.T).sum(1), atol=1e-4)
    assert offchip.convert(path, "out.onnx").verified


def test_a_later_stage_reads_a_label_and_its_probabilities(loaded):
    first = specs.linear_classifier({"x": DOUBLE}, [[1]], [0], ["low", "high"])
    keys = {"vector": ["high", "absent"]}
    vector = model("dictVectorizer", {"p": specs.BY_STRING}, {"v": array(2)}, stringToIndex=keys)
    outputs = {"label_hot": array(3), "v": array(2)}
    hot = specs.one_hot("label", ["other", "high", "low"])
    result = loaded(pipeline({"x": DOUBLE}, outputs, first, hot, vector)).predict({"x": np.log(3)})
    assert result["label_hot"].tolist() == [0, 1, 0]
    assert_allclose(result["v"], [0.75, 0])


def test_an_integer_label_is_passed_on_by_its_value(loaded):
    first = specs.linear_classifier({"x": DOUBLE}, [[1]], [0], [70, 30])
    spec = pipeline({"x": DOUBLE}, {"y": DOUBLE}, first, specs.regressor({"label": INTEGER}, [2]))
    spec.description.input[0].shortDescription = "in metres"
    whole = loaded(spec)
    assert [whole.predict({"x": x})["y"] for x in (-1, 1)] == [140, 60]
    assert whole.inputs["x"].description == "in metres"


def test_stages_that_know_different_strings_share_an_input(loaded):
    fields = {"imputedStringValue": "b", "replaceStringValue": "?"}
    imputer = model("imputer", {"x": STRING}, {"z": STRING}, **fields)
    stages = specs.one_hot("x", ["a", "b"]), imputer, specs.one_hot("z", ["c", "b"])
    outputs = {"x_hot": array(2), "z_hot": array(2), "z": STRING}
    whole = loaded(pipeline({"x": STRING}, outputs, *stages))

    def result(x):
        x_hot, z_hot, z = whole.predict({"x": x}).values()
        return [*x_hot, *z_hot, z]

    assert result("a") == [1, 0, 0, 0, "a"]
    assert result("c") == [0, 0, 1, 0, "c"]
    assert result("?") == [0, 0, 0, 1, "b"]
    assert result("new") == [0, 0, 0, 0, "new"]


def test_a_linked_model_is_found_beside_its_user_and_watched_for_changes(stored, tmp_path):
    features = {"x": DOUBLE}, {"y": DOUBLE}
    path = stored(link("Inner.mlmodelc", *features, search="$BUNDLE_MAIN"))
    for weight in 2, 3:
        specs.saved(specs.regressor({"x": DOUBLE}, [weight]), tmp_path / "Inner.mlmodel")
        assert offchip.load(path).predict({"x": 5}) == {"y": 5 * weight}


def test_a_link_leads_neither_out_of_its_folder_nor_round_in_a_circle(tmp_path):
    features = {"x": DOUBLE}, {"y": DOUBLE}
    specs.saved(specs.regressor({"x": DOUBLE}, [1]), tmp_path / "Outer.mlmodel")
    (tmp_path / "in").mkdir()
    for name, search in (
        ("../Outer.mlmodel", ""),
        ("Outer.mlmodel", ".."),
        ("Outer.mlmodel", str(tmp_path)),
    ):
        path = specs.saved(link(name, *features, search), tmp_path / "in/a.mlmodel")
        with pytest.raises(offchip.UnsupportedError, match="looks nowhere outside"):
            offchip.load(path)
    path = specs.saved(link("b.mlmodel", *features), tmp_path / "b.mlmodel")
    assert "links to itself" in refusal(offchip.load, path)
