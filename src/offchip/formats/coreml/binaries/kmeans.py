"""Stands in for `coremltools._deps.kmeans1d`, which finds the best palette for a weight.

In one dimension each cluster is a run of the sorted values, so the best clustering can be found
exactly, by dynamic programming over where the last run starts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from offchip.spec import Array


class Clustered(NamedTuple):
    clusters: list[int]  # for each value, the index of its centroid
    centroids: list[float]  # in rising order


def cluster(array: Any, k: int, *, weights: Any = None) -> Clustered:
    """The `k` centroids with the least weighted sum of squared errors."""
    given = np.asarray(array, np.float64).ravel()
    if k < 1 or not given.size:
        raise ValueError(f"cannot make {k} clusters of {given.size} values.")
    values, places = np.unique(given, return_inverse=True)
    masses = np.bincount(places, None if weights is None else np.asarray(weights, float).ravel())
    starts = _run_starts(values, masses, min(k, values.size))
    totals = np.add.reduceat(masses, starts)
    sums = np.add.reduceat(masses * values, starts)
    centroids = np.divide(sums, totals, out=values[starts], where=totals > 0)
    centroids = np.pad(centroids, (0, min(k, given.size) - starts.size), "edge")
    clusters = np.searchsorted(starts, places, "right") - 1
    return Clustered(clusters.tolist(), centroids.tolist())


def _run_starts(values: Array, masses: Array, runs: int) -> Array:
    mass = np.cumsum(np.append(0.0, masses))
    moment = np.cumsum(np.append(0.0, masses * (values - values.mean())))

    def cost(start: Array, end: Array) -> Array:
        """A run's squared error, less its sum of squares, whose total no choice changes."""
        total = mass[end] - mass[start]
        gain: Array = (moment[end] - moment[start]) ** 2 / np.where(total > 0, total, np.inf)
        return -gain

    ends = np.arange(values.size + 1)
    least = cost(np.zeros_like(ends), ends)  # of the values before each end, here as one run
    choices = []
    for _ in range(runs - 1):
        least, last_start = _with_one_more_run(least, cost)
        choices.append(last_start)
    starts = [values.size]
    for last_start in reversed(choices):
        starts.append(last_start[starts[-1]])
    return np.unique([0, *starts[1:]])


def _with_one_more_run(before: Array, cost: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
    """For each end, the least cost, and where its last run then starts.

    That start never falls as the end rises. So each round takes the ends halfway between those
    that are settled, and searches only between their starts.
    """
    count = before.size - 1
    least, best = np.zeros(count + 1), np.zeros(count + 2, np.int32)
    best[-1] = count
    for step in 2 ** np.arange(count.bit_length())[::-1]:
        ends = np.arange(step, count + 1, 2 * step)
        lowest = best[ends - step]
        highest = np.minimum(best[np.minimum(ends + step, count + 1)], ends - 1)
        sizes = highest - lowest + 1
        firsts = np.cumsum(sizes) - sizes  # all the searches lie in one array
        tried = np.arange(sizes.sum()) + np.repeat(lowest - firsts, sizes)
        costs = before[tried] + cost(tried, np.repeat(ends, sizes))
        least[ends] = np.minimum.reduceat(costs, firsts)
        is_least = ~(costs > np.repeat(least[ends], sizes))  # NaN counts, so each search has one
        best[ends] = np.minimum.reduceat(np.where(is_least, tried, count), firsts)
    return least, best
