"""Times legacy networks on offchip, beside ONNX Runtime on their exports.

    python benchmarks/networks.py MODEL...

Each model gets random inputs of its usual shapes. A line gives the median times, and their ratio.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from contest import THREADS, Feed, Round, Step, hold, timed_round
from runtimes import in_onnxruntime

ROUNDS, CALLS = 3, 30


def main() -> None:
    import offchip
    from offchip.model import behind
    from offchip.spec import usual_shape

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="+")
    rng = np.random.default_rng(0)
    for path in parser.parse_args().models:
        model = offchip.load(path, cache=False)
        feed = {
            name: rng.random(usual_shape(spec), np.float32) * (255 if spec.image else 1)
            for name, spec in model.inputs.items()
        }
        with tempfile.TemporaryDirectory() as folder:
            model.export_onnx(export := Path(folder, "model.onnx"))
            contestants = {
                "offchip": partial(_play, partial(_in_offchip, path), feed),
                "ONNX Runtime": partial(_play, partial(_in_onnxruntime, export), feed),
            }
            ours, theirs = hold(contestants, ROUNDS).values()
        if fault := ours.fault or theirs.fault:
            raise SystemExit(f"{path}: {fault}")
        engine = behind(model).engine.name
        print(
            f"{path.name}: offchip ({engine}) {ours.seconds * 1e3:.1f} ms, ONNX Runtime"
            f" {theirs.seconds * 1e3:.1f} ms, {theirs.seconds / ours.seconds:.2f}x"
        )


def _play(load: partial[Step], feed: Feed) -> Round:
    return timed_round(load, [feed] * CALLS, checked=())


def _in_offchip(path: Path) -> Step:
    import offchip

    return offchip.load(path, threads=THREADS).predict


def _in_onnxruntime(path: Path) -> Step:
    return in_onnxruntime(path).run


if __name__ == "__main__":
    main()
