"""What surrounds the ops, on models that coremltools converts, as packages and compiled."""

import converted
import coremltools as ct
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.special import softmax

import offchip

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10


def test_functions_share_a_state(stored, tmp_path):
    path = stored(converted.two_functions(tmp_path))
    tens, ones = offchip.load(path), offchip.load(path, function="ones")
    state = ones.make_state()
    results = [model.predict({"x": [1, 2]}, state)["y"] for model in (ones, tens, ones)]
    assert_array_equal(results, [[1, 2], [11, 22], [12, 24]])
    with pytest.raises(offchip.InputError, match="no function 'main'"):
        offchip.load(path, function="main")


def test_an_optional_input_has_its_default(loaded):
    model = loaded(converted.optional_bias())
    assert model.predict({"x": [1, 2]})["y"].tolist() == [1.5, 2.5]
    assert model.predict({"x": [1, 2], "bias": [3, 0]})["y"].tolist() == [4, 2]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (
            lambda: ct.EnumeratedShapes([(1, 2), (1, 5)], (1, 5)),
            r"one of.* \[1, [25]\], \[1, [25]\]",
        ),
        (lambda: (1, ct.RangeDim(2, 5, default=5)), "axis 1 must be 2 to 5"),
    ],
)
def test_flexible_shapes(loaded, shape, message):
    model = loaded(converted.doubler(shape()))
    assert model.inputs["x"].default_shape == (1, 5)
    for size in (2, 5):
        assert_array_equal(model.predict({"x": np.ones((1, size))})["y"], np.full((1, size), 2))
    with pytest.raises(offchip.InputError, match=message):
        model.predict({"x": np.ones((1, 6))})


@pytest.mark.parametrize("layout", ct.colorlayout)
def test_an_image_goes_in_and_comes_out(loaded, layout):
    grey = PIXELS[..., 0]
    pixels = {"G": grey, "G_FLOAT16": grey + np.float32(0.25)}.get(layout.value, PIXELS)
    result = loaded(converted.negative(layout)).predict({"image": Image.fromarray(pixels)})["y"]
    assert_array_equal(np.asarray(result), 255 - pixels, strict=True)


def test_an_image_of_flexible_size(loaded):
    shape = 1, 3, ct.RangeDim(1, 2, default=1), ct.RangeDim(3, 9, default=3)
    model = loaded(
        converted.convert(
            lambda image: converted.mb.reduce_sum(x=image, axes=[2, 3], name="y"),
            (1, 3, None, None),
            inputs=[ct.ImageType("image", shape, scale=2, bias=[1, 2, 3])],
        )
    )
    result = model.predict({"image": Image.fromarray(PIXELS)})["y"]
    assert_array_equal(result[0], (PIXELS * 2.0 + [1, 2, 3]).sum((0, 1)))
    assert_array_equal(model.predict({"image": PIXELS.tolist()})["y"], result)
    with pytest.raises(offchip.InputError, match=r"axis 2 must be 1 to 2.*resize\(\(3, 1\)\)"):
        model.predict({"image": Image.new("RGB", (4, 3))})
    with pytest.raises(offchip.InputError, match=r"pixels as \[height, width, 3\]"):
        model.predict({"image": np.zeros((1, 3, 4))})


@pytest.mark.parametrize(
    ("labels", "layout"),
    [(converted.LABELS, ct.colorlayout.RGB), ([7, -1, 30], ct.colorlayout.BGR)],
)
def test_a_classifier(loaded, tmp_path, labels, layout):
    model = loaded(converted.colour_classifier(labels, layout))
    channels = np.array([10, 90, 250])[:: -1 if layout is ct.colorlayout.BGR else 1]
    result = model.predict({"image": Image.new("RGB", (4, 2), (10, 90, 250))})
    assert result["colour"] == labels[channels.argmax()]
    assert list(result["colour_probs"]) == labels
    assert_allclose(list(result["colour_probs"].values()), softmax(channels / 255), rtol=1e-5)

    model.export_onnx(tmp_path / "model.onnx")
    planes = np.tile(np.float32(channels)[:, None, None], (1, 1, 2, 4))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.run(["colour"], {"image": planes})[0] == result["colour"]


def test_a_label_that_repeats_keeps_its_highest_probability(loaded):
    model = loaded(converted.colour_classifier(["crane", "dog", "crane"], ct.colorlayout.RGB))
    label, scores = model.predict({"image": Image.new("RGB", (4, 2), (250, 90, 10))}).values()
    assert label == max(scores, key=scores.get) == "crane"
