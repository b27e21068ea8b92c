"""Loads a model in ONNX Runtime or OpenVINO, on the contest's threads and in float32."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from contest import THREADS, Array, Feed

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Loaded(NamedTuple):
    inputs: list[str]
    run: Callable[[Feed], Sequence[Array]]  # gives the outputs that were asked for, or else all


def in_onnxruntime(path: Path, outputs: Sequence[str] = (), threads: int = THREADS) -> Loaded:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    wanted = list(outputs) or None
    return Loaded([x.name for x in session.get_inputs()], lambda feed: session.run(wanted, feed))


def in_openvino(path: Path, outputs: Sequence[str] = (), *, tuned: bool = False) -> Loaded:
    """If `tuned`, it keeps the compiled model for the next start, and does not copy inputs."""
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    if tuned:
        config |= {"PERFORMANCE_HINT": "LATENCY", "CACHE_DIR": os.environ["OPENVINO_CACHE"]}
    model = import_openvino().Core().compile_model(path, "CPU", config)
    request, wanted = model.create_infer_request(), outputs or range(len(model.outputs))

    def run(feed: Feed) -> list[Array]:
        results = request.infer(feed, share_inputs=tuned)
        return [results[output] for output in wanted]

    return Loaded([x.any_name for x in model.inputs], run)


def import_openvino() -> ModuleType:
    """Without its telemetry, for which it then uses a stub."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    module: ModuleType = openvino
    return module
