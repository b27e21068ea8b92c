"""Puts offchip where coremltools looks for the Core ML framework."""

import importlib
import importlib.machinery
import importlib.util
import sys
from dataclasses import asdict
from types import ModuleType
from typing import Any

from offchip.dropin.proxy import AssetProxy, CPUProxy, ModelProxy
from offchip.errors import InputError, listed
from offchip.loading.options import Options

_NATIVE = "coremltools.libcoremlpython"
_MACOS = (26, 0)  # the version whose models coremltools is told that it can run
_ABSENT = ("_MLComputePlanProxy", "_MLGPUComputeDeviceProxy", "_MLNeuralEngineComputeDeviceProxy")

_stand_in = ModuleType(_NATIVE)
_PROXIES = {name: type(name, (), {}) for name in _ABSENT} | {
    "_MLModelProxy": ModelProxy,
    "_MLModelAssetProxy": AssetProxy,
    "_MLCPUComputeDeviceProxy": CPUProxy,
}
vars(_stand_in).update(_PROXIES)


def patch_coremltools(*, force: bool = False, **load_options: Any) -> None:
    """Make coremltools predict with offchip, for every `MLModel` made from now on.

    Call it before or after importing coremltools. A later call replaces the options.

    Args:
        force: Whether to take over even where the real Core ML framework is present.
        load_options: As for `load`, but `precision` is "declared" and `cache` is off by default.
    """
    options = _checked(load_options)
    if not force and sys.modules.get(_NATIVE) is not _stand_in and _has_framework():
        return
    ModelProxy.options = options
    sys.modules[_NATIVE] = _stand_in
    # These modules import the proxies and the system's version by value.
    for name in ("model", "_compiled_model", "compute_plan", "compute_device", "utils"):
        names = vars(importlib.import_module(f"coremltools.models.{name}"))
        replacements: dict[str, Any] = _PROXIES | {"_macos_version": lambda: _MACOS}
        if name == "model":  # elsewhere, it guards things that do need a Mac
            replacements["_is_macos"] = lambda: True
        names.update({key: value for key, value in replacements.items() if key in names})


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    defaults = asdict(Options(precision="declared", cache=False))
    allowed = [name for name in defaults if name != "function"]  # each MLModel names its own
    if unknown := [name for name in given if name not in allowed]:
        raise InputError(
            f"patch_coremltools() has no option {listed(unknown)}, only {listed(allowed)}."
        )
    return asdict(Options(**defaults | given))


def _has_framework() -> bool:
    package = importlib.util.find_spec("coremltools")
    folders = package.submodule_search_locations if package else None
    return importlib.machinery.PathFinder.find_spec(_NATIVE, folders or []) is not None
