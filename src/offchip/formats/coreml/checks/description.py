"""Where a model's description promises what its program does not do.

An app's code is generated from the description, while offchip goes by the program.
"""

from collections.abc import Iterator

import numpy as np

from offchip.checks.findings import Code, Finding
from offchip.formats.coreml.mil.tensors import fits
from offchip.formats.coreml.read import CoreMLModel
from offchip.spec import Spec, show_shape

CODE: Code = "description-mismatch"
_REMEDY = "Convert again with the types and shapes that you need, rather than edit the description."
_DESCRIBABLE = {np.dtype(name) for name in ("float16", "float32", "int32", "int8")}


def mismatches(model: CoreMLModel, name: str) -> Iterator[Finding]:
    """`name` is a function's."""
    description = model.description
    if description is None:
        return
    unnamed = description.signatures.get("") if name == model.default_function else None
    if (signature := description.signatures.get(name, unnamed)) is None:
        return
    for role in ("input", "output", "state"):
        for stated in getattr(signature, f"{role}s"):
            actual = getattr(model.interfaces[name], f"{role}s").get(stated.name)
            for said, found in _differences(stated, actual) if actual else ():
                message = f"It gives {role} {stated.name!r} {said}, but the program has {found}."
                yield Finding(CODE, "error", message, description.origin, _REMEDY)


def _differences(stated: Spec, actual: Spec) -> Iterator[tuple[str, str]]:
    if stated.kind != "tensor":
        return
    dtypes = {stated.dtype, actual.dtype}
    if len(dtypes) > 1 and dtypes <= _DESCRIBABLE and not stated.image:
        yield f"the type {stated.dtype}", str(actual.dtype)
    if not actual.shape:  # a scalar is described as [1]
        return
    shapes = [shape for shape in (stated.shape, *stated.enumerated) if shape and all(shape)]
    if wrong := [shape for shape in shapes if not fits(shape, actual.shape)]:
        yield f"the shape {show_shape(wrong[0])}", show_shape(actual.shape)
    for axis, ((low, high), size) in enumerate(zip(stated.ranges, actual.shape, strict=False)):
        if size is not None and (low, high) != (size, size):
            yield f"sizes from {low} to {high or 'any'} on axis {axis}", f"only {size}"
