"""A network's inputs and outputs: from the types that it declares to its own tensors, and back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offchip.base.origin import Origin
from offchip.errors import ModelError, brief
from offchip.formats.coreml.containers.description import Description, Signature
from offchip.formats.coreml.interface import interface_of
from offchip.formats.coreml.legacy.shapes import product, reshaped, sizes, squeezed, with_rank
from offchip.formats.coreml.legacy.translation import Tensor, Translation, as_float
from offchip.formats.coreml.mil.tensors import check_size, fits
from offchip.formats.coreml.mil_builder import Var
from offchip.formats.coreml.stage import Stage
from offchip.spec import COLOUR, Interface, Shape, Spec, show_shape, usual_shape


@dataclass(frozen=True)
class ShapeMapping:
    """Which inputs are given five axes. The others enter as they are, an image with four."""

    arrays: bool
    images: bool


def signature_of(description: Description) -> Signature:
    signature = next(iter(description.signatures.values()))
    for role, specs in ("input", signature.inputs), ("output", signature.outputs):
        names = [spec.name for spec in specs]
        if not names or len(set(names)) < len(names):
            cause = f"gives two {role}s one name" if names else f"lists no {role}s"
            raise ModelError(f"{description.origin} {cause}.", file=description.origin)
    return signature


def with_inputs(description: Description, inputs: Sequence[Spec]) -> Description:
    signature = replace(signature_of(description), inputs=tuple(inputs))
    return replace(description, signatures={"": signature})


def take_inputs(network: Translation, description: Description, mapping: ShapeMapping) -> None:
    signature = signature_of(description)
    network.mb.reserve(*(spec.name for spec in (*signature.inputs, *signature.outputs)))
    for spec in signature.inputs:
        with network.at(Origin("input", spec.name)):
            dtype = "int32" if spec.dtype.kind == "i" else "fp32"
            given = network.mb.input(spec.name, dtype, _allowed_shape(spec))
            x = as_float(given)
            if spec.image:
                network.values[spec.name] = Tensor(x, 5 if mapping.images else 4)
            elif mapping.arrays:
                network.values[spec.name] = Tensor(_as_planes(x), 5)
            else:
                network.values[spec.name] = Tensor(with_rank(x, 1), max(x.rank, 1))
            network.inputs[spec.name] = given, network.values[spec.name]


def scale_image(
    network: Translation, spec: Spec, scale: float, colours: Sequence[float], grey: float
) -> None:
    """pixel * scale + bias. `colours` has the biases of red, green and blue."""
    biases = [grey] if spec.image not in COLOUR else colours[:: -1 if spec.image == "BGR" else 1]
    x, rank = network.read(spec.name)
    if scale != 1:
        x = x * float(scale)
    if any(biases):
        x = x + np.array(biases, np.float32).reshape(-1, 1, 1)
    network.values[spec.name] = Tensor(x, rank)


def finished(network: Translation, description: Description, mapping: ShapeMapping) -> Stage:
    """A classifier's description must have its labels, and the name of its scores."""
    signature = signature_of(description)
    outputs = {}
    for spec in signature.outputs:
        with network.at(Origin("output", spec.name)):
            if spec.name in network.inputs:
                outputs[spec.name] = _passed_on(network, spec.name)
            elif spec.kind == "tensor":
                y = _output(network, spec, mapping)
                (outputs[spec.name],) = network.mb.op("identity", {"x": y}, names=[spec.name])
    if any(spec.kind != "tensor" for spec in signature.outputs):
        with network.at(Origin("classifier", description.scores)):
            scores = _scores(network, description)
        outputs[scores.name] = scores
        description = replace(description, scores=scores.name)
    function = network.mb.function(outputs)
    description = with_inputs(description, list(map(_with_default_listed, signature.inputs)))
    interface, classifier = interface_of(function, network.file, description)
    interface = Interface(
        _with_doubles(interface.inputs, signature.inputs),
        _with_doubles(interface.outputs, signature.outputs),
    )
    return Stage(network.file, function, interface, classifier)


def _with_doubles(specs: Mapping[str, Spec], declared: Sequence[Spec]) -> dict[str, Spec]:
    """Most networks declare float64, though they compute in float32."""
    doubles = {spec.name: spec.dtype for spec in declared if spec.dtype == np.float64}
    return {name: replace(s, dtype=doubles.get(name, s.dtype)) for name, s in specs.items()}


def _allowed_shape(spec: Spec) -> Shape:
    """With None for each size that may vary."""
    if spec.dtype.kind not in "if":
        raise ValueError("a network takes only arrays and images")
    shapes = _with_default_listed(spec).enumerated
    shape: Shape
    if len({len(each) for each in shapes}) > 1:
        raise NotImplementedError("an input whose allowed shapes differ in rank")
    if shapes:
        shape = tuple(
            axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True)
        )
    elif spec.ranges:
        shape = tuple(low if low == high else None for low, high in spec.ranges)
    elif spec.shape is None:
        raise ValueError("it is not declared as an array with a shape, or as an image")
    else:
        shape = spec.shape
    if len(shape) > 5 or any(size is not None and size < 1 for size in shape):
        raise ValueError(f"its shape is {show_shape(shape)}, but must be up to five positive sizes")
    check_size(shape)
    return shape


def _with_default_listed(spec: Spec) -> Spec:
    if not (spec.enumerated and spec.shape) or spec.shape in spec.enumerated:
        return spec
    default = usual_shape(replace(spec, enumerated=(), ranges=()))
    return replace(spec, enumerated=(default, *spec.enumerated))


def _as_planes(x: Var) -> Var:
    """[C] is one pixel with C channels."""
    if x.rank < 3:
        x = x.builder.expand_dims(x=with_rank(x, 1), axes=[-2, -1])
    return with_rank(x, 4)


def _passed_on(network: Translation, name: str) -> Var:
    given, taken = network.inputs[name]
    if network.read(name) != taken:
        raise NotImplementedError("an output that has the name of an input, but another value")
    return given


def _output(network: Translation, spec: Spec, mapping: ShapeMapping) -> Var:
    tensor = network.read(spec.name)
    if spec.dtype.kind not in "if":
        raise ValueError("only a classifier can give text")
    if spec.image:
        return _image(tensor.var, spec)
    y = _as_declared(tensor, spec, mapping)
    return network.mb.cast(x=y, dtype="int32") if spec.dtype.kind == "i" else y


def _image(x: Var, spec: Spec) -> Var:
    channels, planes = 3 if spec.image in COLOUR else 1, with_rank(x, 4)
    if not fits(planes.shape[:-2], (*[1] * (planes.rank - 3), channels)):
        raise ValueError(f"{show_shape(x.shape)} is not an image of {channels} channels")
    return reshaped(planes, [1, channels, *sizes(planes, -2)])


def _as_declared(tensor: Tensor, spec: Spec, mapping: ShapeMapping) -> Var:
    """A declared shape is often stale, so it counts only where it fits."""
    x, declared = tensor.var, spec.shape
    if declared is None and spec.ranges:
        declared = (None,) * len(spec.ranges)
    if declared is None:
        return tensor.whole()
    shape = usual_shape(replace(spec, enumerated=(), ranges=()))
    if None not in (*x.shape, *declared) and product(sizes(x)) == math.prod(shape):
        return reshaped(x, shape) if shape else squeezed(x, range(x.rank))
    is_one_item = mapping.arrays and tensor.rank == 5 and tensor.shape[:2] == (1, 1)
    if is_one_item and len(declared) == 1 and tensor.shape[3:] == (1, 1):
        return reshaped(x, sizes(x, -3, -2))
    if is_one_item and len(declared) == 3:
        return reshaped(x, sizes(x, -3))
    return tensor.whole()


def _scores(network: Translation, description: Description) -> Var:
    if not description.labels:
        raise ValueError("the model gives a label, but lists no class labels")
    x, count = network.read(description.scores).var, len(description.labels)
    if None not in x.shape and product(sizes(x)) != count:
        raise ValueError(
            f"the scores {brief(description.scores)} have shape {show_shape(x.shape)}, but the"
            f" model lists {count} class labels"
        )
    return network.mb.identity(x=reshaped(x, [1, count]))
