"""The stages of a pipeline. These are not MIL ops: the reader makes them."""

from dataclasses import replace

import numpy as np

from offchip.formats.coreml.labelled import labelled
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.formats.coreml.pipeline import CLASSIFICATION, HANDOVER, STAGE
from offchip.formats.coreml.suppression import SUPPRESSION
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array


@lowering(STAGE)
def stage(g: Builder, call: Call, inputs: list[Value], opset: int, file: str) -> list[Value]:
    (body,) = call.operation.blocks
    scope = replace(call.scope, opset=opset, file=file, names={}, sources={})
    for variable, x in zip(body.inputs, inputs, strict=True):
        scope.bind(variable, x)
    scope.run(body)
    return [scope.value(name) for name in body.outputs]


@lowering(HANDOVER)
def handover(
    g: Builder,
    call: Call,
    x: Value,
    decodes: bool = False,
    reshapes: bool = False,
    rounds: bool = False,
    swaps_colours: bool = False,
) -> Value:
    """A feature, from the form in which one stage gives it to that in which another takes it."""
    if decodes:
        x = g.Gather(np.array(x.labels, np.int64), x)
    if reshapes:
        shape = [size or -1 for size in call.declared().shape or ()]
        x = g.Reshape(x, [0, *shape] if call.scope.rows else shape)
    if rounds:
        x = g.Round(g.Clip(x, 0, 255))
    return g.Gather(x, [2, 1, 0], axis=-3) if swaps_colours else x


@lowering(CLASSIFICATION)
def classification(g: Builder, call: Call, scores: Value, labels: Array) -> list[Value]:
    def result(index: int) -> Value:
        flat = g.Reshape(scores, [len(labels)])
        return g.ArgMax(flat, keepdims=0) if call.declared(index).shape == () else flat

    return [labelled(result(i), labels.tolist()) for i in range(len(call.operation.outputs))]


@lowering(SUPPRESSION)
def suppression(
    g: Builder,
    confidence: Value,
    coordinates: Value,
    iou_threshold: Value,
    threshold: Value,
    per_class: bool,
    fewest: int,
    most: int,
) -> list[Value]:
    """The rows of the boxes that survive, most confident first, padded with zeros to `fewest`.

    A box's class and score are those of its highest confidence.
    """
    scores, boxes = g.Flatten(confidence, axis=-1), g.Reshape(coordinates, [-1, 4])
    best = g.ReduceMax(scores, [1], keepdims=0)
    competes = g.Unsqueeze(g.GreaterOrEqual(best, threshold), [0])
    if per_class:
        classes = g.Range(0, g.Squeeze(g.size(scores, 1)), 1)
        own = g.Equal(g.Unsqueeze(classes, [1]), g.ArgMax(scores, axis=1, keepdims=0))
        competes = g.And(competes, own)
    chosen = g.NonMaxSuppression(
        g.Unsqueeze(boxes, [0]),
        g.Unsqueeze(g.Where(competes, best, -np.inf), [0]),
        [most],
        g.Reshape(iou_threshold, [1]),
        [-np.inf],
        center_point_box=1,
    )
    rows = g.Gather(chosen, 2, axis=1)
    count = g.Min(g.size(rows, 0), [most])
    _, order = g.node("TopK", [g.Gather(best, rows), count], results=2)
    kept = [g.Gather(x, g.Gather(rows, order)) for x in (scores, boxes)]
    padding = g.vector(0, 0, g.Max(fewest - count, [0]), 0)
    return [g.Pad(x, padding) for x in kept] if fewest else kept
