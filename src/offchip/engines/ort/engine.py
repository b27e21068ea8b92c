"""Runs a prepared graph on ONNX Runtime."""

import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from offchip.base.origin import Cost, Origin
from offchip.engines.base import Provider
from offchip.errors import InputError, ModelError, RunFailure, UnsupportedError, listed
from offchip.spec import Array

GRAPH, WEIGHTS, ORIGINS = "graph.onnx", "weights.bin", "origins.json"
IN_PLACE = "in_place.json"  # states that are updated in place, and the outputs that do it
CPU = "CPUExecutionProvider"
# Nodes and values are named "op<index into ORIGINS>.<serial>". Fused nodes keep such a name.
_ORIGIN_INDEX = re.compile(r"op(\d+)\.\d")
_SOURCE_LINE = re.compile(r"(?s)^\S+\.(?:cc|h):\d+ (?:.*?(?:was false\. |\) (?=[A-Z]))|\w+ )")
_ENGINES_OWN = Origin("layout changes", "added by the engine")
# Rewrites dodge these too, but cannot where a rank is unknown.
_FAULTY_FUSIONS = ["DivMulFusion", "GatherToSliceFusion"]
_SILENT = 4  # errors come back as exceptions, so the log would only repeat them


class OrtEngine:
    name = "onnxruntime"

    def __init__(
        self,
        folder: Path,
        threads: int | None,
        providers: Sequence[Provider],
        *,
        literal: bool = False,
    ) -> None:
        """`literal` runs the nodes as they are written, and in that order."""
        self._literal = literal
        self._folder, self._threads, self._providers = folder, threads, providers
        self._origins = [Origin(*o) for o in json.loads((folder / ORIGINS).read_bytes())]
        self._session = self._start()
        self._inputs = [x.name for x in self._session.get_inputs()]
        self._in_place: dict[str, list[str]] = json.loads((folder / IN_PLACE).read_bytes())
        self._shapes = {y.name: y.shape for y in self._session.get_outputs()}
        updates = {name for names in self._in_place.values() for name in names}
        self._outputs = [y.name for y in self._session.get_outputs() if y.name not in updates]

    def run(self, inputs: Sequence[Array], spent: Collection[tuple[int, int]] = ()) -> list[Array]:
        feed = dict(zip(self._inputs, inputs, strict=True))
        try:
            results = self._run(self._session, feed)
        except Exception as error:  # its exceptions share no base class
            raise RunFailure(_cause(error), op=self._origin(str(error))) from error
        return [
            np.array(feed[n]) if n in feed and n not in self._in_place else y
            for n, y in zip(self._outputs, results, strict=True)
        ]

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Cost]:
        with tempfile.TemporaryDirectory() as scratch:
            session = self._start(profile_to=Path(scratch, "profile"))
            for _ in range(1 + runs):
                self._run(session, dict(zip(self._inputs, inputs, strict=True)))
            events = json.loads(Path(session.end_profiling()).read_bytes())
        warm = min(e["ts"] + e["dur"] for e in events if e["name"] == "model_run")
        seconds: dict[Origin, float] = defaultdict(float)
        for event in events:
            if event["name"].endswith("_kernel_time") and event["ts"] >= warm:
                seconds[self._origin(event["name"]) or _ENGINES_OWN] += event["dur"] / 1e6 / runs
        return sorted(map(Cost._make, seconds.items()), key=lambda cost: -cost.seconds)

    def _run(self, session: Any, feed: dict[str, Array]) -> list[Array]:
        if not self._in_place:
            results: list[Array] = session.run(self._outputs, feed)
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
        session.run_with_iobinding(binding)
        found = feed | {n: y.numpy() for n, y in zip(fetched, binding.get_outputs(), strict=False)}
        return [found[name] for name in self._outputs]

    def _start(self, profile_to: Path | None = None) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads or _allowed_cores()
        options.log_severity_level = _SILENT
        if self._literal:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        if profile_to is not None:
            options.enable_profiling, options.profile_file_prefix = True, str(profile_to)
        try:
            return onnxruntime.InferenceSession(
                self._folder / GRAPH,
                options,
                self._providers,
                enable_fallback=False,
                disabled_optimizers=_FAULTY_FUSIONS,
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


def checked_providers(providers: Sequence[Provider] | str | None) -> list[Provider]:
    """The providers by their full names. "cuda" will do for "CUDAExecutionProvider"."""
    available = onnxruntime.get_available_providers()
    known = {name.lower().removesuffix("executionprovider"): name for name in available}

    def full(name: str) -> str:
        found: str | None = known.get(str(name).lower().removesuffix("executionprovider"))
        if found is None:
            raise InputError(
                f"this ONNX Runtime has no provider {name!r}, only {listed(available)}.",
                remedy="Install the build that has it, such as onnxruntime-gpu.",
            )
        return found

    chosen = [providers] if isinstance(providers, str) else providers or [CPU]
    try:
        return [full(p) if isinstance(p, str) else (full(p[0]), dict(p[1])) for p in chosen]
    except (TypeError, ValueError, LookupError):
        raise InputError(
            f"providers must be a list of names or (name, options) pairs, not {providers!r}."
        ) from None


def _allowed_cores() -> int:
    """Left to itself (0), ONNX Runtime also takes the cores that the process was kept off."""
    affinity = getattr(os, "sched_getaffinity", None)
    allowed = len(affinity(0)) if affinity else 0
    return allowed if allowed != os.cpu_count() else 0
