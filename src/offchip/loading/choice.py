"""Chooses the engine for a graph, by its structure alone, and prepares the graph for it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from offchip.base.files import require_room
from offchip.engines.ort import prepare as ort_prepare
from offchip.errors import OffchipError, UnsupportedError
from offchip.graph.flops import count_flops
from offchip.graph.value import Value
from offchip.graph.weight import weight_bytes
from offchip.loading.options import Options
from offchip.spec import Interface

# Below both, a model runs in about a millisecond, and compiling it takes a second or more.
_LEAST_WEIGHTS, _LEAST_FLOPS = 2**20, 10**8


class Choice(NamedTuple):
    engine: str
    reason: str


def prepare(
    model: ir.Model,
    lower_again: Callable[[], ir.Model],
    interface: Interface,
    folder: Path,
    options: Options,
) -> Choice:
    reason = "asked for"
    if options.engine == "fused":
        _compile(model, interface, folder, options)
        return Choice("fused", reason)
    if options.engine == "auto" and not options.on_cpu:
        reason = "the first provider is not the CPU"
    elif options.engine == "auto" and not _is_large(model.graph):
        reason = "the model is too small to repay compiling"
    elif options.engine == "auto":
        try:
            _compile(model, interface, folder, options)
            return Choice("fused", "it has every op, and the model is large enough to gain")
        except UnsupportedError as error:
            reason = error.statement.rstrip(".")
        for leftover in folder.iterdir():
            leftover.unlink()
        model = lower_again() if model.meta.get("simplified") else model
    ort_prepare.prepare(model, folder, on_cpu=options.on_cpu)
    return Choice("onnxruntime", reason)


def _is_large(graph: ir.Graph) -> bool:
    weights = sum(x.size or 0 for x in graph.initializers.values() if isinstance(x, Value))
    return weights >= _LEAST_WEIGHTS or count_flops(graph).total >= _LEAST_FLOPS


def _compile(model: ir.Model, interface: Interface, folder: Path, options: Options) -> None:
    from offchip.engines.fused import compiler
    from offchip.engines.fused.schedule.steps import Unfit
    from offchip.engines.fused.targets import native

    require_room(folder, weight_bytes(model) // 4)  # it may keep weights at a byte each
    ranges = {name: spec.ranges for name, spec in interface.inputs.items()}
    try:
        compiler.compile_model(model, folder, native.host(), ranges, options.precision == "fast")
    except (OffchipError, OSError):
        raise
    except Exception as error:  # even a fault of the compiler's must leave the model usable
        cause = error if isinstance(error, Unfit) else f"this model ({error!r})"
        raise UnsupportedError(
            f"the fused engine cannot run {cause}.",
            remedy="Use the engine 'auto' or 'onnxruntime'.",
        ) from error
