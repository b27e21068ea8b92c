"""Asks coremltools whether it can open a package, and load its programs op by op."""

import importlib
import json
import logging
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from offchip.formats.coreml.binaries.supply import supply_binaries

# coremltools imports each of these that is installed, which takes seconds, and needs none here.
_FRAMEWORKS = ("torch", "torchvision", "torchaudio", "tensorflow", "transformers", "sklearn")
_MOST_BYTES_HERE, _MOST_BYTES_KEPT = 2**26, 2**16  # of a package, and of one weight


def refusal(package: Path) -> str | None:
    """What coremltools raises, if anything.

    It runs in another process, and takes its noise and memory along, unless this one has it
    already and the package is small.
    """
    is_large = sum(file.stat().st_size for file in package.rglob("*.bin")) > _MOST_BYTES_HERE
    if is_large or "coremltools" not in sys.modules:
        command = [sys.executable, "-P", "-m", __name__, str(package)]  # -P: not from this folder
        try:
            answer = subprocess.run(command, capture_output=True, check=True).stdout
            found: str | None = json.loads(answer.splitlines()[-1])
            return found
        except (OSError, LookupError, ValueError, subprocess.CalledProcessError):
            pass  # this Python cannot start another, as when it is embedded in an application
    return _refusal(package)


def _refusal(package: Path, *, owns_process: bool = False) -> str | None:
    with _quietly():
        supply_binaries()
        import coremltools

        try:
            model = coremltools.models.MLModel(str(package), skip_model_load=True)
            spec = model.get_spec()
            if owns_process and b"sparse" not in spec.SerializeToString():  # it counts their masks
                _forget_weights()
            _load(spec, model.weights_dir)
        except Exception as error:  # its exceptions share no base class
            return f"{type(error).__name__}: {error}"
    return None


def _load(spec: Any, weights: str) -> None:
    from coremltools.converters.mil.frontend.milproto.load import load

    from offchip.formats.coreml.containers.kinds import stages_of

    for stage in stages_of(spec):
        _load(stage, weights)
    if spec.HasField("mlProgram"):
        load(spec, spec.specificationVersion, weights)._check_early_error_out_for_invalid_program()


def _forget_weights() -> None:
    """Have the loader read each weight, but keep only its type. It would hold them all twice."""
    loader: Any = importlib.import_module("coremltools.converters.mil.frontend.milproto.load")
    if (read := getattr(loader, "_load_value", None)) is None:
        return

    def read_and_forget(context: Any, value_spec: Any) -> Any:
        value = read(context, value_spec)
        if not isinstance(value, np.ndarray) or value.nbytes <= _MOST_BYTES_KEPT:
            return value
        if value.dtype.kind != "f" and value.itemsize > 1:  # indices, which it may work with
            return value
        getattr(context, "blob_reader_from_filename", {}).clear()  # each keeps its file mapped
        return np.broadcast_to(np.ones((), value.dtype), value.shape)

    loader._load_value = read_and_forget


@contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("coremltools")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.disabled = was_disabled


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(_FRAMEWORKS))  # type: ignore[arg-type]
    print(json.dumps(_refusal(Path(sys.argv[1]), owns_process=True)))
