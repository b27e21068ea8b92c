"""Judges the cases of ML Programs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pytest

from offchip.errors import UnsupportedError
from offchip.loading.choice import CompilerCrash
from tools.apple_suite.counting import Cases, Raised
from tools.apple_suite.results import Log, Outcome
from tools.apple_suite.selection import backend_of

OP_TESTS = "converters/mil/mil/ops/tests"


class ProgramCases(Cases):
    """With `may_refuse`, a model that the engine says it cannot run is not a failure."""

    def __init__(self, coremltools: Any, log: Log, *, may_refuse: bool) -> None:
        from coremltools.converters.mil import testing_utils

        super().__init__(log)
        self._may_refuse = may_refuse
        self._predicted = self._refused = self._loose = False
        model = coremltools.models.MLModel
        model.predict = self._noting_predictions(model.predict)
        testing_utils.compare_backend = self._noting_looseness(testing_utils)

    def wants(self, item: pytest.Item) -> bool:
        measures_time = item.name == "test_efficient_type_inference"  # and predicts nothing
        return "neuralnetwork" not in backend_of(item) and not measures_time

    def group(self, item: pytest.Item) -> str:
        return "fp16" if "fp16" in backend_of(item) else "fp32"

    def pytest_runtest_setup(self) -> None:
        self._predicted = self._refused = self._loose = False

    def outcome(self, failed: bool, raised: Raised | None) -> Outcome:
        if self._may_refuse and (self._refused or (raised and _is_refusal(raised.value))):
            return Outcome.REFUSED
        if failed:
            return Outcome.FAILED
        if not self._predicted:
            return Outcome.IDLE
        return Outcome.LOOSE if self._loose else Outcome.PASSED

    def _noting_predictions(self, predict: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*arguments: Any, **keywords: Any) -> Any:
            self._predicted = True
            try:
                return predict(*arguments, **keywords)
            except RuntimeError as error:  # which the test may expect, for another reason
                self._refused |= _is_refusal(error)
                raise

        return noted

    def _noting_looseness(self, testing_utils: Any) -> Callable[..., Any]:
        """Apple allows an fp16 case an error of 0.5, which an answer of zeros often meets."""
        compare = testing_utils.compare_backend

        def noted(
            mlmodel: Any,
            input_key_values: Any,
            expected_outputs: Mapping[str, Any],
            *arguments: Any,
            **keywords: Any,
        ) -> Any:
            outputs = compare(mlmodel, input_key_values, expected_outputs, *arguments, **keywords)
            for name, expected in expected_outputs.items():
                actual = testing_utils._get_coreml_out_from_dict(outputs, name)
                if isinstance(actual, np.ndarray) and not _is_tight(actual, expected):
                    self._loose = True
            return outputs

        return noted


def _is_tight(actual: Any, expected: Any) -> bool:
    expected = np.asarray(expected, float)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=0.02 * largest + 1e-3, equal_nan=True)


def _is_refusal(error: BaseException | None) -> bool:
    """offchip's error lies under Core ML's RuntimeError, and that may lie under a test's own."""
    while error and not isinstance(error, UnsupportedError):
        error = error.__cause__ or error.__context__
    return error is not None and not isinstance(error, CompilerCrash)
