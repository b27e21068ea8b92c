"""Runs a graph just as it was lowered: no rewrite may merge, move or drop an op's value."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir

from offchip.base.scratch import discard, scratch
from offchip.engines.base import CPU, Engine
from offchip.engines.ort.engine import OrtEngine
from offchip.engines.ort.prepare import save
from offchip.errors import OffchipError
from offchip.inputs.validating import checked_feed
from offchip.spec import Array, Interface
from offchip.state import State

Feed = dict[str, Array]  # all of a graph's inputs, in order: the model's, then its states


def whole_feed(interface: Interface, inputs: Mapping[str, Any], state: State | None = None) -> Feed:
    state = state or State(interface.states, rounds=False)
    return checked_feed(interface, inputs) | {name: state.read(name) for name in interface.states}


def shapes_of(feed: Feed, *others: Feed) -> dict[str, tuple[int, ...]]:
    """Of the inputs that have one shape in all the feeds."""
    return {n: x.shape for n, x in feed.items() if all(o[n].shape == x.shape for o in others)}


@contextmanager
def literal_engine(model: ir.Model) -> Iterator[Engine]:
    folder = scratch()
    try:
        try:
            save(model, folder, {})
        except OSError as error:
            raise OffchipError(f"cannot write to {folder}: {error.strerror or error}.") from error
        yield OrtEngine(folder, None, [CPU], literal=True)
    finally:
        discard(folder)


def run_literally(model: ir.Model, feed: Feed) -> list[Array]:
    with literal_engine(model) as engine:
        return engine.run(list(feed.values()))


def named_results(interface: Interface, results: list[Array]) -> dict[str, Array]:
    """A graph's outputs and new states. A label is left out: its probabilities say more."""
    specs = [*interface.outputs.values(), *interface.states.values()]
    return {s.name: y for s, y in zip(specs, results, strict=True) if s.kind != "label"}
