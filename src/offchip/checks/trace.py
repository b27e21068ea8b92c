"""Runs a model with a probe on the result of every op. A loop or a branch is one op."""

from collections.abc import Collection, Mapping
from typing import Protocol, runtime_checkable

import numpy as np
import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.checks.literal import Feed, named_results, run_literally, shapes_of
from offchip.checks.probes import Probes
from offchip.checks.steps import Probed, Step, Trace
from offchip.graph.builder import Builder, origin_of
from offchip.graph.source import Source
from offchip.graph.value import Value
from offchip.spec import Precision

_NARROW = {"float16": "fp16", "bfloat16": "bf16"}


@runtime_checkable
class ProbesItself(Protocol):
    """A source that knows its ops' results and operands better than its graph shows them."""

    def lower_probed(
        self, precision: Precision, shapes: Mapping[str, tuple[int, ...]], probes: Probes
    ) -> Probed: ...


def trace(source: Source, precision: Precision, feed: Feed) -> Trace:
    """The model runs once, or twice if any value is not finite."""
    found = _trace(source, precision, feed, careful=())
    unclear = {step.probe for step in found.steps if not np.isfinite(step.reading.sketch).all()}
    return _trace(source, precision, feed, unclear) if unclear else found


def _trace(source: Source, precision: Precision, feed: Feed, careful: Collection[int]) -> Trace:
    probes = Probes(careful)
    if isinstance(source, ProbesItself):
        model, steps, strays = source.lower_probed(precision, shapes_of(feed), probes)
    else:
        model = source.lower(precision, shapes_of(feed))
        steps, strays = _probe_by_origin(model, probes), []
    results = run_literally(model, feed)
    readings = probes.readings(results)
    for step in (*steps, *strays):
        step.reading = readings[step.probe]
    return Trace(steps, named_results(source.interface, results[len(probes) :]), strays)


def _probe_by_origin(model: ir.Model, probes: Probes) -> list[Step]:
    """For any format: an op's result is that of the last node that came from it."""
    g, nodes = Builder.of(model), list(model.graph)
    inner = [node for node in nodes if not node.outputs[0].is_graph_output()]
    last = {origin_of(node): node for node in inner}
    following = dict(zip(nodes, nodes[1:], strict=False))  # noqa: RUF007
    sources: dict[Origin | None, dict[Origin | None, None]] = {}
    steps: dict[Origin | None, Step] = {}
    for node in inner:
        origin, x = origin_of(node), node.outputs[0]
        sources.setdefault(origin, {}).update(dict.fromkeys(map(origin_of, node.predecessors())))
        is_tensor = isinstance(x.type, ir.TensorType) and x.dtype != ir.DataType.STRING
        if origin and last[origin] is node and is_tensor and isinstance(x, Value):
            with g.replacing(following[node]):
                probe = probes.add(x)
            operands = {"inputs": [steps[each] for each in sources[origin] if each in steps]}
            dtype = _NARROW.get(str(x.fits))
            steps[origin] = Step(origin, "", origin.name, probe, x.static_shape, operands, dtype)
    g.finish()
    return list(steps.values())
