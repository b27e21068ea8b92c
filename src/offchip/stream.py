"""The public face of a run over a sequence."""

from collections.abc import Mapping
from typing import Any

from offchip.inputs.stepper import Stepper


class Stream:
    """One run of a model over a sequence. `Model.stream` makes it.

    Streams of one model are independent of each other. Use each from one thread at a time.

    Attributes:
        feedback: Each output that is carried to the next step, and the input that it feeds.
    """

    def __init__(self, stepper: Stepper) -> None:
        self._stepper, self.feedback = stepper, stepper.feedback

    def step(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run the model once, and return the outputs that are not fed back.

        An input that is fed back may be given too. It replaces the carried value, which is how
        to start from a state other than zero. A step that fails carries nothing over.
        """
        return self._stepper.step(inputs)

    def reset(self) -> None:
        """Go back to before the first step."""
        self._stepper.reset()

    def __repr__(self) -> str:
        return f"Stream(feedback={self.feedback})"
