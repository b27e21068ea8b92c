"""Third parties' classic models, against the answers that their sources give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import offchip
from offchip.formats.coreml.proto import decode


def test_boosted_trees_match_xgboost_one_row_at_a_time_and_as_a_table(legacy, cli):
    path = legacy / "xgboost-missing/model.mlmodel"
    model, twin = offchip.load(path), np.load(path.with_name("expected.npz"))
    found = [model.predict(dict(zip(model.inputs, x, strict=True)))["target"] for x in twin["rows"]]
    assert_allclose(found, twin["target"], rtol=1e-6, atol=1e-6)
    header = ",".join(reversed(list(model.inputs)))
    rows = np.tile(twin["rows"][:, ::-1], (2, 1))
    np.savetxt("rows.csv", rows, delimiter=",", header=header, comments="")
    cli("run", path, "-i", "rows.csv", "-o", "out.npy")
    assert_allclose(np.load("out.npy"), found * 2, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("words", "label"), [("great excellent love", "Pos"), ("terrible awful worst", "Neg")]
)
def test_sentiment(legacy, words, label):
    model = offchip.load(legacy / "sentiment-glm/SentimentPolarity.mlmodel")
    assert model.predict({"input": dict.fromkeys(words.split(), 1)})["classLabel"] == label


def test_a_scaler_applies_its_stored_numbers(legacy):
    path, x = legacy / "dense-and-scaler/Scaler.mlmodel", np.arange(11.0)
    stored = decode("Model", path.read_bytes(), "").scaler
    y = offchip.load(path).predict({"input": x})["transformed_features"]
    assert_array_equal(y, (x + stored.shiftValue) * stored.scaleValue)


def test_one_hot_encoders_mark_their_stored_categories(corpus):
    path = corpus / "classic-onehot/onehot_simple.mlmodel"
    stages = decode("Model", path.read_bytes(), "").pipeline.models
    lists = [s.oneHotEncoder.int64Categories.vector for s in stages if s.HasField("oneHotEncoder")]
    x = [categories[index % len(categories)] for index, categories in enumerate(lists)]
    expected = np.concatenate([np.equal(*pair) for pair in zip(lists, x, strict=True)])
    assert_array_equal(offchip.load(path).predict({"input": x})["transformed_features"], expected)


def test_a_feature_print_is_inspected_and_checked_but_not_run(corpus, cli):
    path = corpus / "createml-scene-pipeline/NSFW.mlmodel"
    facts = cli.json("inspect", path)
    assert facts["stages"] == ["visionFeaturePrint", "glmClassifier"]
    assert facts["unsupported_ops"] == {"visionFeaturePrint": 1}
    reason = "(stage 0) is a model of the kind visionFeaturePrint. Its network and weights are part"
    assert reason in cli.error("run", path)
    assert reason in cli.error("export", path, "out.onnx")
    assert any(reason in finding["message"] for finding in cli.json("check", path)["findings"])
