"""Kokoro, a text-to-speech model from the Hugging Face Hub, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from ryzen.tools import decibels

import offchip

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
PHONEMES = [0, 81, 83, 16, 53, 65, 156, 102, 53, 16, 44, 123, 156, 43, 135, 56, 4, 0]


def cut_at_its_spectrum(path, folder):
    """The spectrum becomes the last output, and what read it reads the last input instead."""
    model = onnx.load(path)
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    given, stft.output[0] = stft.output[0], "spectrum"
    for values, name in (model.graph.input, given), (model.graph.output, "spectrum"):
        values.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, None, 11, 2])
        )
    onnx.save(model, cut := folder / "cut.onnx")
    return cut


@pytest.mark.slow
def test_kokoro_agrees_on_both_sides_of_its_phase(tmp_path):
    """The phase of a nearly empty bin is noise, so two sound runs differ from there on.

    The model is therefore also cut at its spectrum, and both runtimes are given the same one.
    """
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download(*KOKORO)
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    inputs = {"input_ids": np.array([PHONEMES]), "style": style, "speed": np.float32([1])}
    whole = offchip.load(path, cache=False).predict(inputs)["waveform"]

    cut = cut_at_its_spectrum(path, tmp_path)
    session = onnxruntime.InferenceSession(cut)
    given = session.get_inputs()[-1].name
    frames = whole.shape[1] // 5 + 1  # its hop is 5 samples
    inputs[given] = np.ones((1, frames, 11, 2), np.float32)
    (inputs[given],) = session.run(["spectrum"], inputs)
    (waveform,) = session.run(["waveform"], inputs)

    actual = offchip.load(cut, cache=False).predict(inputs)
    assert decibels(actual["spectrum"], inputs[given]) > 50
    assert decibels(actual["waveform"], waveform) > 80
    assert whole.shape == waveform.shape
    assert np.isfinite(whole).all()
