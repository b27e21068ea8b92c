"""Whole models against outputs from outside offchip."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile

import offchip

MODES = [
    (precision, engine, decibels)
    for precision, decibels in (("float32", 90), ("fast", 60))
    for engine in ("onnxruntime", "fused")
]
OUTPUTS = {"supertonic": "denoised_latent", "luxtts": "v"}


def expected_for(name, shared, reference):
    """Pairs of inputs and the right output."""
    for key, y in np.load(shared / "models" / name / "expected.npz").items():
        lengths = map(int, key.removeprefix("latent").split("_text")) if key != "v" else ()
        yield reference.sample_inputs(name, 0, *lengths), y


def exported(model, path):
    model.export_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    names = [y.name for y in session.get_outputs()]
    assert names == list(model.outputs)
    assert [x.name for x in session.get_inputs()] == list(model.inputs)
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


@pytest.mark.parametrize(("precision", "engine", "decibels"), MODES)
@pytest.mark.parametrize("name", OUTPUTS)
def test_reference_model(name, precision, engine, decibels, shared, reference, reference_bundle):
    model = offchip.load(reference_bundle(name), precision=precision, engine=engine, cache=False)
    for feed, expected in expected_for(name, shared, reference):
        assert reference.snr_db(expected, model.predict(feed)[OUTPUTS[name]]) >= decibels


@pytest.mark.parametrize("name", OUTPUTS)
def test_reference_export(name, shared, reference, reference_bundle, tmp_path):
    model = offchip.load(reference_bundle(name), engine="onnxruntime", cache=False)
    predict = exported(model, tmp_path / "model.onnx")
    for feed, expected in expected_for(name, shared, reference):
        assert reference.snr_db(expected, predict(feed)[OUTPUTS[name]]) >= 90


@pytest.mark.parametrize(("precision", "engine", "decibels"), MODES)
def test_mimi_streams(precision, engine, decibels, shared, reference, reference_bundle):
    expected = np.load(shared / "models/mimi/expected.npz")
    stream = offchip.load(reference_bundle("mimi"), precision=precision, engine=engine).stream()
    frames = [stream.step({"latent": x.reshape(1, 32)})["var_724"] for x in expected["latent"]]
    assert len(frames) == 40
    assert reference.snr_db(expected["var_724"].ravel(), np.ravel(frames)) >= decibels


def test_mimi_export(shared, reference, reference_bundle, tmp_path):
    expected = np.load(shared / "models/mimi/expected.npz")
    predict = exported(offchip.load(reference_bundle("mimi")), tmp_path / "mimi.onnx")
    feed, frames = reference.sample_inputs("mimi"), []
    for latent in expected["latent"]:
        outputs = predict(feed | {"latent": latent.reshape(1, 32)})
        feed |= {name: outputs[output] for output, name in reference.MIMI_FEEDBACK.items()}
        frames.append(outputs["var_724"])
    assert reference.snr_db(expected["var_724"].ravel(), np.ravel(frames)) >= 90


@pytest.mark.parametrize("engine", ["onnxruntime", "auto"])
def test_nan_in_a_cache_reads_as_zero(engine, reference, reference_bundle):
    model = offchip.load(reference_bundle("mimi"), engine=engine)
    feed = reference.sample_inputs("mimi") | {"attn0_offset": [64], "attn1_offset": [64]}
    poisoned = {name: np.full_like(x, np.nan) for name, x in feed.items() if "cache" in name}
    clean = model.predict(feed)["var_724"]
    assert np.isfinite(clean).all()
    np.testing.assert_array_equal(model.predict(feed | poisoned)["var_724"], clean)


@pytest.mark.parametrize("precision", ["fast", "float32", "declared"])
def test_silero_matches_a_mac(corpus, precision):
    folder = corpus / "silero-recorded"
    chunks = json.loads((folder / "02_pyannote_sample.json").read_text())["chunks"]
    audio = soundfile.read(folder / "02_pyannote_sample.wav", dtype="int16")[0] / 32768
    audio = np.pad(np.pad(audio, (0, -len(audio) % 4096), "edge"), (64, 0))
    stream = offchip.load(folder, precision=precision).stream()
    windows = (audio[None, i : i + 4160] for i in range(0, len(audio) - 64, 4096))
    heard = [stream.step({"audio_input": window})["vad_output"].item() for window in windows]
    errors = np.abs(np.subtract(heard, [chunk["probability"] for chunk in chunks]))
    assert errors.mean() < 0.002
    assert errors.max() < 0.06


@pytest.mark.parametrize("engine", ["onnxruntime", "fused"])
def test_basic_pitch_matches_its_onnx_twin(corpus, engine):
    seconds = np.arange(43844) / 22050
    chord = sum(np.sin(2 * np.pi * hertz * seconds) for hertz in (220, 277.2, 329.6)) / 4
    # The model takes logarithms. With nearly silent bins, even two builds of the twin disagree.
    audio = (chord + np.random.default_rng(0).normal(0, 0.3, chord.shape)).astype("f4")
    audio = audio.reshape(1, -1, 1)
    twin = onnxruntime.InferenceSession(corpus / "basic-pitch/nmp.onnx")
    names = [f"StatefulPartitionedCall:{i}" for i in range(3)]
    expected = twin.run(names, {twin.get_inputs()[0].name: audio})
    model = offchip.load(corpus / "basic-pitch/nmp.mlpackage", engine=engine)
    actual = model.predict({"input_2": audio})
    for ours, theirs in zip(actual.values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_each_package_and_its_bundle_give_the_same_results(corpus):
    pairs = [(p, p.with_suffix(".mlmodelc")) for p in sorted(corpus.glob("silero*/*.mlpackage"))]
    assert len(pairs) == 5
    rng = np.random.default_rng(0)
    for paths in pairs:
        package, bundle = map(offchip.load, paths)
        feed = {name: rng.normal(0, 0.1, spec.shape) for name, spec in package.inputs.items()}
        np.testing.assert_equal(package.predict(feed), bundle.predict(feed))
