"""Chooses the engine for a graph, by its structure alone, and prepares the graph for it."""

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
_MOST_ROWS, _BATCH_ELEMENTS = 1024, 2**19
_REMEDY = "Use the engine 'auto' or 'onnxruntime'."
_PLEASE_REPORT = "This is a fault in offchip: please report it."


class CompilerCrash(UnsupportedError):
    """The fused engine failed in a way that it does not know to be one of its limits."""


class Choice(NamedTuple):
    engine: str
    reason: str
    warning: str | None = None


def prepare(model: ir.Model, interface: Interface, folder: Path, options: Options) -> Choice:
    warning = None
    if options.engine == "fused":
        _compile(model, interface, folder, options)
        return Choice("fused", "asked for")
    if options.engine == "onnxruntime":
        reason = "asked for"
    elif not options.on_cpu:
        reason = "the first provider is not the CPU"
    elif not _is_large(model.graph):
        reason = "the model is too small to repay compiling"
    else:
        try:
            _compile(model, interface, folder, options)
            return Choice("fused", "it has every op, and the model is large enough to gain")
        except UnsupportedError as error:
            reason = error.statement.rstrip(".")
            if isinstance(error, CompilerCrash):
                warning = f"{reason}, so ONNX Runtime runs it. {_PLEASE_REPORT}"
        for leftover in folder.iterdir():
            leftover.unlink()
    ort_prepare.prepare(model, folder, on_cpu=options.on_cpu)
    return Choice("onnxruntime", reason, warning)


def rows_at_once(model: ir.Model) -> int:
    """From the graph for one sample: how many keep every tensor of a batch small."""
    results = (y for node in model.graph.all_nodes() for y in node.outputs)
    values = (x for x in (*model.graph.inputs, *results) if isinstance(x, Value))
    largest = max((x.size or 1 for x in values), default=1)
    return min(max(_BATCH_ELEMENTS // largest, 1), _MOST_ROWS)


def _is_large(graph: ir.Graph) -> bool:
    weights = sum(x.size or 0 for x in graph.initializers.values() if isinstance(x, Value))
    return weights >= _LEAST_WEIGHTS or count_flops(graph).total >= _LEAST_FLOPS


def _compile(model: ir.Model, interface: Interface, folder: Path, options: Options) -> None:
    from offchip.engines.fused import compiler
    from offchip.engines.fused.targets.table import host

    require_room(folder, weight_bytes(model) // 4)  # it may keep weights at a byte each
    ranges = {name: spec.ranges for name, spec in interface.inputs.items()}
    try:
        compiler.compile_model(model, folder, host(), ranges, options.precision == "fast")
    except (OffchipError, OSError):
        raise
    except compiler.Unfit as error:
        raise UnsupportedError(f"the fused engine cannot run {error}.", remedy=_REMEDY) from error
    except Exception as error:  # even a fault of the compiler's must leave the model usable
        cause = f"the fused engine's compiler failed on this model ({error!r})."
        raise CompilerCrash(cause, remedy=f"{_REMEDY} {_PLEASE_REPORT}") from error
