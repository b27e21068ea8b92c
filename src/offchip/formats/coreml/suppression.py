"""The NonMaximumSuppression model that detectors end in, as a function of one op."""

from dataclasses import replace

import numpy as np

from offchip.base import limits
from offchip.errors import ModelError, brief
from offchip.formats.coreml.containers.description import Signature
from offchip.formats.coreml.mil.program import Operand
from offchip.formats.coreml.proto import Message
from offchip.formats.coreml.stage import Stage, as_literal, one_op_stage
from offchip.spec import Shape, Spec

SUPPRESSION = "suppression_stage"


def suppression_stage(nms: Message, declared: Signature, origin: str) -> Stage:
    """Convert a `NonMaximumSuppression` message."""

    def feature(specs: tuple[Spec, ...], name: str) -> Spec:
        if found := [spec for spec in specs if spec.name == name]:
            return found[0]
        raise ModelError(
            f"{origin} uses the feature {brief(name)}, but does not describe it.", file=origin
        )

    confidence = _with_any_rows(feature(declared.inputs, nms.confidenceInputFeatureName))
    coordinates = _with_any_rows(feature(declared.inputs, nms.coordinatesInputFeatureName))
    inputs = [confidence, coordinates]
    arguments: dict[str, Operand] = {"confidence": confidence.name, "coordinates": coordinates.name}
    for argument, name, default in (
        ("iou_threshold", nms.iouThresholdInputFeatureName, nms.iouThreshold),
        ("threshold", nms.confidenceThresholdInputFeatureName, nms.confidenceThreshold),
    ):
        arguments[argument] = name or as_literal(np.float32(default))
        if name:
            inputs.append(Spec(name, np.dtype(np.float64), (), optional=True, default=default))

    kept = feature(declared.outputs, nms.confidenceOutputFeatureName)
    places = feature(declared.outputs, nms.coordinatesOutputFeatureName)
    fewest, most = _rows(kept) or _rows(places) or (0, None)
    if not 0 <= fewest <= min(limits.TENSOR_ELEMENTS, fewest if most is None else most):
        raise ModelError(
            f"{origin} is to give from {fewest} to {most} boxes, which is impossible.", file=origin
        )
    rows = fewest if fewest == most else None
    labels = tuple(nms.stringClassLabels.vector or nms.int64ClassLabels.vector)
    classes = confidence.shape[-1] if confidence.shape else None
    outputs = [_shaped(replace(kept, labels=labels), (rows, classes)), _shaped(places, (rows, 4))]
    arguments["per_class"] = as_literal(nms.pickTop.perClass)
    arguments["fewest"] = as_literal(fewest)
    arguments["most"] = as_literal(limits.TENSOR_ELEMENTS if most is None else most)

    operands = {name: (x,) for name, x in arguments.items()}
    return one_op_stage(SUPPRESSION, inputs, outputs, operands, origin)


def _rows(spec: Spec) -> tuple[int, int | None] | None:
    if spec.ranges:
        return spec.ranges[0]
    return (spec.shape[0] or 0, spec.shape[0]) if spec.shape else None


def _with_any_rows(spec: Spec) -> Spec:
    """Exporters often declare no shape, or only the usual one of a flexible detector."""
    if spec.shape is None or len(spec.shape) < 2:
        return _shaped(spec, None)
    shape = (*spec.shape[:-2], None, spec.shape[-1])
    return replace(_shaped(spec, shape), default_shape=tuple(n or 0 for n in spec.shape))


def _shaped(spec: Spec, shape: Shape | None) -> Spec:
    return replace(spec, shape=shape, ranges=(), enumerated=())
