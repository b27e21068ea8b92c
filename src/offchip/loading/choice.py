"""Chooses the engine for a graph, by its structure alone, and prepares the graph for it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from offchip.base.files import require_room
from offchip.engines.fused.targets.target import Target
from offchip.engines.ort import prepare as ort_prepare
from offchip.errors import OffchipError, UnsupportedError
from offchip.graph.flops import count_flops
from offchip.graph.nodes import operands
from offchip.graph.value import Value
from offchip.graph.weight import weight_bytes
from offchip.loading.options import Options
from offchip.spec import Interface

# Below both, a model runs in about a millisecond, and compiling it takes a second or more.
_LEAST_WEIGHTS, _LEAST_FLOPS = 2**20, 10**8
_LEAST_STREAMED_WEIGHTS = 2**17  # a stream makes up for it by its thousands of calls
_MOST_ROWS, _BATCH_ELEMENTS = 1024, 2**19
_REMEDY = "Use the engine 'auto' or 'onnxruntime'."
_PLEASE_REPORT = "This is a fault in offchip: please report it."


class CompilerCrash(UnsupportedError):
    """The fused engine failed in a way that it does not know to be one of its limits."""


class _Lacking(UnsupportedError):
    """The graph has something that the fused engine lacks."""


class Choice(NamedTuple):
    engine: str
    reason: str
    warning: str | None = None


def prepare(model: ir.Model, interface: Interface, folder: Path, options: Options) -> Choice:
    if options.engine == "fused":
        _compile(model, interface, folder, options)
        return Choice("fused", "asked for")
    repays = _Repays(model)
    if options.engine == "onnxruntime":
        choice = Choice("onnxruntime", "asked for")
    elif not options.on_cpu:
        choice = Choice("onnxruntime", "the first provider is not the CPU")
    elif not repays(list(model.graph)):
        choice = Choice("onnxruntime", "the model is too small to repay compiling")
    else:
        choice = _fused_if_possible(model, interface, folder, options, repays)
    if choice.engine == "onnxruntime":
        _empty(folder)
        ort_prepare.prepare(model, folder, on_cpu=options.on_cpu)
    return choice


def rows_at_once(model: ir.Model) -> int:
    """From the graph for one sample: how many keep every tensor of a batch small."""
    results = (y for node in model.graph.all_nodes() for y in node.outputs)
    values = (x for x in (*model.graph.inputs, *results) if isinstance(x, Value))
    largest = max((x.size or 1 for x in values), default=1)
    return min(max(_BATCH_ELEMENTS // largest, 1), _MOST_ROWS)


class _Repays:
    """Whether some of a model's nodes do enough work to be worth compiling."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model

    @cached_property
    def _flops(self) -> dict[ir.Node, int]:
        return count_flops(self._model.graph).by_node

    def __call__(self, nodes: Sequence[ir.Node]) -> bool:
        constants = {x.const_value for node in nodes for x in node.inputs if x and x.const_value}
        weights = sum(constant.size for constant in constants)
        if weights >= _LEAST_WEIGHTS:
            return True
        if weights >= _LEAST_STREAMED_WEIGHTS and any(map(_is_one_recurrent_step, nodes)):
            return True
        return sum(self._flops.get(node, 0) for node in nodes) >= _LEAST_FLOPS


def _is_one_recurrent_step(node: ir.Node) -> bool:
    """Such a model is called for each frame of a stream."""
    if node.op_type not in ("GRU", "LSTM", "RNN"):
        return False
    x = operands(node)[0]
    return x.shape is not None and x.dims[0] == 1


def _fused_if_possible(
    model: ir.Model, interface: Interface, folder: Path, options: Options, repays: _Repays
) -> Choice:
    try:
        try:
            _compile(model, interface, folder, options)
            return Choice("fused", "it has every op, and the model is large enough to gain")
        except _Lacking as error:
            _empty(folder)
            if not _compile_parts(model, folder, options, repays):
                raise
            return Choice("fused", f"in parts, with ONNX Runtime between: {_reason(error)}")
    except CompilerCrash as error:
        warning = f"{_reason(error)}, so ONNX Runtime runs it. {_PLEASE_REPORT}"
        return Choice("onnxruntime", _reason(error), warning)
    except UnsupportedError as error:
        return Choice("onnxruntime", _reason(error))


def _reason(error: UnsupportedError) -> str:
    return error.statement.rstrip(".")


def _empty(folder: Path) -> None:
    for leftover in folder.iterdir():
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()


def _compile(model: ir.Model, interface: Interface, folder: Path, options: Options) -> None:
    from offchip.engines.fused.compiler import compile_model

    ranges = {name: spec.ranges for name, spec in interface.inputs.items()}
    with _compiling(model, folder) as target:
        compile_model(model, folder, target, ranges, options.precision == "fast")


def _compile_parts(model: ir.Model, folder: Path, options: Options, repays: _Repays) -> bool:
    from offchip.engines.split import prepare as split

    with _compiling(model, folder) as target:
        return split.prepare(model, folder, target, options.precision == "fast", repays)


@contextmanager
def _compiling(model: ir.Model, folder: Path) -> Iterator[Target]:
    """Even a fault of the compiler's must leave the model usable."""
    from offchip.engines.fused.compiler import Unfit
    from offchip.engines.fused.targets.table import host

    require_room(folder, weight_bytes(model) // 4)  # it may keep weights at a byte each
    try:
        yield host()
    except (OffchipError, OSError):
        raise
    except Unfit as error:
        raise _Lacking(f"the fused engine cannot run {error}.", remedy=_REMEDY) from error
    except Exception as error:
        cause = f"the fused engine's compiler failed on this model ({error!r})."
        raise CompilerCrash(cause, remedy=f"{_REMEDY} {_PLEASE_REPORT}") from error
