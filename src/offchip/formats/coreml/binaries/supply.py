"""Lets coremltools write and open packages where its compiled libraries are missing.

That is on Windows, on ARM Linux, and on any Python that is newer than its wheels. Predictions are
left alone: `offchip.dropin` takes those over.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from offchip.formats.coreml.binaries import blobs, kmeans, package

_BLOBS, _PACKAGE, _KMEANS = "libmilstoragepython", "libmodelpackage", "_deps.kmeans1d"
_STAND_INS = {_BLOBS: blobs, _PACKAGE: package, _KMEANS: kmeans}
_EXPORTER = "converters.mil.backend.mil.load"
_HAS_KMEANS = {"_kmeans1d": kmeans, "_HAS_KMEANS1D": True}
# For each library, the modules that import from it by value, and the names that they bind.
_BOUND: dict[str, dict[str, dict[str, object]]] = {
    _BLOBS: {
        _EXPORTER: {"BlobWriter": blobs._BlobStorageWriter},
        "converters.mil.frontend.milproto.load": {"BlobReader": blobs._BlobStorageReader},
    },
    _PACKAGE: {
        "models.model": {"_ModelPackage": package.ModelPackage},
        "models.utils": {"_ModelPackage": package.ModelPackage},
    },
    _KMEANS: {
        "_deps": _HAS_KMEANS,
        "models.neural_network.quantization_utils": _HAS_KMEANS,
        "optimize.torch._utils.k_means": {"_kmeans1d": kmeans},
    },
}


def supply_binaries() -> None:
    """Import coremltools, with a stand-in for each library that it cannot load.

    It may have been imported already. A library that does load is left in its place.
    """
    for library, stand_in in _STAND_INS.items():
        if _is_absent(library):  # set first, or importing coremltools prints a warning
            sys.modules[f"coremltools.{library}"] = stand_in
    importlib.import_module("coremltools")
    for library, stand_in in _STAND_INS.items():
        if _imported(library) in (None, stand_in):
            _install(library, stand_in)
    if os.sep != "/":
        exporter = importlib.import_module(f"coremltools.{_EXPORTER}")
        if not hasattr(exporter.create_file_value_tensor, "__wrapped__"):
            vars(exporter)["create_file_value_tensor"] = _with_slashes(
                exporter.create_file_value_tensor
            )


def lacks_binaries() -> bool:
    """It answers without importing coremltools."""
    return any(map(_is_absent, _STAND_INS))


def _is_absent(library: str) -> bool:
    if (name := f"coremltools.{library}") in sys.modules:
        return sys.modules[name] is None
    found = importlib.util.find_spec("coremltools")
    roots = found.submodule_search_locations if found else None
    folders = [str(Path(root, *library.split(".")[:-1])) for root in roots or ()]
    return importlib.machinery.PathFinder.find_spec(name, folders) is None


def _imported(library: str) -> ModuleType | None:
    """A library that is there may still fail, as for want of one that it links to."""
    try:
        return importlib.import_module(f"coremltools.{library}")
    except (ImportError, OSError):
        return None


def _install(library: str, stand_in: ModuleType) -> None:
    parent, _, name = f"coremltools.{library}".rpartition(".")
    sys.modules[f"{parent}.{name}"] = stand_in
    setattr(sys.modules[parent], name, stand_in)
    for user, names in _BOUND[library].items():
        if module := sys.modules.get(f"coremltools.{user}"):  # else it will find the stand-in
            vars(module).update(names)


def _with_slashes(create: Callable[..., Any]) -> Callable[..., Any]:
    """coremltools joins a weight file's path in this system's way, but a device needs slashes."""

    @wraps(create)
    def portable(file_name: str, *arguments: Any, **keywords: Any) -> Any:
        return create(file_name.replace(os.sep, "/"), *arguments, **keywords)

    return portable
