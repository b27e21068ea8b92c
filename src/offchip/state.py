"""The tensors that a stateful model keeps from one prediction to the next."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offchip.engines.base import Engine, as_taken_by
from offchip.errors import InputError, did_you_mean, listed
from offchip.inputs.validating import checked_array
from offchip.spec import Array, Interface, Spec, show_shape, usual_shape, working_dtype


class State:
    """A model's state tensors, zero at first. `Model.make_state` makes one.

    `predict` updates it in place. It suits any model that declares the same states, such as
    another function of the same file. `copy.deepcopy` and `pickle` take a snapshot.
    """

    def __init__(self, specs: Mapping[str, Spec], rounds: bool) -> None:
        self._specs, self._rounds = dict(specs), rounds
        self._arrays = {name: zero_state(spec) for name, spec in specs.items()}
        self._lock = threading.Lock()

    def read(self, name: str) -> Array:
        """A copy of one tensor, with fp16 as float32."""
        spec = self._spec(name)
        dtype = spec.dtype if spec.dtype.kind in "iu" else working_dtype(spec.dtype)
        with self._lock:
            return self._arrays[name].astype(dtype)

    def write(self, name: str, value: Any) -> None:
        """Replace one tensor with a copy of `value`."""
        spec = self._spec(name)
        array = checked_array(spec, value, "state")
        with self._lock, np.errstate(over="ignore"):
            stored = array.astype(spec.dtype) if self._rounds else array
            self._arrays[name] = np.array(stored, array.dtype)

    def _spec(self, name: str) -> Spec:
        if name not in self._specs:
            hint = (
                did_you_mean(str(name), self._specs) or f" It has {listed(self._specs) or 'none'}."
            )
            raise InputError(f"the model has no state {name!r}.{hint}")
        return self._specs[name]

    def __getstate__(self) -> tuple[dict[str, Spec], bool, dict[str, Array]]:
        return self._specs, self._rounds, {name: self.read(name) for name in self._specs}

    def __setstate__(self, saved: tuple[dict[str, Spec], bool, dict[str, Array]]) -> None:
        specs, rounds, arrays = saved
        State.__init__(self, specs, rounds)
        for name, array in arrays.items():  # copied, as Ray's arrays are read-only
            self.write(name, array)

    def __repr__(self) -> str:
        return f"<offchip.State {list(self._specs)}>"


def zero_state(spec: Spec) -> Array:
    return np.zeros(usual_shape(spec), working_dtype(spec.dtype))


def new_state(engine: Engine, interface: Interface, rounds: bool) -> State:
    """Its zeros have the engine's width from the start, so they take no memory until written."""
    state = State(interface.states, rounds)
    for position, (name, spec) in enumerate(interface.states.items(), len(interface.inputs)):
        if position in engine.half_states:
            state._arrays[name] = np.zeros(usual_shape(spec), np.float16)
    return state


def run_with_state(
    engine: Engine, feed: Sequence[Array], state: State, specs: Mapping[str, Spec]
) -> list[Array]:
    """Run a model that has the states `specs`, keep their new values, and return the rest."""
    for name, spec in specs.items():
        own = state._specs.get(name)
        if own is None or (own.dtype, own.shape) != (spec.dtype, spec.shape):
            raise InputError(
                f"this state is another model's: it has no {name!r} of {spec.dtype}"
                f" {show_shape(spec.shape)}.",
                remedy="Make one with make_state().",
            )
    with state._lock:
        results = engine.run(as_taken_by(engine, [*feed, *(state._arrays[n] for n in specs)]))
        count = len(results) - len(specs)
        state._arrays.update(zip(specs, results[count:], strict=True))
    return results[:count]
