"""Builds the files for rivals.py: a folder for each model, in the form that each runtime likes.

A builder gives a reference: a function from one call's inputs to the right output.
"""

from pathlib import Path

import torch
from contest import Feed, Step

from rival_models import encoders, llama, speech


def build(name: str, folder: Path, example: Feed, silero: Path) -> Step:
    torch.set_grad_enabled(False)
    if name in llama.BITS:
        return llama.build(folder, llama.BITS[name])
    if name in speech.VOICES:
        return speech.build_voice(name, folder)
    if name == "vad":
        return speech.build_detector(folder, silero)
    return encoders.build(name, folder, example)
