"""Puts offchip where coremltools looks for the Core ML framework."""

import importlib
import importlib.machinery
import importlib.util
import sys
from dataclasses import asdict
from types import ModuleType
from typing import Any

from offchip.dropin.proxy import AssetProxy, CPUProxy, ModelProxy
from offchip.errors import InputError, UnsupportedError, listed
from offchip.formats.coreml.binaries.supply import supply_binaries
from offchip.loading.options import Options

_NATIVE = "coremltools.libcoremlpython"
_TESTED_VERSION = "9.0"
_MACOS = (26, 0)  # the version whose models coremltools is told that it can run
_ABSENT = ("_MLComputePlanProxy", "_MLGPUComputeDeviceProxy", "_MLNeuralEngineComputeDeviceProxy")

_stand_in = ModuleType(_NATIVE)
_PROXIES = {name: type(name, (), {}) for name in _ABSENT} | {
    "_MLModelProxy": ModelProxy,
    "_MLModelAssetProxy": AssetProxy,
    "_MLCPUComputeDeviceProxy": CPUProxy,
}
vars(_stand_in).update(_PROXIES)

_REPLACEMENTS = _PROXIES | {"_macos_version": lambda: _MACOS, "_is_macos": lambda: True}
# The modules of `coremltools.models` that import these names by value. Outside `model`,
# `_is_macos` guards things that do need a Mac.
_PATCHED = {
    "model": ("_MLModelProxy", "_MLModelAssetProxy", "_is_macos", "_macos_version"),
    "_compiled_model": ("_MLModelProxy", "_macos_version"),
    "compute_plan": ("_MLModelProxy", "_MLComputePlanProxy"),
    "compute_device": (
        "_MLModelProxy",
        "_MLCPUComputeDeviceProxy",
        "_MLGPUComputeDeviceProxy",
        "_MLNeuralEngineComputeDeviceProxy",
    ),
    "utils": ("_macos_version",),
}


def patch_coremltools(*, force: bool = False, **load_options: Any) -> None:
    """Make coremltools predict with offchip, for every `MLModel` made from now on.

    Where coremltools lacks its compiled libraries, as on Windows, it also gets stand-ins for
    those, with which it can convert, save and open models.

    Call it before or after importing coremltools. A later call replaces the options.

    Args:
        force: Whether to take over even where the real Core ML framework is present.
        load_options: As for `load`, but `precision` is "declared" and `cache` is off by default.

    Raises:
        UnsupportedError: If this version of coremltools lacks a name that has to be replaced.
    """
    options = _checked(load_options)
    if not force and sys.modules.get(_NATIVE) is not _stand_in and _has_framework():
        return
    # Set first, or importing coremltools prints a warning for each proxy.
    before, sys.modules[_NATIVE] = sys.modules.get(_NATIVE), _stand_in
    try:
        supply_binaries()
        modules = {name: _module_to_patch(name) for name in _PATCHED}
    except UnsupportedError:
        del sys.modules[_NATIVE]
        if before:
            sys.modules[_NATIVE] = before
        raise
    ModelProxy.options = options
    for name, module in modules.items():
        vars(module).update({key: _REPLACEMENTS[key] for key in _PATCHED[name]})


def _module_to_patch(name: str) -> ModuleType:
    """The names are private to coremltools. If one has gone, a patch would only seem to work."""
    package, path = importlib.import_module("coremltools"), f"coremltools.models.{name}"
    if importlib.util.find_spec(path) is None:
        missing = [path]
    else:
        module = importlib.import_module(path)
        if not (missing := [f"{path}.{key}" for key in _PATCHED[name] if key not in vars(module)]):
            return module
    raise UnsupportedError(
        f"offchip cannot stand in for Core ML in coremltools {package.__version__}, which has no"
        f" {' or '.join(missing)}.",
        remedy=f"Install coremltools {_TESTED_VERSION}, or a newer offchip.",
    )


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
