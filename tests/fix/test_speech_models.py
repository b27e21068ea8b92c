"""Two real graphs, with stand-ins for their weights."""

import numpy as np
import pytest
from packages import predict
from repairs import accuracy, decibels

import offchip

pytestmark = pytest.mark.slow


def test_supertonic_at_fixed_shapes(fix, reference, reference_bundle):
    source, inputs = reference_bundle("supertonic"), reference.sample_inputs("supertonic", seed=3)
    shapes = {name: x.shape for name, x in inputs.items()}
    done = fix(source, processor="neural-engine", shapes=shapes)
    for chip, share in done.after.neural_engine.items():
        assert done.before.neural_engine[chip].ops["eligible"] == 0
        assert share.ops["eligible"] >= 0.9 * sum(share.ops.values())
    (expected,) = predict(source, inputs, "float32").values()
    assert accuracy(done.path, expected, **inputs) > 50


def test_mimi_streams_in_fp16(fix, shared, reference, reference_bundle):
    samples = [reference.sample_inputs("mimi", seed) for seed in range(2)]
    done = fix(reference_bundle("mimi"), samples=samples, processor="neural-engine")
    assert done.after.bytes < 0.51 * done.before.bytes
    expected = np.load(shared / "models/mimi/expected.npz")
    stream = offchip.load(done.path, precision="declared", cache=False).stream()
    for latent, audio in zip(expected["latent"][:40], expected["var_724"], strict=False):
        actual = stream.step({"latent": latent.reshape(1, 32)})["var_724"]
        assert decibels(audio.ravel(), actual.ravel()) > 40
