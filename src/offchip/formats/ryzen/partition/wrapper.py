"""Makes the graph into `replaced.onnx`: casts at the boundaries, and a node for each partition."""

import re
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.bundle import DOMAIN
from offchip.formats.ryzen.offload import usual_reason
from offchip.formats.ryzen.partition.editor import Editor, explain, name_of
from offchip.formats.ryzen.partition.kernel import kernel_of
from offchip.formats.ryzen.partition.metas import Group
from offchip.graph.nodes import operands, result
from offchip.graph.value import Value

_FIRMWARE = "stx_SD_unified_fastpm_2x4x4"
_MMDIT, _VAE = 6, 7  # of AMD's model types
_LONGEST_NAME = 100  # it goes into file names
_BFLOAT16 = ir.TensorType(ir.DataType.BFLOAT16)


def groups(e: Editor) -> list[Group]:
    """Name the NPU's ops and tensors, cast at the boundaries, and list the partitions."""
    nodes = list(filter(kernel_of, e.graph))
    op_name = _Unique()
    tensor_name = _Unique(*(x.name or "" for x in (*e.graph.inputs, *e.graph.outputs)))
    by_level: dict[int, list[ir.Node]] = {}
    narrowed: dict[Value, Value] = {}
    for node in nodes:
        kernel, y = kernel_of(node), result(node)
        assert kernel is not None
        kernel.name = op_name(kernel.name)
        y.name, y.type = tensor_name(f"{kernel.name}.out"), _BFLOAT16
        by_level.setdefault(kernel.level, []).append(node)
        for index, x in enumerate(operands(node)):
            if not kernel_of(x.producer()):
                if x not in narrowed:
                    narrowed[x] = _cast(e, x, ir.DataType.BFLOAT16, node)
                    stem = x.name if x.is_graph_input() else f"{kernel.name}.in{index}"
                    narrowed[x].name = tensor_name(f"{stem}.bf16")
                node.replace_input_with(index, narrowed[x])
        if on_cpu := [use for use in y.uses() if not kernel_of(use.node)]:
            widened = _cast(e, y, ir.DataType.FLOAT, node)
            for reader, index in on_cpu:
                reader.replace_input_with(index, widened)
    node_name = _Unique(fold=str.lower)  # as some file systems do
    return [
        Group(node_name(_file_safe(name_of(members[0]))), _in_amds_order(members))
        for _, members in sorted(by_level.items())
    ]


def wrap(e: Editor, partitions: list[Group]) -> None:
    """Put one node in the place of each partition's ops."""
    for group in partitions:
        _dispatch(e, group)
    e.graph.sort()
    e.graph.opset_imports[DOMAIN] = 1
    _drop_final_copies(e)
    e.g.finish()
    unique = _Unique(*(group.name for group in partitions))
    for node in (node for node in e.graph if node.op_type != "DynamicDispatch"):
        node.name = unique(name_of(node))
        explain(node, usual_reason(node.op_type))


def _dispatch(e: Editor, group: Group) -> None:
    is_transformer = any(kernel.type.startswith("SDLayerNorm") for kernel in group.kernels)
    given: dict[str, object] = {}
    for role, values in ("input", group.inputs), ("output", group.outputs):
        for index, x in enumerate(values):
            given[f"{role}_shape_{index}"] = x.static_shape or ",".join(map(str, x.dims))
    given |= {"xclbin": _FIRMWARE, "model_type": _MMDIT if is_transformer else _VAE}
    given["replaced"] = [kernel.name for kernel in group.kernels]
    outputs = [ir.Value(name=y.name, type=y.type, shape=y.shape) for y in group.outputs]
    attributes = ir.convenience.convert_attributes(given)  # type: ignore[arg-type]
    inputs = Group(group.name, group.nodes).inputs  # some may now come from an earlier such node
    node = ir.Node(DOMAIN, "DynamicDispatch", inputs, attributes, outputs=outputs, name=group.name)
    e.graph.insert_before(group.nodes[0], node)
    inside = set(group.nodes)
    for old, new in zip(group.outputs, outputs, strict=True):
        for reader, index in [use for use in old.uses() if use.node not in inside]:
            reader.replace_input_with(index, new)
    e.graph.remove(group.nodes, safe=True)


def _cast(e: Editor, x: Value, to: ir.DataType, beside: ir.Node) -> Value:
    y = e.g.value(np.float32, x.dims)
    y.type = ir.TensorType(to)
    e.place(ir.Node(DOMAIN, "CastAvx", [x], [ir.AttrInt64("to", to)], outputs=[y]), beside)
    return y


def _drop_final_copies(e: Editor) -> None:
    """The builder ends each output with an Identity, which would count as a node on the CPU."""
    for position, y in enumerate(e.graph.outputs):
        if (copy := y.producer()) is None or copy.op_type != "Identity":
            continue
        x = operands(copy)[0]
        if x.producer() is not None and not x.is_graph_output():
            e.graph.outputs[position], x.name = x, y.name
            e.graph.remove(copy, safe=True)


def _in_amds_order(nodes: list[ir.Node]) -> list[ir.Node]:
    """The model's own order, but with each SiLU just before the op that first reads it."""
    inside, ordered = set(nodes), {}
    for node in nodes:
        if node.op_type != "SDSilu" or any(
            reader not in inside or reader.op_type == "SDSilu"
            for reader in result(node).consumers()
        ):
            ordered.update(dict.fromkeys(n for n in (*node.predecessors(), node) if n in inside))
    return list(ordered)


def _file_safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9 \-_.()]", "", name)[:_LONGEST_NAME].strip(". ") or "partition"


class _Unique:
    """Gives each name as it is, or numbered if it has been given before."""

    def __init__(self, *taken: str, fold: Callable[[str], str] = str) -> None:
        self._counts, self._fold = dict.fromkeys(taken, 0), fold

    def __call__(self, stem: str) -> str:
        name = stem
        while self._fold(name) in self._counts:
            self._counts[self._fold(stem)] += 1
            name = f"{stem}_{self._counts[self._fold(stem)]}"
        self._counts[self._fold(name)] = 0
        return name
