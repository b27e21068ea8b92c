"""Convert a Piper voice from ONNX to Core ML, and have the package speak a sentence.

It needs espeak-ng, which turns the text into phonemes.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download

import offchip

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SETTINGS = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())


def phonemes(text):
    """espeak-ng drops punctuation, which the voice needs for its pauses."""
    command = ["espeak-ng", "-q", "--ipa", "-v", SETTINGS["espeak"]["voice"], "--stdin"]
    clauses = []
    for words, mark in re.findall(r"([^,.;:!?]+)([,.;:!?]?)", text):
        spoken = subprocess.check_output(command, input=words, encoding="utf-8")
        clauses.append(" ".join(spoken.split()) + mark)
    return " ".join(clauses)


def inputs(text):
    """Piper wants "^" first, "$" last, and "_" between any two symbols."""
    numbers = SETTINGS["phoneme_id_map"]
    symbols = "_".join(each for each in f"^{phonemes(text)}$" if each in numbers)
    ids = np.array([[numbers[symbol][0] for symbol in symbols]])
    scales = [SETTINGS["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32(scales)}


def converted(folder):
    package = folder / "piper.mlpackage"
    if not package.exists():
        folder.mkdir(parents=True, exist_ok=True)
        offchip.convert(
            hf_hub_download(VOICES, VOICE),
            package,
            precision="float32",
            shapes={"input": (1, (1, 1024)), "input_lengths": (1,)},
            samples=inputs("Good morning."),
        )
    return package


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("text")
    cli.add_argument("out", help="the .wav file to write")
    cli.add_argument("--folder", type=Path, default=Path("converted"), help="for the package")
    args = cli.parse_args()

    audio = offchip.load(converted(args.folder)).predict(inputs(args.text))["output"].ravel()
    soundfile.write(args.out, audio, rate := SETTINGS["audio"]["sample_rate"])
    print(f"{args.out}: {len(audio) / rate:.2f} s")
