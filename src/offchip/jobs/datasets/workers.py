"""Does the same work on many samples, in this process or on a Ray cluster.

Samples are read, and results are written, only here. A worker needs nothing but the model.
What it is sent names files by strings: a Path of one system does not unpickle on another.
"""

import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from offchip.base.wording import counted
from offchip.errors import InputError, OffchipError
from offchip.jobs.listener import Note
from offchip.jobs.reading.steps import Steps

Work = Callable[[Any], Any]
# A sample's name, with its payload or its result. An error stands for either.
Sample = tuple[str, Any]
_QUEUED_PER_WORKER = 2


def in_process(work: Work, items: Iterable[Sample]) -> Iterator[Sample]:
    return ((name, attempt(work, payload)) for name, payload in items)


def on_ray(
    work: Work, items: Iterable[Sample], address: str, threads: int | None, note: Note
) -> Iterator[Sample]:
    """Results come as they are ready. Each task takes a core for each thread, by default one."""
    ray, cores = _connected(address), threads or 1
    try:
        _require_cores(ray, threads, note)
        available = ray.cluster_resources().get("CPU", 0)
        task, packed = ray.remote(num_cpus=cores)(_task), ray.put(pickle.dumps(work))
        running: dict[Any, str] = {}

        def finished() -> Sample:
            (reference,), _ = ray.wait(list(running))
            name = running.pop(reference)
            try:
                return name, ray.get(reference)
            except ray.exceptions.RayTaskError as error:  # it would be the same for every sample
                raise InputError(
                    f"a Ray worker failed: {error.cause}",
                    remedy="Each needs this version of offchip, and the model at the same path or"
                    " as an hf:// address.",
                ) from error
            except ray.exceptions.RayError as error:
                return name, OffchipError(f"its worker was lost ({type(error).__name__}).")

        for name, payload in items:
            running[task.remote(packed, attempt(_in_memory, payload))] = name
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
        raise InputError("--ray needs Ray.", remedy="Run `pip install ray`.") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from error
    return ray


def _require_cores(ray: Any, threads: int | None, note: Note) -> None:
    """Ray would keep a task that no node can take, for ever."""
    nodes = (node for node in ray.nodes() if node["Alive"])
    most = int(max((node["Resources"].get("CPU", 0) for node in nodes), default=0))
    if threads is not None and threads > most:
        raise InputError(
            f"--threads {threads} needs a node with {counted(threads, 'core')}, and the cluster's"
            f" largest has {most}.",
            remedy="Ask for fewer threads, or add a larger node.",
        )
    if not most:  # a cluster that scales by itself starts its first worker when a task waits
        note("the cluster has no cores yet. Waiting for a node to join it.")


def _task(packed: bytes, payload: Any) -> Any:
    return attempt(_in_memory, attempt(_unpacked(packed), payload))


def _in_memory(value: Any) -> Any:
    """What is read or computed only as it is used cannot go to another machine."""
    if isinstance(value, Steps):
        return value.in_memory()
    return list(value) if isinstance(value, Iterator) else value


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Work:
    """Unpickling loads the model, so a worker does it once. The bytes are this job's own."""
    work: Work = pickle.loads(packed)
    return work


def attempt(work: Work, payload: Any) -> Any:
    """The result, or the error that stands for it."""
    try:
        return payload if isinstance(payload, OffchipError) else work(payload)
    except OffchipError as error:
        return error
    except MemoryError:
        return OffchipError("out of memory.")
