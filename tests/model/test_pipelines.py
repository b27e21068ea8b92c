import json
import shutil

import converted
import coremltools as ct
import numpy as np
import onnxruntime
import pytest
from converted import WEIGHT, convert, mb
from numpy.testing import assert_allclose, assert_array_equal

import offchip
from offchip.cli import main
from offchip.formats.coreml.compiler import compile_model

X = np.linspace(-1, 1, 16, dtype=np.float32)[None]


@pytest.fixture(scope="module")
def chain():
    """Stages of different opsets and precisions, whose weights have one name and one offset."""

    def second(y, more):
        return mb.add(x=mb.linear(x=y, weight=WEIGHT.T / 4), y=more, name="z")

    last = convert(second, (1, 16), (1, 16), fp16=True)
    return ct.utils.make_pipeline(converted.linear(target=ct.target.iOS15), last)


def detections(seed, boxes=60, classes=3):
    rng = np.random.default_rng(seed)
    places = np.hstack([rng.uniform(0.3, 0.7, (boxes, 2)), rng.uniform(0.2, 0.4, (boxes, 2))])
    return np.float32(rng.random((boxes, classes)) ** 4), np.float32(places)


def survivors(confidence, coordinates, per_class=True, iou=0.45, threshold=0.25):
    """The steps that Apple's NonMaximumSuppression.proto lists."""
    centres, sizes, best = coordinates[:, :2], coordinates[:, 2:], confidence.max(1)
    low, high, kept = centres - sizes / 2, centres + sizes / 2, []

    def overlaps(a, b):
        common = (np.minimum(high[a], high[b]) - np.maximum(low[a], low[b])).clip(0).prod()
        rivals = not per_class or confidence[a].argmax() == confidence[b].argmax()
        return rivals and common / (sizes[a].prod() + sizes[b].prod() - common) > iou

    for box in np.argsort(-best):
        if best[box] >= threshold and not any(overlaps(box, other) for other in kept):
            kept.append(box)
    return kept


def test_stages_run_in_turn(loaded, chain):
    model = loaded(chain)
    assert (list(model.inputs), list(model.outputs)) == (["x", "more"], ["z"])
    expected = X @ WEIGHT.T @ np.float16(WEIGHT / 4) + X
    assert_allclose(model.predict({"x": X, "more": X})["z"], expected, atol=1e-4)


def test_inspect_counts_every_stage(stored, chain, capsys):
    assert main(["inspect", str(stored(chain)), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["ops"]["linear"] == facts["ops"]["pipeline_stage"] == 2
    assert facts["weights"]["status"] == "present"
    assert facts["weights"]["parameters"] == 2 * (WEIGHT.size + 16)
    assert facts["flops"]["total"] >= 4 * WEIGHT.size


def test_a_nested_pipeline_ends_in_a_classifier(loaded, chain):
    config = ct.ClassifierConfig([f"n{index}" for index in range(16)], "best")
    last = convert(lambda z: mb.softmax(x=z), (1, 16), classifier_config=config)
    spec = ct.proto.Model_pb2.Model(specificationVersion=9)
    spec.pipeline.models.extend([chain.get_spec(), last.get_spec()])
    spec.description.input.extend(chain.get_spec().description.input)
    spec.description.output.extend(last.get_spec().description.output)
    model = loaded(ct.models.MLModel(spec, weights_dir=chain.weights_dir))
    result = model.predict({"x": X, "more": X})
    assert result["best"] == f"n{(X @ WEIGHT.T @ WEIGHT / 4 + X).argmax()}"
    assert sum(result["best_probs"].values()) == pytest.approx(1)


def test_a_later_stage_may_reuse_the_name_of_an_input(loaded):
    last = convert(lambda y: mb.relu(x=y, name="x"), (1, 16))
    model = loaded(ct.utils.make_pipeline(converted.linear(), last))
    assert_allclose(model.predict({"x": X})["x"], (X @ WEIGHT.T).clip(0), atol=1e-5)


def test_broken_pipelines_are_explained(chain, tmp_path):
    def refusal(edit):
        edit(spec := chain.get_spec())
        path = converted.saved(ct.models.MLModel(spec, weights_dir=chain.weights_dir), tmp_path)
        with pytest.raises(offchip.OffchipError) as caught:
            offchip.load(path)
        return str(caught.value)

    assert "(stage 1) needs 'more'" in refusal(lambda spec: spec.description.input.pop())
    assert "no stage gives" in refusal(lambda spec: spec.pipeline.models.pop())
    assert "lists no inputs" in refusal(
        lambda spec: spec.pipeline.models.add().neuralNetwork.SetInParent()
    )

    narrow = convert(lambda y: mb.relu(x=y), (1, 8))
    with pytest.raises(offchip.ModelError, match=r"shape \[1, 8\], but is given \[1, 16\]"):
        offchip.load(converted.saved(ct.utils.make_pipeline(converted.linear(), narrow), tmp_path))

    compile_model(converted.saved(chain, tmp_path), bundle := tmp_path / "model.mlmodelc")
    shutil.rmtree(bundle / "model1" / "weights")
    with pytest.raises(offchip.ModelError, match=r"model1.weights.1-weight\.bin is missing"):
        offchip.load(bundle)


@pytest.mark.parametrize("precision", ["fast", "declared"])
def test_a_detector_ends_in_suppression(loaded, precision):
    model = loaded(converted.detector(60, 3), precision=precision)
    assert model.outputs["confidence"].labels == ("class 0", "class 1", "class 2")
    for seed, (iou, threshold) in enumerate([(None, None), (0.1, 0), (1, 0.5), (0.5, 2)]):
        confidence, coordinates = detections(seed)
        table = 2 * np.hstack([confidence, coordinates])
        result = model.predict(
            {"table": table, "iouThreshold": iou, "confidenceThreshold": threshold}
        )
        kept = survivors(confidence, coordinates, *([True, iou, threshold] if iou else []))
        assert_array_equal(result["confidence"], confidence[kept], strict=True)
        assert_array_equal(result["coordinates"], coordinates[kept], strict=True)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("rows", [(0, -1), (0, 3), (40, 40), (0, 0)])
def test_suppression_alone_pads_and_cuts_its_rows(tmp_path, per_class, rows):
    spec = converted.suppression(60, 3, per_class=per_class, rows=rows)
    (path := tmp_path / "nms.mlmodel").write_bytes(spec.SerializeToString())
    confidence, coordinates = detections(7)
    confidence[0], coordinates[0] = [0.25, 0, 0], [9, 9, 1, 1]  # the threshold itself is kept
    kept = survivors(confidence, coordinates, per_class)[: None if rows[1] < 0 else rows[1]]
    result = offchip.load(path).predict(
        {"raw_confidence": confidence, "raw_coordinates": coordinates}
    )
    padding = [(0, max(rows[0] - len(kept), 0)), (0, 0)]
    assert_array_equal(result["confidence"], np.pad(confidence[kept], padding), strict=True)
    assert_array_equal(result["coordinates"], np.pad(coordinates[kept], padding), strict=True)


def test_a_detector_exports(tmp_path):
    path = converted.saved(converted.detector(60, 3), tmp_path)
    offchip.load(path).export_onnx(tmp_path / "model.onnx")
    confidence, coordinates = detections(0)
    feed = {"iouThreshold": np.array(0.3, "f"), "confidenceThreshold": np.array(0.1, "f")}
    feed["table"] = 2 * np.hstack([confidence, coordinates])
    (actual,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["coordinates"], feed)
    assert_array_equal(actual, coordinates[survivors(confidence, coordinates, True, 0.3, 0.1)])


def test_a_compiled_pipeline_without_its_description(chain, tmp_path):
    compile_model(converted.saved(chain, tmp_path), bundle := tmp_path / "model.mlmodelc")
    outputs = list(offchip.load(bundle).outputs)
    (bundle / "coremldata.bin").unlink()
    assert list(offchip.load(bundle).outputs) == outputs
    (bundle / "metadata.json").unlink()
    with pytest.raises(offchip.ModelError, match=r"mlmodelc.coremldata\.bin is missing"):
        offchip.load(bundle)
