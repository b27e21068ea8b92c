"""Puts offchip where coremltools looks for the Core ML framework."""

import sys
from types import ModuleType
from typing import Any

from offchip.dropin.proxy import ModelProxy

_NATIVE = "coremltools.libcoremlpython"
_EMPTY = (
    "ModelAsset",
    "ComputePlan",
    *(f"{d}ComputeDevice" for d in ("CPU", "GPU", "NeuralEngine")),
)
_PROXIES = {"_MLModelProxy": ModelProxy} | {f"_ML{n}Proxy": type(n, (), {}) for n in _EMPTY}


def patch_coremltools(**load_options: Any) -> None:
    """Make coremltools' `predict` run on offchip."""
    ModelProxy.options = {"precision": "declared", "cache": False} | load_options
    native = sys.modules[_NATIVE] = ModuleType(_NATIVE)
    vars(native).update(_PROXIES)
    from coremltools.models import _compiled_model, model, utils

    for module in (model, _compiled_model):
        vars(module).update(_PROXIES)
    for module in (model, _compiled_model, utils):
        module._macos_version = lambda: (26, 0)
    model._is_macos = lambda: True
