"""Run, check and convert models compiled for a neural processor, on machines that have none.

The names in `__all__` are the public API. Every other submodule is private.
"""

from offchip import testing
from offchip.dropin import patch_coremltools
from offchip.errors import InputError, ModelError, OffchipError, UnsupportedError
from offchip.model import Model, load
from offchip.spec import Spec
from offchip.state import State
from offchip.stream import Stream

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Model",
    "ModelError",
    "OffchipError",
    "Spec",
    "State",
    "Stream",
    "UnsupportedError",
    "load",
    "patch_coremltools",
    "testing",
]
