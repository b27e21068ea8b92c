"""Runs a model with a probe on the result of every op. A loop or a branch is one op."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.checks.literal import Feed, literal_engine, named_results, shapes_of
from offchip.checks.probes import Probes, Reading
from offchip.checks.steps import Probed, Step, Trace
from offchip.engines.base import Engine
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


class _Loaded(NamedTuple):
    shapes: Mapping[str, tuple[int, ...]]
    engine: Engine
    probes: Probes
    steps: list[Step]
    strays: list[Step]


def trace(source: Source, precision: Precision, *feeds: Feed) -> Trace:
    return ProbedModel(source, precision).trace(*feeds)


class ProbedModel:
    """With `reuse`, it stays loaded for the next feed of the same shapes, until it is closed."""

    def __init__(self, source: Source, precision: Precision, *, reuse: bool = False) -> None:
        self._source, self._precision, self._reuse = source, precision, reuse
        self._careful: set[int] = set()
        self._loaded: _Loaded | None = None
        self._engines = ExitStack()

    def trace(self, *feeds: Feed) -> Trace:
        """The model runs once on each feed, or twice if a value is newly not finite.

        A reading sums up all the feeds. The outputs are those of the first.
        """
        found = self._run(feeds)
        unclear = {s.probe for s in found.steps if not np.isfinite(s.reading.sketch).all()}
        if unclear <= self._careful:
            return found
        self.close()
        self._careful |= unclear
        return self._run(feeds)

    def close(self) -> None:
        self._loaded = None
        self._engines.close()

    def _run(self, feeds: Sequence[Feed]) -> Trace:
        try:
            _, engine, probes, steps, strays = self._load(shapes_of(*feeds))
            results = engine.run(list(feeds[0].values()))
            readings = probes.readings(results)
            for feed in feeds[1:]:
                more = probes.readings(engine.run(list(feed.values())))
                readings = list(map(Reading.joined, readings, more))
        finally:
            if not self._reuse:
                self.close()
        outputs = named_results(self._source.interface, results[len(probes) :])
        return Trace(_with_readings(steps, readings), outputs, _with_readings(strays, readings))

    def _load(self, shapes: Mapping[str, tuple[int, ...]]) -> _Loaded:
        if self._loaded is None or self._loaded.shapes != shapes:
            self.close()
            probes = Probes(self._careful)
            if isinstance(self._source, ProbesItself):
                model, steps, strays = self._source.lower_probed(self._precision, shapes, probes)
            else:
                model = self._source.lower(self._precision, shapes)
                steps, strays = _probe_by_origin(model, probes), []
            engine = self._engines.enter_context(literal_engine(model))
            self._loaded = _Loaded(shapes, engine, probes, steps, strays)
        return self._loaded


def _with_readings(steps: Iterable[Step], readings: Sequence[Reading]) -> list[Step]:
    """Copies, so that the next run leaves this one as it is."""
    copies: dict[Step, Step] = {}
    for step in steps:
        arguments = {role: [copies[x] for x in group] for role, group in step.arguments.items()}
        copies[step] = replace(step, arguments=arguments)
        copies[step].reading = readings[step.probe]
    return list(copies.values())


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
