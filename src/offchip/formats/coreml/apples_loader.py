"""Asks coremltools whether it can open a package, and load its programs op by op."""

import json
import logging
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from offchip.formats.coreml.binaries.supply import supply_binaries

# coremltools imports each of these that is installed, which takes seconds, and needs none here.
_FRAMEWORKS = ("torch", "torchvision", "torchaudio", "tensorflow", "transformers", "sklearn")


def refusal(package: Path) -> str | None:
    """What coremltools raises, if anything.

    Unless this process has it already, it runs in another, and takes its noise and memory along.
    """
    if "coremltools" not in sys.modules:
        command = [sys.executable, "-P", "-m", __name__, str(package)]  # -P: not from this folder
        try:
            answer = subprocess.run(command, capture_output=True, check=True).stdout
            found: str | None = json.loads(answer.splitlines()[-1])
            return found
        except (OSError, LookupError, ValueError, subprocess.CalledProcessError):
            pass  # this Python cannot start another, as when it is embedded in an application
    return _refusal(package)


def _refusal(package: Path) -> str | None:
    with _quietly():
        supply_binaries()
        import coremltools

        try:
            model = coremltools.models.MLModel(str(package), skip_model_load=True)
            _load(model.get_spec(), model.weights_dir)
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
    print(json.dumps(_refusal(Path(sys.argv[1]))))
