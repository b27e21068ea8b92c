"""What coremltools calls in place of Core ML's `MLModel`."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from offchip.errors import OffchipError
from offchip.model import Model, load


class ModelProxy:
    options: ClassVar[dict[str, Any]] = {}

    def __init__(self, path: str, units: str, function: str, hints: Any, asset: Any = None) -> None:
        self._path, self._function = path, function or None

    @cached_property
    def _model(self) -> Model:
        return load(self._path, function=self._function, **self.options)

    def predict(self, inputs: dict[str, Any], state: Any = None) -> dict[str, Any]:
        try:
            outputs = self._model.predict(inputs, state)
        except OffchipError as error:
            raise RuntimeError(str(error)) from error
        return {n: np.atleast_1d(y) if isinstance(y, np.ndarray) else y for n, y in outputs.items()}

    def batchPredict(self, batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [self.predict(inputs) for inputs in batch]

    @staticmethod
    def maximum_supported_specification_version() -> int:
        return 10

    @staticmethod
    def auto_set_specification_version(spec: bytes) -> bytes:
        return spec
