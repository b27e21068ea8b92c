"""Chooses the cases to run, and makes each one's random values the same on every run."""

import gc
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from tools.apple_suite.results import function_of


@dataclass(frozen=True)
class Selection:
    """A pytest plugin."""

    wants: Callable[[pytest.Item], bool]
    sample: int | None
    per_function: int | None
    shard: tuple[int, int]
    seed: int

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        chosen = list(filter(self.wants, items))
        if self.sample:
            chosen = random.Random(self.seed).sample(chosen, min(self.sample, len(chosen)))
        if self.per_function:
            random.Random(self.seed).shuffle(chosen)
            chosen = _first_of_each_function(chosen, self.per_function)
        index, count = self.shard
        items[:] = chosen[index - 1 :: count]
        gc.collect()
        gc.freeze()  # the converter collects after every model, and would walk all the cases

    def pytest_runtest_setup(self) -> None:
        import torch

        for seed in (np.random.seed, random.seed, torch.manual_seed):
            seed(self.seed)


def backend_of(item: pytest.Item) -> str:
    """The case's `backend` parameter, which names its kind of model and its precision."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return str(parameters.get("backend"))


def _first_of_each_function(items: list[pytest.Item], most: int) -> list[pytest.Item]:
    seen: Counter[str] = Counter()
    kept = []
    for item in items:
        function = function_of(item.nodeid)
        seen[function] += 1
        if seen[function] <= most:
            kept.append(item)
    return kept
