"""Calling a model step by step, with its state carried from each step to the next."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.errors import InputError
from offchip.inputs.feedback import Ancestry, check_feedback, infer_feedback, returned_as_given
from offchip.spec import Interface, usual_shape, working_dtype


class Stepper:
    """One run of a model over a sequence. `offchip.Stream` is its public face.

    Attributes:
        feedback: Each output that feeds an input of the next step, and that input.
        routes: Those pairs, and the inputs that the model returns as they were given.
        carried: What each of those inputs gets at the next step. That step may overwrite it.
        state: The model's own `State`, if it has one.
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
            own = {name: y for name, y in interface.outputs.items() if not y.intermediate}
            feedback = infer_feedback(replace(interface, outputs=own), ancestry)
        check_feedback(feedback, interface)
        self.feedback = dict(feedback)
        unfed = [name for name in returned_as_given(interface) if name not in feedback.values()]
        self.routes = [*self.feedback.items(), *((name, name) for name in unfed)]
        self.fed_back = {output for output, _ in self.routes}
        inputs, outputs = list(interface.inputs), list(interface.outputs)
        self._positions = {i: (inputs.index(i), outputs.index(o)) for o, i in self.routes}
        self._predict, self.interface, self._make_state = predict, interface, make_state
        self.carried: dict[str, Any]
        self.state: Any
        self.reset()

    def step(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """See `Stream.step`."""
        if not isinstance(inputs, Mapping):
            raise InputError(
                f"step() takes a dict from input names to values, not {type(inputs).__name__}."
            )
        # Nobody else holds the carried arrays, so the engine may update them in place.
        spent = {pair for name, pair in self._positions.items() if name not in inputs}
        outputs = self._predict({**self.carried, **inputs}, self.state, spent)
        self.carried = {target: outputs[source] for source, target in self.routes}
        return {name: value for name, value in outputs.items() if name not in self.fed_back}

    def reset(self) -> None:
        """Go back to before the first step."""
        specs = (self.interface.inputs[target] for _, target in self.routes)
        self.carried = {
            spec.name: np.full(usual_shape(spec), spec.default, working_dtype(spec.dtype))
            for spec in specs
        }
        self.state = self._make_state() if self.interface.states else None
