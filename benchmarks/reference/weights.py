"""Writes the weight file of a reference graph, with stand-ins for its trained weights."""

import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reference.mil_text import DTYPES, RECORD_BYTES, Blob, Op

_TYPE_CODES = {"fp16": 1, "fp32": 2, "int8": 4}
_SENTINEL, _VERSION = 0xDEADBEEF, 2
_CODE_SPREAD = 40  # the standard deviation of int8 codes


def write_weights(ops: Iterable[Op], path: Path, seed: int) -> None:
    rng = np.random.RandomState(seed)  # whose numbers stay the same from one NumPy to the next
    blobs = [(op, key, x) for op in ops for key, x in op.arguments.items() if isinstance(x, Blob)]
    with path.open("wb") as file:
        file.write(struct.pack("<II", len(blobs), _VERSION).ljust(RECORD_BYTES, b"\0"))
        for op, argument, blob in blobs:
            data = _stand_in(op, argument, rng).astype(DTYPES[blob.dtype]).tobytes()
            start = blob.offset + RECORD_BYTES
            record = struct.pack("<IIQQ", _SENTINEL, _TYPE_CODES[blob.dtype], len(data), start)
            file.seek(blob.offset)
            file.write(record.ljust(RECORD_BYTES, b"\0") + data)


def _stand_in(op: Op, argument: str, rng: np.random.RandomState) -> NDArray[Any]:
    """Values that keep activations near 1, and let every branch affect the output."""
    name, blob = op.outputs[0].name, op.arguments[argument]
    shape, size = blob.shape, int(np.prod(blob.shape))
    values: Any
    if blob.dtype == "int8":
        values = np.clip(rng.normal(0, _CODE_SPREAD, shape), -127, 127).round()
    elif argument == "scale":
        fan_in = np.prod(op.arguments["data"].shape[1:]) if "weight" in name else 1
        gain = 2.0 if re.search("W_query|W_key", name) else 1.0
        values = gain * rng.uniform(0.5, 1, shape) / _CODE_SPREAD / np.sqrt(fan_in)
    elif "increments" in name or name.endswith("_promoted"):
        values = np.arange(size).reshape(shape)
    elif re.search("freqs|omegas|theta", name):
        values = (1e4 ** -np.linspace(0, 1, size, endpoint=False)).reshape(shape)
    elif name == "var_212" or re.fullmatch(r"linear_\d+_bias_0", name):
        values = np.zeros(shape)
    elif "pos_basis" in name:  # a function of the distance between query and key
        at = np.arange(shape[-1])
        table = rng.normal(0, 0.3, (shape[1], 2 * len(at) - 1))
        values = table[None, :, at[None] - at[:, None] + len(at) - 1]
    elif re.search(r"norm\d?_weight|emb_std", name):
        values = rng.uniform(0.8, 1.2, shape)
    elif re.search("scale(_to_fp16)?$", name):
        values = rng.uniform(0.3, 0.7, shape)
    elif "weight" in name and "bias" not in name:
        fan_in = size / shape[0]
        if "convtr" in name:  # two taps of each input channel reach an output sample
            fan_in = 2 if "upsample" in name else 2 * shape[0]
        gain = 1.5 if "self_attn_in_proj" in name else 0.8
        values = rng.normal(0, gain / np.sqrt(fan_in), shape)
    else:
        values = rng.normal(0, 0.05, shape)
    return np.asarray(values)
