"""How long reading, loading and starting take.

    python benchmarks/loading.py

It needs third parties' models in ../shared: the LuxTTS graph, and Silero's voice detector.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import offchip
from offchip.formats.coreml.read import read
from offchip.spec import usual_shape

SHARED = Path(__file__).resolve().parents[2] / "shared"
LAYER = """
tensor<fp32, [8]> b{i} = const()[val = tensor<fp32, [8]>([{bias}])];
tensor<fp32, [4, 8]> a{i} = add(x = x{i}, y = b{i});
tensor<fp32, [8, 4]> t{i} = transpose(x = a{i}, perm = tensor<int32, [2]>([1, 0]));
tensor<fp32, [8, 4]> s{i} = tanh(x = t{i});
tensor<fp32, [4, 8]> x{j} = reshape(x = s{i}, shape = tensor<int32, [2]>([4, 8]));
"""


def seconds(action: Callable[..., object], *args: object, **kwargs: object) -> float:
    started = time.perf_counter()
    action(*args, **kwargs)
    return time.perf_counter() - started


def parsing() -> None:
    path = SHARED / "models/luxtts/model.mil"
    print(f"parse luxtts: {statistics.median(seconds(read, path) for _ in range(5)):.2f} s")


def scaling(scratch: Path) -> None:
    times = []
    for layers in (10, 500, 5000):  # the first only pays for the imports
        biases = (", ".join([float(i).hex()] * 8) for i in range(layers))
        body = "".join(LAYER.format(i=i, j=i + 1, bias=b) for i, b in enumerate(biases))
        header = "program(1.3) { func main<ios17>(tensor<fp32, [4, 8]> x0)"
        (scratch / "model.mil").write_text(f"{header} {{ {body} }} -> (x{layers}); }}")
        times.append(seconds(offchip.load, scratch / "model.mil", cache=False))
    _, few, many = times
    print(f"load 2,500 ops: {few:.2f} s; 25,000 ops: {many:.2f} s; {many / few:.1f} times")


def starting(scratch: Path) -> None:
    bundle = SHARED / "corpus/coreml/silero-recorded"
    specs = offchip.load(bundle).inputs
    zeros: dict[str, Any] = {k: np.zeros(usual_shape(s), np.float32) for k, s in specs.items()}
    np.savez(scratch / "in.npz", **zeros)
    bare = [sys.executable, "-c", "import numpy, onnxruntime"]
    ours = [sys.executable, "-m", "offchip", "run", bundle, "-i", scratch / "in.npz"]
    turns = [
        [seconds(subprocess.run, c, check=True, capture_output=True) for c in (bare, ours)]
        for _ in range(9)
    ]
    imports, run = map(statistics.median, zip(*turns, strict=True))
    print(f"repeat run of Silero: {run:.2f} s, {run / imports:.1f} times the bare imports")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OFFCHIP_CACHE"] = str(Path(folder, "cache"))
        parsing()
        scaling(Path(folder))
        starting(Path(folder))
