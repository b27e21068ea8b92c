"""Calling a model step by step, with its state carried from each step to the next."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from offchip.errors import InputError
from offchip.inputs.feedback import Ancestry, check_feedback, infer_feedback, returned_as_given
from offchip.spec import Interface, usual_shape, working_dtype


class Stream:
    """One run of a model over a sequence. `Model.stream` makes it.

    Streams of one model are independent of each other. Use each from one thread at a time.

    Attributes:
        feedback: Each output that is carried to the next step, and the input that it feeds.
    """

    def __init__(
        self,
        predict: Callable[[dict[str, Any], Any, set[tuple[int, int]]], dict[str, Any]],
        interface: Interface,
        ancestry: Ancestry,
        feedback: Mapping[str, str] | None,
        make_state: Callable[[], Any],
    ) -> None:
        if feedback is None:
            feedback = infer_feedback(interface, ancestry)
        check_feedback(feedback, interface)
        self.feedback = dict(feedback)
        unfed = [name for name in returned_as_given(interface) if name not in feedback.values()]
        self._routes = [*self.feedback.items(), *((name, name) for name in unfed)]
        self._fed_back = {output for output, _ in self._routes}
        inputs, outputs = list(interface.inputs), list(interface.outputs)
        self._positions = {i: (inputs.index(i), outputs.index(o)) for o, i in self._routes}
        self._predict, self._interface, self._make_state = predict, interface, make_state
        self._carried: dict[str, Any]
        self._state: Any
        self.reset()

    def step(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run the model once, and return the outputs that are not fed back.

        An input that is fed back may be given too. It replaces the carried value, which is how
        to start from a state other than zero. A step that fails carries nothing over.
        """
        if not isinstance(inputs, Mapping):
            raise InputError(
                f"step() takes a dict from input names to values, not {type(inputs).__name__}."
            )
        # Nobody else holds the carried arrays, so the engine may update them in place.
        spent = {pair for name, pair in self._positions.items() if name not in inputs}
        outputs = self._predict({**self._carried, **inputs}, self._state, spent)
        self._carried = {target: outputs[source] for source, target in self._routes}
        return {name: value for name, value in outputs.items() if name not in self._fed_back}

    def reset(self) -> None:
        """Go back to before the first step."""
        specs = (self._interface.inputs[target] for _, target in self._routes)
        self._carried = {
            spec.name: np.full(usual_shape(spec), spec.default, working_dtype(spec.dtype))
            for spec in specs
        }
        self._state = self._make_state() if self._interface.states else None

    def __repr__(self) -> str:
        return f"Stream(feedback={self.feedback})"
