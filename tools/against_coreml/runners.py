"""Gets an answer from Core ML or from offchip. An error is an answer too."""

import multiprocessing
import warnings
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import offchip
from tools.against_coreml.cases import Array

_MOST_SECONDS = 120  # for one model


@dataclass(frozen=True)
class Answer:
    outputs: dict[str, Array] = field(default_factory=dict)
    error: str | None = None


def ask_offchip(package: Path, feed: dict[str, Array]) -> Answer:
    try:
        return Answer(offchip.load(package, precision="declared", cache=False).predict(feed))
    except offchip.OffchipError as error:
        return Answer(error=str(error))


class CoreML:
    """Core ML in a process of its own, since an index out of range may crash it or hang it.

    With `stand_in`, that process has offchip at this precision in Core ML's place.
    """

    def __init__(self, stand_in: str | None) -> None:
        self._stand_in = stand_in
        self._start()

    def ask(self, package: Path, units: str, feed: dict[str, Array]) -> Answer:
        self._connection.send((package, units, feed))
        try:
            if self._connection.poll(_MOST_SECONDS):
                answer: Answer = self._connection.recv()
                return answer
            error = f"it gave no answer in {_MOST_SECONDS} s"
        except (EOFError, OSError):
            self._process.join()
            error = f"it crashed, with the status {self._process.exitcode}"
        self.close()
        self._start()
        return Answer(error=error)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._stand_in), daemon=True)
        self._process.start()
        theirs.close()
        self.devices: list[str] = self._connection.recv()


def _serve(connection: Connection, stand_in: str | None) -> None:
    if stand_in:
        offchip.patch_coremltools(force=True, precision=stand_in)
    import coremltools as ct

    devices = ct.models.MLModel.get_available_compute_devices()
    connection.send([type(device).__name__ for device in devices])
    while True:
        package, units, feed = connection.recv()
        connection.send(_predict(ct, package, units, feed))


def _predict(ct: Any, package: Path, units: str, feed: dict[str, Array]) -> Answer:
    try:
        with warnings.catch_warnings(action="ignore"):  # predict() raises a failure to load again
            model = ct.models.MLModel(str(package), compute_units=ct.ComputeUnit[units])
        return Answer({name: np.array(y) for name, y in model.predict(dict(feed)).items()})
    except Exception as error:  # coremltools raises the bare class too
        return Answer(error=str(error))
