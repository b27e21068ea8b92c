"""Every command, the ONNX export and the drop-in, on models of each sort of feature."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from classic import specs
from classic.specs import DOUBLE, INTEGER, INTEGERS, STRING, STRINGS
from numpy.testing import assert_allclose

import offchip
from offchip.dropin.proxy import ModelProxy
from offchip.formats.coreml.compiler import compile_model

TREE = (0, specs.BELOW, 0.1, True, {0: 1}, {0: 2})
CASES = {
    "houses": (specs.houses(), {"area": 1.5, "rooms": 2, "city": "Zürich"}),
    "reviews": (specs.reviews(), {"words": {"great": 2, "unseen": 1}}),
    "trees": (specs.forest([TREE], [0], 1), {"x": [0.1]}),
    "votes": (specs.support_vectors(calibrated=False), {"x": [2, 0.5]}),
    "coupled": (specs.support_vectors(list("abc")), {"x": [2, 0.5]}),
    "neighbours": (specs.neighbours([[0], [1], [3]], [4, 5, 6], 2, True), {"x": [2.5]}),
    "to-strings": (specs.mapping(INTEGERS, STRINGS, {1: "a", 2: "bb"}), {"x": [2, 1]}),
    "from-strings": (specs.mapping(STRINGS, INTEGERS, {"a": 3}, int64Value=9), {"x": ["z", "a"]}),
    "to-string": (specs.mapping(INTEGER, STRING, {1: "a", 2: "bb"}), {"x": 2}),
}


@pytest.fixture(params=CASES)
def case(request, stored, cli):
    spec, inputs = CASES[request.param]
    Path("inputs.json").write_text(json.dumps(inputs))
    return stored(spec), inputs


def values(outputs):
    """As flat lists, so that a dictionary equals its vector."""
    plain = {n: list(y.values()) if isinstance(y, dict) else y for n, y in outputs.items()}
    return {name: np.ravel(y).tolist() for name, y in plain.items()}


def test_every_command(case, cli):
    path, inputs = case
    expected = values(offchip.load(path).predict(inputs))
    ran = cli.json("run", path, "-i", "inputs.json", "-o", "out.npz")["outputs"]
    assert values({name: y["values"] for name, y in ran.items()}) == expected
    assert cli("run", path, "-i", "inputs.json").out.startswith(next(iter(expected)))
    assert cli.json("inspect", path)["unsupported_ops"] == {}
    assert cli.json("bench", path, "--runs", "1")["runs"] == 1
    checked = cli.json("check", path, "-i", "inputs.json", "--html", "page.html")
    assert {finding["severity"] for finding in checked["findings"]} <= {"note"}
    assert cli.json("compare", path, "--html", "page.html")["passed"]
    assert cli.json("compare", path, "out.npz", "-i", "inputs.json")["passed"]


def test_an_export_takes_strings_and_keeps_float64(case, cli):
    path, inputs = case
    assert offchip.convert(path, "out.onnx").verified
    model = offchip.load(path)
    expected = values(model.predict(inputs))
    assert values(offchip.load("out.onnx").predict(inputs)) == expected

    session = onnxruntime.InferenceSession("out.onnx")
    metadata, feed = session.get_modelmeta().custom_metadata_map, {}
    for name, x in inputs.items():
        if isinstance(x, dict):
            x = [x.get(key, 0) for key in json.loads(metadata[f"offchip.keys.{name}"])]
        feed[name] = np.array(x, model.inputs[name].dtype)
    assert values(dict(zip(expected, session.run(None, feed), strict=True))) == expected


def test_a_package_and_a_compiled_bundle_give_the_same(case, cli):
    path, inputs = case
    expected = values(offchip.load(path).predict(inputs))
    assert offchip.convert(path, "out.mlpackage").verified
    compile_model(path, Path("out.mlmodelc"))
    for made in "out.mlpackage", "out.mlmodelc":
        assert values(pickle.loads(pickle.dumps(offchip.load(made))).predict(inputs)) == expected


def test_a_string_that_is_only_passed_on_cannot_be_exported(stored, cli):
    path = stored(specs.model("identity", {"x": STRING}, {"y": STRING}))
    assert cli("run", path, "-i", "x=any text").out == "y: any text\n"
    assert "returns any string of input 'x'" in cli.error("export", path, "out.onnx")


def test_typed_values(stored, cli):
    houses = stored(specs.houses())
    assert cli("run", houses, "-i", "area=1", "-i", "rooms=2", "-i", "city=007").out == "y: 422.0\n"
    unknown = cli("run", houses, "-i", "area=1", "-i", "rooms=2", "-i", "city=Rome")
    assert "'Rome', which the model does not know" in unknown.err
    reviews = stored(specs.reviews())
    assert cli("run", reviews, "-i", '{"awful": 1}').out.startswith("label: bad")
    assert "not a JSON object, and there is no such file" in cli.error(
        "run", reviews, "-i", "a.csv"
    )


def test_the_drop_in_takes_what_coremltools_passes(stored):
    def proxy(spec):
        return ModelProxy(str(stored(spec)), "ALL", "", {})

    rows = [{"area": 0.5, "rooms": np.int64(n), "city": "Oslo", "other": 1} for n in (1, 2)]
    assert proxy(specs.houses()).batchPredict(rows) == [{"y": 111.0}, {"y": 121.0}]
    assert proxy(specs.reviews()).predict({"words": {"great": 1.0}})["label"] == "good"
    assert_allclose(proxy(CASES["trees"][0]).predict({"x": np.array([0.1])})["y"], [2])
    with pytest.raises(RuntimeError, match="missing input: 'b'"):
        proxy(specs.regressor({"a": DOUBLE, "b": DOUBLE}, [1, 1])).predict({"a": 1.0})
