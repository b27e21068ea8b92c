"""The best trades of bytes for noise, where each layer's bytes and noise add up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offchip.spec import Array

_FINEST_STEP_DB = 0.005  # partial mixes that are nearer than this count as equally noisy


class Point(NamedTuple):
    bytes: int
    noise: float
    choices: tuple[int, ...]  # of each layer, an index into its options


def frontier(sizes: Sequence[Array], noises: Sequence[Array], step_db: float) -> list[Point]:
    """From the smallest mix to the least noisy, with at most one for each step of noise.

    `sizes` and `noises` have, for each layer, a figure for each of its options.
    """
    size, noise = np.zeros(1, np.int64), np.zeros(1)
    kept_by_layer = []
    for own_sizes, own_noises in zip(sizes, noises, strict=True):
        size, noise = np.add.outer(size, own_sizes).ravel(), np.add.outer(noise, own_noises).ravel()
        kept_by_layer.append(kept := _unbeaten(size, noise, _FINEST_STEP_DB))
        size, noise = size[kept], noise[kept]

    chosen = places = _unbeaten(size, noise, step_db)
    choices = np.zeros((len(chosen), len(sizes)), np.int64)
    for layer in reversed(range(len(sizes))):
        places, choices[:, layer] = np.divmod(kept_by_layer[layer][places], len(sizes[layer]))
    return [
        Point(int(size[place]), float(noise[place]), tuple(row))
        for place, row in zip(chosen, choices.tolist(), strict=True)
    ]


def _unbeaten(size: Array, noise: Array, step_db: float) -> Array:
    """In rising size, the places of those that are a step less noisy than every smaller one."""
    order = np.lexsort((noise, size))
    with np.errstate(divide="ignore"):
        steps = np.floor(10 * np.log10(noise[order]) / step_db)
    best_so_far = np.minimum.accumulate(steps)
    is_better = np.append(True, steps[1:] < best_so_far[:-1])
    return np.asarray(order[is_better])
