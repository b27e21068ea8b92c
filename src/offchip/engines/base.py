"""What every engine offers."""

from collections.abc import Collection, Sequence, Set
from typing import Any, Protocol

import numpy as np

from offchip.base.origin import Cost
from offchip.errors import RunFailure
from offchip.spec import Array

CPU = "CPUExecutionProvider"
# An ONNX Runtime execution provider: its name, or its name and options.
Provider = str | tuple[str, dict[str, Any]]


def provider_name(provider: Provider) -> str:
    return provider if isinstance(provider, str) else provider[0]


class BrokenAssumption(RunFailure):
    """The inputs may suit the model, but not the code that was compiled for it."""


class Engine(Protocol):
    """A prepared graph, opened and ready to run. `run` may be called from several threads."""

    name: str
    provider: str  # the first of those that it really uses
    half_states: Set[int]  # the inputs that it takes, and gives back, as float16 if they fit

    def run(self, inputs: Sequence[Array], spent: Collection[tuple[int, int]] = ()) -> list[Array]:
        """The graph's outputs from its inputs, both in order. The results are the caller's own.

        The last `Builder.states` inputs are states, and as many last outputs are their new values.
        The engine may write a new value into the state's own array, and return that array.
        It may do so too for each (input, output) in `spent`, but not in a run that fails.
        """

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Cost]:
        """The time of one run by source op, costliest first."""


def as_taken_by(engine: Engine, inputs: Sequence[Array]) -> list[Array]:
    """The inputs, with each state in the width in which this engine holds it."""
    return [_narrowed(x) if i in engine.half_states else _widened(x) for i, x in enumerate(inputs)]


def _narrowed(x: Array) -> Array:
    if x.dtype == np.float16:  # as at nearly every call; `errstate` would cost microseconds
        return x
    try:
        with np.errstate(over="raise", under="ignore", invalid="ignore"):
            return x.astype(np.float16)
    except FloatingPointError:
        return x


def _widened(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == np.float16 else x
