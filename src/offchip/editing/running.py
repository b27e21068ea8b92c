"""Runs one side of a verification. The sides take turns, so only one is in memory at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from offchip.base.scratch import discard, scratch
from offchip.engines.base import CPU, Engine
from offchip.engines.ort.engine import OrtEngine
from offchip.engines.ort.prepare import prepare
from offchip.errors import OffchipError
from offchip.graph.randomness import nudge_roundings, pin_draws, random_outputs
from offchip.graph.source import Source
from offchip.graph.weight import weight_bytes
from offchip.spec import Array, Precision, Spec, graph_dtype, usual_shape, working_dtype

LARGE_BYTES = 2**28  # of decoded weights, past which memory counts for more than speed
_STEPS = 2  # for a model with states: the second step reads what the first wrote


@dataclass(frozen=True)
class Runner:
    engine: Engine
    inputs: Sequence[Spec]  # of the graph: the model's inputs, and then its states
    has_pinned_draws: bool
    random_outputs: set[int]

    def __call__(self, feed: Sequence[Array], states: int) -> list[Array]:
        """The outputs of the last step, and then the states that it leaves.

        The last `states` inputs are states, even in a format that has none.
        """
        inputs = list(map(fitted, self.inputs, feed))
        held = [np.zeros(usual_shape(s), working_dtype(s.dtype)) for s in self.inputs[len(feed) :]]
        for _ in range(_STEPS if states else 1):
            results = self.engine.run([*inputs, *held])
            held = [np.array(x) for x in results[len(results) - states :]]
        return results


@contextmanager
def running(
    source: Source,
    precision: Precision,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    nudge: float = 0.0,
) -> Iterator[Runner]:
    """`nudge` is as for `nudge_roundings`."""
    folder = scratch()
    try:
        model = source.lower(precision, shapes)
        if nudge:
            nudge_roundings(model, nudge)
        has_pinned_draws, random = pin_draws(model), random_outputs(model.graph)
        is_large = weight_bytes(model) > LARGE_BYTES
        try:
            prepare(model, folder, on_cpu=True)
        except OSError as error:
            raise OffchipError(f"cannot write to {folder}: {error.strerror or error}.") from error
        del model
        specs = [*source.interface.inputs.values(), *source.interface.states.values()]
        engine = OrtEngine(folder, None, [CPU], frugal=is_large)
        yield Runner(engine, specs, has_pinned_draws, random)
    finally:
        discard(folder)


def fitted(spec: Spec, x: Array) -> Array:
    """One format may have a scalar or a truth value where another has an array or an integer."""
    if x.size == 1 and spec.shape in ((), (1,)):
        x = x.reshape(usual_shape(spec))
    return x.astype(graph_dtype(spec), copy=False)
