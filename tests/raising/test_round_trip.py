"""The reference models, from Core ML to ONNX and back."""

import pytest

import offchip


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mimi", "supertonic", "luxtts"])
def test_a_reference_model_survives_in_float32(name, reference, reference_bundle, tmp_path):
    bundle, feed = reference_bundle(name), reference.sample_inputs(name)
    middle, package = tmp_path / "model.onnx", tmp_path / "model.mlpackage"
    offchip.convert(bundle, middle, samples=feed)
    assert offchip.convert(middle, package, precision="float32", samples=feed).verified

    feed = reference.sample_inputs(name, seed=1, latent=45, text=23)
    expected = offchip.load(bundle, precision="float32", cache=False).predict(feed)
    actual = offchip.load(package, precision="declared", cache=False).predict(feed)
    pairs = zip(expected.values(), actual.values(), strict=True)
    least = min(reference.snr_db(wanted, found) for wanted, found in pairs if wanted.any())
    print(f"\n{name}: {least:.1f} dB")
    assert least >= 60
