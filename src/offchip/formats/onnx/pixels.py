"""Notes in an export which inputs were images, so that pictures reach them as they did before."""

from dataclasses import replace
from typing import get_args

import onnx
import onnx_ir as ir

from offchip.spec import ImageFormat, Interface, Spec

_KEY = "offchip.pixels."  # and then the input's name


def note_pixels(model: ir.Model, interface: Interface) -> None:
    for spec in interface.inputs.values():
        if colours := spec.image or spec.pixels:
            model.metadata_props[_KEY + spec.name] = colours


def with_noted_pixels(spec: Spec, model: onnx.ModelProto) -> Spec:
    if spec.shape is None or len(spec.shape) != 4:
        return spec
    noted = {entry.value for entry in model.metadata_props if entry.key == _KEY + spec.name}
    return replace(spec, pixels=next((x for x in get_args(ImageFormat) if x in noted), None))
