"""Public networks, against the answers that their SOURCES.tsv gives."""

import warnings

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import offchip
from offchip.errors import ModelWarning
from offchip.model import behind

FACE_ESPRESSO = "blazeface-espresso/face_detection_short_range.mlmodelc"
POSE, DEEPLAB = "pose-cpm/model.mlmodel", "deeplab-lut/DeepLabV3Int8LUT.mlmodel"
UPSCALER = "upscaler-deconv/up_anime_noise0_scale2x_model.mlmodel"
GESTURES = "gesture-recurrent/GestureAI.mlmodel"
UX = "../coreml/espresso-uxmodel/UxModel.mlmodelc"
DIGITS = ["mnist-apple/MNISTClassifier.mlmodel", "mnist-keras/MNIST.mlmodel"]
TWINS = [*DIGITS, "dense-and-scaler/Classifier.mlmodel"]
SMALL = [
    *TWINS,
    *(f"{name}c" for name in TWINS),
    "cifar-two-mappings/my_network.mlmodel",
    "cifar-two-mappings/my_network_image.mlmodel",
    "../coreml/nn-image2image/Image2Image.mlmodel",
]
LARGE = [
    FACE_ESPRESSO,
    "blazeface-pipeline/blazeface.mlmodel",
    GESTURES,
    "gesture-recurrent/GestureAlphabetProcessor.mlmodel",
    POSE,
    DEEPLAB,
    UPSCALER,
    UX,
]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def legacy(shared):
    return shared / "corpus" / "legacy"


def picture(model):
    return Image.open(model.parent / "input.png")


def planes(image):
    return np.asarray(image, np.float32).transpose(2, 0, 1) / 255


def run(path, value, **options):
    model = offchip.load(path, **{"engine": "onnxruntime"} | options)
    return model.predict({next(iter(model.inputs)): value})


def random_feed(model):
    rng = np.random.default_rng(0)
    return {
        name: rng.integers(0, 256, spec.shape).astype("f") if spec.image else rng.random(spec.shape)
        for name, spec in model.inputs.items()
    }


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        (FACE_ESPRESSO, 2e-4),  # its scores reach hundreds
        ("blazeface-pipeline/blazeface.mlmodel", 1e-5),
        ("cifar-two-mappings/my_network_image.mlmodel", 1e-5),
        (POSE, 1e-5),
    ],
)
def test_a_twin_in_another_format_agrees(legacy, name, tolerance):
    found = run(legacy / name, picture(legacy / name))
    for output, expected in np.load((legacy / name).parent / "expected.npz").items():
        np.testing.assert_allclose(found[output], expected, 1e-5, tolerance)


def test_the_rank_5_mapping_agrees_with_the_onnx_twin_and_takes_a_batch(legacy):
    path = legacy / "cifar-two-mappings/my_network.mlmodel"
    x, expected = planes(picture(path)), np.load(path.parent / "expected.npz")["my_output"]
    np.testing.assert_allclose(run(path, x)["my_output"].reshape(1, 10), expected, 0, 1e-5)
    batch = run(path, np.stack([x * 0, x, x])[None])["my_output"]
    assert batch.shape == (1, 3, 10, 1, 1)
    np.testing.assert_allclose(batch[0, 1:, :, 0, 0], expected.repeat(2, 0), 0, 1e-5)


@pytest.mark.parametrize("name", [*DIGITS, *(f"{name}c" for name in DIGITS)])
def test_digits_are_classified(legacy, name):
    model, files = offchip.load(legacy / name), sorted((legacy / name).parent.glob("digit-*.png"))
    labels = [model.predict({"image": Image.open(file)})["classLabel"] for file in files]
    assert len(labels) >= 8
    assert labels == [int(file.stem[-1]) for file in files]


@pytest.mark.parametrize("name", TWINS)
def test_a_bundle_equals_its_source_and_needs_no_guess(legacy, name):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ModelWarning)
        source, bundle = offchip.load(legacy / name), offchip.load(legacy / f"{name}c")
    assert (source.inputs, source.outputs) == (bundle.inputs, bundle.outputs)
    feed = random_feed(source)
    np.testing.assert_equal(bundle.predict(feed), source.predict(feed))


@pytest.mark.parametrize("suffix", [None, slow(".mlpackage"), slow(".onnx")])
def test_a_detector_finds_the_one_face(legacy, suffix, tmp_path):
    path = legacy / "blazeface-pipeline/blazeface_pipeline.mlmodel"
    best = np.load(path.parent / "expected.npz")["box_landmarks_conf"][0, 675]
    feed = {"input_image": planes(picture(path))[None] * 255}
    feed |= {"iouThreshold": 0.3, "confidenceThreshold": 0.75} if suffix == ".onnx" else {}
    model = offchip.convert(path, tmp_path / f"new{suffix}").path if suffix else path
    found = offchip.load(model, engine="onnxruntime").predict(feed)
    np.testing.assert_allclose(found["confidence"], [best[-1:]], 0, 1e-5)
    np.testing.assert_allclose(found["coordinates"], [best[:4]], 0, 1e-5)


@pytest.mark.parametrize("engine", ["onnxruntime", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_palettized_network_finds_the_person(legacy, engine):
    classes = run(legacy / DEEPLAB, picture(legacy / DEEPLAB), engine=engine)["semanticPredictions"]
    assert (classes.dtype, classes[120, 225], classes[0, 0]) == (np.int32, 15, 0)
    assert np.mean(classes == 15) == pytest.approx(0.42, abs=0.01)


def test_a_deconvolution_doubles_a_picture(legacy):
    small = picture(legacy / UPSCALER)
    doubled = planes(small.resize((312, 312), Image.Resampling.BICUBIC))[:, 14:-14, 14:-14]
    assert np.abs(run(legacy / UPSCALER, planes(small))["conv7"][0, 0] - doubled).mean() < 0.009


def test_a_recurrent_state_starts_as_zeros_and_carries_on(legacy):
    model, x = offchip.load(legacy / GESTURES, engine="onnxruntime"), np.linspace(-1, 1, 120)
    first = model.predict({"input1": x})
    np.testing.assert_equal(model.predict({"input1": x, "gru_1_h_in": np.zeros(512)}), first)
    second = model.predict({"input1": x, "gru_1_h_in": first["gru_1_h_out"]})
    assert first["output1"].sum() == pytest.approx(1)
    assert not np.array_equal(second["gru_1_h_out"], first["gru_1_h_out"])


def test_a_bundle_says_which_of_its_rules_are_inferred(legacy):
    with pytest.warns(ModelWarning, match="inferred.*global pooling"):
        scores = run(legacy / UX, np.zeros((224, 224, 3), np.uint8))["output1"]
    assert scores.sum() == pytest.approx(1)


@pytest.mark.fused
@pytest.mark.slow
@pytest.mark.parametrize("name", [POSE, DEEPLAB])
def test_a_convolutional_network_gets_the_fused_engine(legacy, name):
    assert behind(offchip.load(legacy / name)).engine.name == "fused"
    x = picture(legacy / name)
    (fused,), (plain,) = (run(legacy / name, x, engine=e).values() for e in ("auto", "onnxruntime"))
    assert np.mean(np.abs(fused - plain) < 1e-4) > 0.9999  # a class may tie at a border


def numbers(value):
    return np.array(list(value.values()) if isinstance(value, dict) else value, np.float64)


def assert_within_80_db(found, expected):
    found, expected = numbers(found).ravel(), numbers(expected).ravel()
    assert np.sum((found - expected) ** 2) <= 1e-8 * np.sum(expected**2)


@pytest.mark.parametrize("name", [*SMALL, *map(slow, LARGE)])
def test_a_network_converts_and_exports(legacy, name, tmp_path):
    source = offchip.load(legacy / name, engine="onnxruntime")
    feed = random_feed(source)
    expected = source.predict(feed)
    assert offchip.convert(legacy / name, tmp_path / "new.mlpackage").verified
    package = offchip.load(tmp_path / "new.mlpackage", engine="onnxruntime")  # names may change
    renamed = package.predict(dict(zip(package.inputs, feed.values(), strict=True)))
    found = dict(zip(expected, renamed.values(), strict=True))
    source.export_onnx(tmp_path / "new.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "new.onnx")
    exported = session.run(None, {name: x.astype("f") for name, x in feed.items()})
    for (output, spec), in_onnx in zip(source.outputs.items(), exported, strict=True):
        if spec.kind == "label":
            assert found[output] == in_onnx.item() == expected[output]
        else:
            assert_within_80_db(found[output], expected[output])
            is_picture = spec.image is not None
            pixels = in_onnx[0].transpose(1, 2, 0).clip(0, 255).round() if is_picture else in_onnx
            assert_within_80_db(pixels, expected[output])
