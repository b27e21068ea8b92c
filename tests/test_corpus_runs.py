"""Graphs from the corpus that have no recorded outputs."""

import numpy as np
import onnx
import pytest

import offchip
from offchip.inputs.made_up import made_up

DTLN = "dtln-aec-128/DTLN_AEC_128_Part1.mlpackage"
WEIGHTLESS = [
    "deepfilternet3/DeepFilterNet3_Streaming.mlmodelc",
    "fluid-tiny-ops/Argmax.mlmodelc",
    "fluid-tiny-ops/TokenDurationPrediction.mlmodelc",
    "fluid-tiny-ops/TransposeEncoder.mlmodelc",
    "kokoro-duration/kokoro_duration.mlpackage",
    "parakeet-eou-encoder/streaming_encoder.mlmodelc",
    "parakeet-eou-encoder/streaming_encoder.mlpackage",
    "parakeet-eou-small/decoder.mlmodelc",
    "parakeet-eou-small/joint_decision.mlmodelc",
    "parakeet-eou-small/parakeet_eou_preprocessor.mlmodelc",
    "syn-blockwise-blob/syn-blockwise-blob.mlmodelc",
]


def test_dtln_matches_its_tflite_twin(corpus):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    twin = litert.Interpreter(str(corpus / "dtln-aec-128/dtln_aec_128_1.tflite"))
    twin.allocate_tensors()
    inputs = {detail["name"]: detail["index"] for detail in twin.get_input_details()}
    outputs = {detail["name"]: detail["index"] for detail in twin.get_output_details()}
    model, rng = offchip.load(corpus / DTLN), np.random.default_rng(0)
    ours = theirs = np.zeros((1, 2, 128, 2), np.float32)
    for _ in range(50):
        mic, loopback = np.abs(rng.standard_normal((2, 1, 1, 257), np.float32))
        for name, value in (("input_3", mic), ("input_4", loopback), ("input_5", theirs)):
            twin.set_tensor(inputs[name], value)
        twin.invoke()
        # Only the twin squares its magnitudes itself.
        y = model.predict(
            {"mic_magnitude": mic**2, "lpb_magnitude": loopback**2, "states_in": ours}
        )
        ours, theirs = y["Identity_1"], twin.get_tensor(outputs["Identity_1"])
        np.testing.assert_allclose(y["Identity"], twin.get_tensor(outputs["Identity"]), 0, 1e-4)
        np.testing.assert_allclose(ours, theirs, 0, 1e-4)


def test_dtlns_loops_export_as_valid_onnx(corpus, tmp_path):
    offchip.load(corpus / DTLN).export_onnx(path := tmp_path / "dtln.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert "Loop" in {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize("name", WEIGHTLESS)
def test_a_weightless_graph_runs_on_random_weights(corpus, name):
    model = offchip.load(corpus / name, random_weights=True, cache=False)
    outputs = model.predict(made_up(model._loaded.interface))
    assert list(outputs) == list(model.outputs)
    assert [name for name, y in outputs.items() if not np.isfinite(y).all()] == []
