"""Run, check and convert models compiled for a neural processor, on machines that have none.

The names in `__all__` are the public API. Every other submodule is private.
"""

import os
from importlib import import_module

TYPE_CHECKING = False  # `typing` alone takes longer to import than the rest of this file
if TYPE_CHECKING:
    from offchip import testing
    from offchip.dropin import patch_coremltools
    from offchip.editing.compress import compress
    from offchip.editing.convert import convert
    from offchip.editing.fix import fix
    from offchip.errors import (
        InputError,
        ModelError,
        OffchipError,
        UnsupportedError,
        VerificationError,
    )
    from offchip.model import Model, load
    from offchip.spec import Spec
    from offchip.state import State
    from offchip.stream import Stream

# ONNX Runtime's own builds report usage to Microsoft, unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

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
    "VerificationError",
    "compress",
    "convert",
    "fix",
    "load",
    "patch_coremltools",
    "testing",
]

# Each name is imported when it is first used, so that the command is ready for Ctrl-C at once.
_HOMES = {
    **dict.fromkeys(("InputError", "ModelError", "OffchipError", "UnsupportedError"), "errors"),
    **dict.fromkeys(("Model", "load"), "model"),
    "Spec": "spec",
    "State": "state",
    "Stream": "stream",
    "VerificationError": "errors",
    "compress": "editing.compress",
    "convert": "editing.convert",
    "fix": "editing.fix",
    "patch_coremltools": "dropin",
}
_MODULES = ("errors", "testing")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return found
