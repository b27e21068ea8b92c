"""What each MIL op means, written as its lowering to ONNX. A file holds one family."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
