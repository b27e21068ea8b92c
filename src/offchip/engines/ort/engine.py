"""Runs a prepared graph on ONNX Runtime."""

import json
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from offchip.base.cores import usable_cores
from offchip.base.interrupts import interruptibly
from offchip.base.origin import Cost, Origin
from offchip.engines.base import Provider
from offchip.errors import ModelError, RunFailure, UnsupportedError
from offchip.spec import Array

GRAPH, WEIGHTS, ORIGINS = "graph.onnx", "weights.bin", "origins.json"
# Which outputs update each state in place, whether the graph has a loop, and why a guard fails.
TRAITS = "traits.json"
# Nodes and values are named "op<index into ORIGINS>.<serial>". Fused nodes keep such a name.
_ORIGIN_INDEX = re.compile(r"op(\d+)\.\d")
_SOURCE_LINE = re.compile(r"(?s)^\S+\.(?:cc|h):\d+ (?:.*?(?:was false\. |[)\]] (?=[A-Z]))|\S+ )")
_ENGINES_OWN = Origin("layout changes", "added by the engine")
# Rewrites dodge these too, but cannot where a rank is unknown.
_FAULTY_FUSIONS = ["DivMulFusion", "GatherToSliceFusion"]
_QUICK_SECONDS = 0.05
_SILENT = 4  # errors come back as exceptions, so the log would only repeat them


class OrtEngine:
    name = "onnxruntime"
    half_states: Set[int] = frozenset()

    def __init__(
        self,
        folder: Path,
        threads: int | None,
        providers: Sequence[Provider],
        *,
        literal: bool = False,
        frugal: bool = False,
        shares_cores: bool = False,
    ) -> None:
        """`literal` runs the nodes as they are written, and in that order.

        `frugal` gives up speed for memory: no packed copy of the weights, and no pool of buffers.
        If it `shares_cores` with another engine, its threads stop spinning as soon as a run ends.
        """
        self._literal, self._frugal = literal, frugal
        self._shares_cores = shares_cores
        self._folder, self._threads, self._providers = folder, threads, providers
        self._origins = [Origin(*o) for o in json.loads((folder / ORIGINS).read_bytes())]
        self._session = self._start()
        self._inputs = [x.name for x in self._session.get_inputs()]
        self.provider: str = self._session.get_providers()[0]
        traits = json.loads((folder / TRAITS).read_bytes())
        self._in_place: dict[str, list[str]] = traits["in_place"]
        self._loops: bool = traits["loops"]
        self._refusals: dict[str, str] = traits["refusals"]
        self._quick_size = -1  # the most input elements of any run that was over in a moment
        self._shapes = {y.name: y.shape for y in self._session.get_outputs()}
        updates = {name for names in self._in_place.values() for name in names}
        self._outputs = [y.name for y in self._session.get_outputs() if y.name not in updates]

    def run(self, inputs: Sequence[Array], spent: Collection[tuple[int, int]] = ()) -> list[Array]:
        feed = dict(zip(self._inputs, inputs, strict=True))
        try:
            results = self._stoppable_run(self._session, feed)
        except Exception as error:  # its exceptions share no base class
            refusals = (why for node, why in self._refusals.items() if f"'{node}'" in str(error))
            raise RunFailure(next(refusals, _cause(error)), op=self._origin(str(error))) from error
        return [
            np.array(feed[n]) if n in feed and n not in self._in_place else y
            for n, y in zip(self._outputs, results, strict=True)
        ]

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Cost]:
        with tempfile.TemporaryDirectory() as scratch:
            session = self._start(profile_to=Path(scratch, "profile"))
            for _ in range(1 + runs):
                self._stoppable_run(session, dict(zip(self._inputs, inputs, strict=True)))
            events = json.loads(Path(session.end_profiling()).read_bytes())
        warm = min(e["ts"] + e["dur"] for e in events if e["name"] == "model_run")
        seconds: dict[Origin, float] = defaultdict(float)
        for event in events:
            if event["name"].endswith("_kernel_time") and event["ts"] >= warm:
                seconds[self._origin(event["name"]) or _ENGINES_OWN] += event["dur"] / 1e6 / runs
        return sorted(map(Cost._make, seconds.items()), key=lambda cost: -cost.seconds)

    def _stoppable_run(self, session: Any, feed: dict[str, Array]) -> list[Array]:
        """A run that Ctrl-C can stop needs a thread, which one known to be quick is spared."""
        size, start = sum([x.size for x in feed.values()]), time.perf_counter()
        if size <= self._quick_size:
            results = self._run(session, feed)
        else:
            options = onnxruntime.RunOptions()
            options.log_severity_level = _SILENT
            run = partial(self._run, session, feed, options)
            stop = partial(setattr, options, "terminate", True)
            results = interruptibly(run, stop, must_end=bool(self._in_place))
        if time.perf_counter() - start > _QUICK_SECONDS:
            self._quick_size = min(self._quick_size, size - 1)
        elif size > self._quick_size and not self._loops:
            self._quick_size = size
        return results

    def _run(self, session: Any, feed: dict[str, Array], options: Any = None) -> list[Array]:
        if not self._in_place:
            results: list[Array] = session.run(self._outputs, feed, options)
            return results
        binding = session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        fetched = [name for name in self._outputs if name not in feed]
        for name in fetched:
            binding.bind_output(name)
        for state, updates in self._in_place.items():
            dtype, address = feed[state].dtype.type, feed[state].ctypes.data
            for name in updates:
                binding.bind_output(name, "cpu", 0, dtype, self._shapes[name], address)
        session.run_with_iobinding(binding, options)
        found = feed | {n: y.numpy() for n, y in zip(fetched, binding.get_outputs(), strict=False)}
        return [found[name] for name in self._outputs]

    def _start(self, profile_to: Path | None = None) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads or _default_threads()
        options.log_severity_level = _SILENT
        if self._literal:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        if self._frugal:
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
            options.add_session_config_entry("session.disable_prepacking", "1")
        if self._shares_cores:
            options.add_session_config_entry("session.force_spinning_stop", "1")
        if profile_to is not None:
            options.enable_profiling, options.profile_file_prefix = True, str(profile_to)
        try:
            return interruptibly(
                partial(
                    onnxruntime.InferenceSession,
                    self._folder / GRAPH,
                    options,
                    self._providers,
                    enable_fallback=False,
                    disabled_optimizers=_FAULTY_FUSIONS,
                )
            )
        except Exception as error:
            kind = UnsupportedError if "NOT_IMPLEMENTED" in str(error) else ModelError
            cause = f"ONNX Runtime cannot load the model: {_cause(error)}"
            raise kind(cause, op=self._origin(str(error))) from error

    def _origin(self, text: str) -> Origin | None:
        found = _ORIGIN_INDEX.findall(text)
        return self._origins[int(found[-1])] if found else None


def _cause(error: Exception) -> str:
    """ONNX Runtime's message without its C++ trappings. Its errors have nothing but their text."""
    cause = re.split(r"Status Message: |\[ONNXRuntimeError\] : \d+ : \w+ : ", str(error))[-1]
    return _SOURCE_LINE.sub("", cause).strip()


def _default_threads() -> int:
    """Given 0, ONNX Runtime takes each physical core, even those that the process may not use."""
    cores = usable_cores()
    return 0 if cores == os.cpu_count() else cores
