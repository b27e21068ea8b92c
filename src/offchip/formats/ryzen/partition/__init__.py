"""Splits a graph into DynamicDispatch partitions for the NPU, and what stays on the CPU."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import onnx_ir as ir

from offchip.errors import InputError
from offchip.formats.onnx.labels import name_labels
from offchip.formats.onnx.source import OnnxSource
from offchip.formats.ryzen import bundle, meta, quantised, report
from offchip.formats.ryzen.bfp import Rounding
from offchip.formats.ryzen.partition import folder as files
from offchip.formats.ryzen.partition import linear, links, metas, pointwise, wrapper
from offchip.formats.ryzen.partition.attention import attention, heads_first, other_softmax
from offchip.formats.ryzen.partition.editor import Editor, explain
from offchip.formats.ryzen.partition.measures import measure_inputs_only
from offchip.formats.ryzen.partition.norms import norm
from offchip.formats.ryzen.partition.rows import Rows
from offchip.formats.ryzen.partition.shapes import Request, rows_for
from offchip.formats.ryzen.partition.storage import choose_storage
from offchip.formats.ryzen.source import MetaSource, WrapperSource
from offchip.graph.builder import origin_of
from offchip.graph.rewrites import gelu, gemm, no_ops, sliced_layers, slices
from offchip.graph.rewrites.derived_weights import fold_weights
from offchip.graph.source import Source
from offchip.graph.value import Value
from offchip.locate.layout import RYZEN_WRAPPER

# Passes the items through, given also their number and what is being done to them.
Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]

# These bring the many ways in which exporters spell one thing to the one that the NPU's rules know.
_RESPELLINGS = (
    *(no_ops.no_op, gemm.gemm_as_matmul, gelu.gelu_as_one_op, sliced_layers.split_layer),
    *(slices.partly_used_split, slices.only_element, slices.unit_steps),
)
# Larger patterns go first, before smaller ones can take a part of them.
_SWEEPS = (
    [attention],
    [other_softmax, norm],
    [linear.conv, linear.linear],
    [linear.modulation, linear.sliced_linear],
    [
        *(pointwise.silu, pointwise.gelu, pointwise.binary, pointwise.concat, pointwise.slice_),
        *(pointwise.resize, pointwise.depth_to_space, pointwise.in_the_npus_layout),
    ],
    [heads_first],
)


def partition(
    source: Source,
    folder: Path,
    shapes: Sequence[Request] = (),
    rounding: Rounding = "toward-zero",
    progress: Progress = lambda items, total, description: items,
) -> report.Report:
    """Write `replaced.onnx`, `cache/` and `onnx_report.txt` in `folder`."""
    if isinstance(source, MetaSource | WrapperSource):  # its weights would be rounded twice
        raise InputError(
            "this model is partitioned already.", remedy="Name the model that it was made from."
        )
    if isinstance(source, OnnxSource):
        quantised.refuse_quantisers_ops(source.file)
    with files.staged(folder) as stage:
        model, rows = _lowered(source, shapes)
        e = Editor(model, rows)
        fold_weights(model)
        _explain_quantising(e)
        measure_inputs_only(e)
        e.sweep(*_RESPELLINGS)
        e.sweep(sliced_layers.slice_the_weights)
        for rules in progress(_SWEEPS, len(_SWEEPS), "Matching ops"):
            e.sweep(*rules)
        links.link(e)
        links.group(e)
        blocks = choose_storage(e)
        groups = wrapper.groups(e)
        constants: list[metas.ConstantFile] = []
        for group in groups:
            described, own = metas.describe(group, rows, blocks, rounding)
            meta.write(described, stage / bundle.meta_name(group.name))
            constants += own
        for constant in progress(constants, len(constants), "Packing weights"):
            files.write_constant(constant, stage, rounding)
        wrapper.wrap(e, groups)
        name_labels(model, source.interface)
        model.doc_string = " ".join(source.notes)
        files.write_wrapper(model, stage)
        summary = report.of(bundle.read_wrapper(stage / RYZEN_WRAPPER)).summarized()
        (stage / files.REPORT).write_text(report.draw(summary), encoding="utf-8")
    return summary


def _explain_quantising(e: Editor) -> None:
    """Quantised weights have been folded by now, so what is left of such ops is of activations."""
    kinds = {node: origin.kind for node in e.graph if (origin := origin_of(node))}
    if any(map(quantised.works_on_codes, kinds.values())):
        for node in (node for node, kind in kinds.items() if quantised.is_part(kind)):
            explain(node, quantised.REASON)


def _lowered(source: Source, shapes: Sequence[Request]) -> tuple[ir.Model, Rows]:
    model = source.lower("float32")
    rows = rows_for(model.graph, source.interface, shapes)
    if len(rows) == 1 and rows[0]:  # with one row, the model is static
        inputs = cast(Sequence[Value], model.graph.inputs)
        model = source.lower(
            "float32", {str(x.name): meta.resolved(x.dims, rows[0]) for x in inputs}
        )
        rows = [{}]
    return model, Rows(model.graph, rows)
