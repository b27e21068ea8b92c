"""Runs the parts of a graph one after another."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from pathlib import Path

import numpy as np

from offchip.base.origin import Cost, Origin
from offchip.engines.base import CPU, BrokenAssumption, Engine
from offchip.spec import Array

PARTS = "parts.json"


class SplitEngine:
    """Values are numbered as they come: the inputs, and then each part's results.

    Nothing is updated in place, since a later part may still fail.
    """

    name, provider = "fused", CPU
    half_states: Set[int] = frozenset()

    def __init__(self, folder: Path, threads: int | None) -> None:
        listed = json.loads((folder / PARTS).read_bytes())
        self._outputs: list[int] = listed["outputs"]
        self._parts: list[tuple[Engine, list[int]]] = [
            (_opened(folder / str(index), is_fused, threads), inputs)
            for index, (is_fused, inputs) in enumerate(listed["parts"])
        ]
        self._has_broken = False

    def run(self, inputs: Sequence[Array], spent: Collection[tuple[int, int]] = ()) -> list[Array]:
        values = self._values(inputs)
        return [values[n].copy() if n < len(inputs) else values[n] for n in self._outputs]

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Cost]:
        values = self._values(inputs)
        seconds: dict[Origin, float] = defaultdict(float)
        for engine, numbers in self._parts:
            for origin, taken in engine.profile([values[n] for n in numbers], runs):
                seconds[origin] += taken
        return sorted(map(Cost._make, seconds.items()), key=lambda cost: -cost.seconds)

    def _values(self, inputs: Sequence[Array]) -> list[Array]:
        """An assumption breaks only after earlier parts have run, so it is not risked twice."""
        if self._has_broken:
            raise BrokenAssumption("their sizes do not fit.")
        values = list(inputs)
        try:
            for engine, numbers in self._parts:
                values += map(np.asarray, engine.run([values[n] for n in numbers]))
        except BrokenAssumption:
            self._has_broken = True
            raise
        return values


def _opened(folder: Path, is_fused: bool, threads: int | None) -> Engine:
    from offchip.engines.fused.runtime.engine import FusedEngine
    from offchip.engines.ort.engine import OrtEngine

    if is_fused:
        return FusedEngine(folder, threads)
    return OrtEngine(folder, threads, [CPU], shares_cores=True)
