"""Three speech graphs, built as bundles that run, with seeded stand-ins for their weights.

The graphs are FluidInference's, and are not part of this project. Each is the `model.mil` of a
bundle on the Hugging Face Hub, saved beside the checkout as ../shared/models/NAME/model.mil:

    mimi        FluidInference/pocket-tts-coreml     mimi_decoder.mlmodelc
    supertonic  FluidInference/supertonic-3-coreml   the vector estimator with int8 weights
    luxtts      FluidInference/luxtts-coreml         ane/FmDecoder.mlmodelc

Each conversion names a graph's outputs anew, so a later upload may need other names here.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reference import mil_text
from reference.weights import write_weights

GRAPHS = Path(__file__).resolve().parents[3] / "shared" / "models"
NAMES = ("mimi", "supertonic", "luxtts")
MIMI_FEEDBACK = {
    "var_77": "upsample_partial",
    "var_210": "attn0_cache",
    "var_741": "attn0_offset",
    "var_400": "attn1_cache",
    "var_744": "attn1_offset",
    "var_542": "conv0_prev",
    "var_565": "convtr0_partial",
    "var_585": "res0_conv0_prev",
    "var_621": "convtr1_partial",
    "var_641": "res1_conv0_prev",
    "var_677": "convtr2_partial",
    "var_697": "res2_conv0_prev",
    "var_725": "conv_final_prev",
}
_SETTINGS = {"current_step": 2, "total_step": 8, "t": 0.25, "guidance_scale": 3}


def build(name: str, folder: Path, seed: int = 0) -> Path:
    """Write folder/NAME.mlmodelc, unless a finished one is there, and return its path."""
    bundle = folder / f"{name}.mlmodelc"
    if not (bundle / "model.mil").exists():
        text = _graph(name)
        (bundle / "weights").mkdir(parents=True, exist_ok=True)
        write_weights(mil_text.parse(text).ops, bundle / "weights" / "weight.bin", seed)
        (bundle / "model.mil").write_text(text)
    return bundle


def sample_inputs(
    name: str, seed: int = 0, latent: int = 128, text: int = 128
) -> dict[str, NDArray[Any]]:
    """Inputs in the range that the model meets in use. `latent` and `text` are flexible lengths."""
    rng, feed = np.random.RandomState(seed), {}
    for key, _, declared in mil_text.parse(_graph(name)).inputs:
        length = text if key.startswith("text") else latent
        shape = [length if size is None else size for size in declared]
        feed[key] = x = rng.standard_normal(shape).astype(np.float32)
        if name == "mimi" and key != "latent":  # its state starts at zero
            x[...] = 0
        elif key.endswith("_mask"):
            is_real = np.arange(shape[-1]) < 0.9 * shape[-1]
            x[...] = ~is_real if key == "padding_mask" else is_real
        elif key in _SETTINGS:
            x[...] = _SETTINGS[key]
    return feed


def snr_db(expected: ArrayLike, actual: ArrayLike) -> float:
    signal, found = np.asarray(expected, np.float64), np.asarray(actual)
    assert signal.shape == found.shape, f"{found.shape} is not {signal.shape}"
    noise = np.sum((signal - found) ** 2)
    return float(10 * np.log10(np.sum(signal**2) / np.maximum(noise, 1e-30)))


def _graph(name: str) -> str:
    path = GRAPHS / name / "model.mil"
    if not path.is_file():
        raise SystemExit(f"{path} is missing. {__file__} says where to get it.")
    return mil_text.without_table_bars(path.read_text())
