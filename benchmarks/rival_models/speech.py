"""Speech models, in the files that their makers publish."""

import importlib.metadata
import shutil
import sys
from pathlib import Path

import numpy as np
import runtimes
import torch
from contest import Array, Feed, Step
from huggingface_hub import hf_hub_download

VOICES = {
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def build_voice(name: str, folder: Path) -> Step:
    path = shutil.copyfile(hf_hub_download(*VOICES[name]), folder / "published.onnx")
    run = runtimes.in_onnxruntime(path).run
    return lambda feed: run(feed)[0]


def build_detector(folder: Path, core_ml_model: Path) -> Step:
    """Silero's detector of voice activity."""
    if not core_ml_model.is_dir():
        sys.exit(f"{core_ml_model} is missing. Say where it is with --silero.")
    shutil.copytree(core_ml_model, folder / "model.mlpackage")
    data = Path(str(importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data")))
    for name in ("published", "one-thread"):  # Silero's own wrapper uses one thread
        shutil.copyfile(data / "silero_vad.onnx", folder / f"{name}.onnx")
        shutil.copyfile(data / "silero_vad_16k_op15.onnx", folder / f"{name}-16k.onnx")
    model, state = torch.jit.load(data / "silero_vad.jit")._model, torch.zeros(2, 1, 128)

    def reference(feed: Feed) -> Array:
        result, state[:] = model(torch.from_numpy(feed["audio_input"]), state)
        return np.asarray(result)

    return reference
