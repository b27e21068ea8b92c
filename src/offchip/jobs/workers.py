"""Does the same work on many samples, in this process or on a Ray cluster.

Samples are read, and results are written, only here. A worker needs nothing but the model.
"""

import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from offchip.errors import InputError, OffchipError

Work = Callable[[Any], Any]
# A sample's name, with its payload or its result. An error stands for either.
Item = tuple[str, Any]
_QUEUED_PER_WORKER = 2


def in_process(work: Work, items: Iterable[Item]) -> Iterator[Item]:
    return ((name, _attempt(work, payload)) for name, payload in items)


def on_ray(work: Work, items: Iterable[Item], address: str, cores: int) -> Iterator[Item]:
    """Results come as they are ready. Each task takes `cores` of the cluster's."""
    ray = _connected(address)
    try:
        available = ray.cluster_resources().get("CPU", 0)
        task, packed = ray.remote(num_cpus=cores)(_task), ray.put(pickle.dumps(work))
        running: dict[Any, str] = {}

        def finished() -> Item:
            (reference,), _ = ray.wait(list(running))
            name = running.pop(reference)
            try:
                return name, ray.get(reference)
            except ray.exceptions.RayTaskError as error:  # it would be the same for every sample
                raise InputError(
                    f"a Ray worker failed: {error.cause} Each needs this version of offchip, and "
                    "the model at the same path or as an hf:// address."
                ) from error
            except ray.exceptions.RayError as error:
                return name, OffchipError(f"its worker was lost ({type(error).__name__}).")

        for name, payload in items:
            running[task.remote(packed, payload)] = name
            if len(running) >= _QUEUED_PER_WORKER * max(available // cores, 1):
                yield finished()
                available = ray.cluster_resources().get("CPU", 0)  # a cluster may grow
        while running:
            yield finished()
    finally:
        ray.shutdown()


def _connected(address: str) -> Any:
    if address in ("", "local"):  # by which Ray means that it should start a cluster
        raise InputError(
            "--ray needs the address of a running cluster, or 'auto' on one of its nodes."
        )
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray: pip install ray.") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from error
    return ray


def _task(packed: bytes, payload: Any) -> Any:
    return _attempt(_unpacked(packed), payload)


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Work:
    """Unpickling loads the model, so a worker does it once. The bytes are this job's own."""
    work: Work = pickle.loads(packed)
    return work


def _attempt(work: Work, payload: Any) -> Any:
    try:
        return payload if isinstance(payload, OffchipError) else work(payload)
    except OffchipError as error:
        return error
    except MemoryError:
        return OffchipError("out of memory.")
