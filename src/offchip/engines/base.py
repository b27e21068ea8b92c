"""What every engine offers."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from offchip.base.origin import Cost
from offchip.spec import Array

# An ONNX Runtime execution provider: its name, or its name and options.
Provider = str | tuple[str, dict[str, Any]]


class Engine(Protocol):
    """A prepared graph, opened and ready to run. `run` may be called from several threads."""

    name: str

    def run(self, inputs: Sequence[Array], spent: Collection[tuple[int, int]] = ()) -> list[Array]:
        """The graph's outputs from its inputs, both in order. The results are the caller's own.

        The last `Builder.states` inputs are states, and as many last outputs are their new values.
        The engine may write a new value into the state's own array, and return that array.
        It may do so too for each (input, output) in `spent`, but not in a run that fails.
        """

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Cost]:
        """The time of one run by source op, costliest first."""
