"""Judges the cases of neuralnetwork models, and of classic ones such as trees.

A case counts if it asks something other than an ML Program for a prediction, or if offchip refuses
to compile its model. It passes only if it gets a prediction.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import offchip
from tools.apple_suite.counting import Cases, Raised
from tools.apple_suite.programs import OP_TESTS
from tools.apple_suite.results import Log, Outcome, Result
from tools.apple_suite.selection import backend_of

GROUPS = {
    "layers": ["test/neural_network/test_numpy_nn_layers.py"],
    "ops": [f"{OP_TESTS}/iOS14"],
    "torch": ["converters/mil/frontend/torch/test/test_torch_ops.py"],
    "api": [
        "test/neural_network/test_compiled_model.py",
        "test/neural_network/test_custom_neural_nets.py",
        "test/neural_network/test_model.py",
        "test/neural_network/test_nn_builder.py",
        "test/neural_network/test_quantization.py",
        "test/neural_network/test_simple_nn_inference.py",
        "test/api/test_api_examples.py",
        "test/modelpackage",
        "converters/mil/test_inputs_outputs_shape.py",
        "converters/mil/backend/nn",
    ],
    "classic": ["test/sklearn_tests", "test/xgboost_tests", "test/pipeline"],
}


class LegacyCases(Cases):
    def __init__(
        self, coremltools: Any, log: Log, groups: Sequence[str], slow: bool, zeros: bool
    ) -> None:
        super().__init__(log)
        self._slow, self._zeros = slow, zeros
        self._asked = self._answered = self._refused = False
        models = coremltools.models
        for kind in (models.MLModel, models.CompiledMLModel):
            kind.predict = self._noting_predictions(kind.predict)
        models.neural_network.quantization_utils._macos_version = models.utils._macos_version
        if "classic" in groups:
            from coremltools.test import utils

            utils.load_boston = _made_up_houses

    def wants(self, item: pytest.Item) -> bool:
        if item.get_closest_marker("slow") and not self._slow:
            return False
        if self.group(item) in ("ops", "torch"):
            return "neuralnetwork" in backend_of(item)
        return "mlprogram" not in item.name and not item.name.startswith("test_state")

    def group(self, item: pytest.Item) -> str:
        return _group_of(item.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            error = str(report.longrepr).splitlines()[-1]
            self.log.add(Result(_group_of(report.nodeid), Outcome.BROKEN, report.nodeid, error))

    def pytest_runtest_setup(self) -> None:
        self._asked = self._answered = self._refused = False

    def outcome(self, failed: bool, raised: Raised | None) -> Outcome:
        if failed or self._refused:
            reached_offchip = self._asked or (raised and _failed_to_compile(raised))
            return Outcome.FAILED if reached_offchip else Outcome.BROKEN
        return Outcome.PASSED if self._answered else Outcome.IDLE

    def _noting_predictions(self, predict: Callable[..., Any]) -> Callable[..., Any]:
        def noted(model: Any, *arguments: Any, **keywords: Any) -> Any:
            if hasattr(model, "_spec") and _is_program(model._spec):
                return predict(model, *arguments, **keywords)
            self._asked = True
            try:
                outputs = predict(model, *arguments, **keywords)
            except RuntimeError as error:  # some tests swallow it
                self._refused |= isinstance(error.__cause__, offchip.UnsupportedError)
                raise
            self._answered = True
            return _wiped(outputs) if self._zeros else outputs

        return noted


def _group_of(case: str) -> str:
    return next((name for name, paths in GROUPS.items() if case.startswith(tuple(paths))), "other")


def _failed_to_compile(raised: Raised) -> bool:
    if "only a Mac" in raised.exconly():  # it asked for a compute plan, which is no prediction
        return False
    package = Path(offchip.__file__).parent
    return any(Path(frame.path).is_relative_to(package) for frame in raised.traceback)


def _is_program(spec: Any) -> bool:
    """Whether the model is an ML Program, or a pipeline of nothing else."""
    kind = spec.WhichOneof("Type")
    if kind == "pipeline":
        return all(map(_is_program, spec.pipeline.models))
    return bool(kind == "mlProgram")


def _wiped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _wiped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_wiped(item) for item in value]
    if isinstance(value, np.ndarray):
        return np.zeros_like(value)
    is_image = hasattr(value, "point")
    return value.point(lambda _: 0) if is_image else type(value)()


def _made_up_houses() -> dict[str, Any]:
    """Rows with the columns of the housing table that Apple's tests would download.

    The tests fit a model and compare Core ML with the library that fitted it, so any rows will do.
    """
    ranges = {
        "CRIM": (0, 20), "ZN": (0, 100), "INDUS": (0.5, 28), "CHAS": (0, 1), "NOX": (0.4, 0.9),
        "RM": (3.5, 8.8), "AGE": (3, 100), "DIS": (1, 12), "RAD": (1, 24), "TAX": (187, 711),
        "PTRATIO": (12.6, 22), "B": (0.3, 397), "LSTAT": (1.7, 38),
    }  # fmt: skip
    rng, rows, column = np.random.default_rng(0), 506, list(ranges).index
    low, high = np.array(list(ranges.values())).T
    unit = rng.beta(2, 3, (rows, len(ranges)))
    data = np.round(low + unit * (high - low), 3)
    data[:, column("CHAS")] = rng.random(rows) < 0.1
    data[:, column("RAD")] = rng.choice([1, 2, 3, 4, 5, 6, 7, 8, 24], rows)
    rooms, status, crime = (unit[:, column(name)] for name in ("RM", "LSTAT", "CRIM"))
    price = 22 + 35 * rooms - 25 * status - 8 * crime + rng.normal(0, 3, rows)
    return {
        "data": data,
        "target": price.clip(5, 50).round(1),
        "feature_names": np.array(list(ranges)),
    }
