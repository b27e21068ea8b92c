"""The meta of one partition, from its ops."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import onnx_ir as ir

from offchip.errors import UnsupportedError
from offchip.formats.ryzen import buffers, constants
from offchip.formats.ryzen.bfp import Rounding
from offchip.formats.ryzen.meta import (
    BFP,
    FORMAT_VERSION,
    STATIC,
    Attribute,
    Buffer,
    Dim,
    Meta,
    Op,
    Tensor,
)
from offchip.formats.ryzen.partition.kernel import Constant, Kernel, kernel_of
from offchip.formats.ryzen.partition.rows import Rows
from offchip.graph.nodes import operands, result
from offchip.graph.value import Value


@dataclass
class Group:
    """The ops of one DynamicDispatch node. Their values have their final names."""

    name: str
    nodes: list[ir.Node]

    def __post_init__(self) -> None:
        inside = set(self.nodes)
        read = (x for node in self.nodes for x in operands(node) if x.producer() not in inside)
        self.inputs: list[Value] = list(dict.fromkeys(read))
        results = map(result, self.nodes)
        self.outputs = [y for y in results if not inside.issuperset(y.consumers())]
        self.kernels = [cast(Kernel, kernel_of(node)) for node in self.nodes]


class ConstantFile(NamedTuple):
    file_name: str
    tensor_name: str
    constant: Constant


def describe(
    group: Group, rows: Rows, blocks: Collection[Value], rounding: Rounding
) -> tuple[Meta, list[ConstantFile]]:
    """The meta, and the files that it names."""
    scratch = [y for y in map(result, group.nodes) if y not in group.outputs]
    tensors = {
        str(x.name): _tensor(label, "uint8" if x in blocks else "bfloat16", x.dims)
        for label, values in (("in", group.inputs), ("out", group.outputs), ("scratch", scratch))
        for x in values
    }
    ops, layouts = [], {}
    files: list[ConstantFile] = []
    for node, kernel in zip(group.nodes, group.kernels, strict=True):
        names = [f"{kernel.name}.{constant.role}" for constant in kernel.constants]
        for name, constant in zip(names, kernel.constants, strict=True):
            files.append(ConstantFile(f"cache/{group.name}_{len(files)}.const", name, constant))
            tensors[name] = _constant(constant, files[-1].file_name)
            layouts[name] = constants.record([piece.part for piece in constant.pieces])
        ops.append(_op(node, kernel, names, blocks))
    record = {"format_version": FORMAT_VERSION, "weight_rounding": rounding, "constants": layouts}
    meta = Meta(
        state_table_updates=[],
        op_list=ops,
        fused_tensors={
            label: Buffer(
                0, number, [n for n, t in tensors.items() if t.packed_buffer_label == label]
            )
            for label, number in buffers.ARGUMENT_IDS.items()
        },
        tensor_map=tensors,
        aux_info={"offchip": record},
    )
    buffers.lay_out(meta)
    if table := _rows_of(meta, rows, group):
        meta.dynamic_shape_subgraph, meta.dynamic_shape_list = True, table
    return meta, files


def _op(node: ir.Node, kernel: Kernel, constants: list[str], blocks: Collection[Value]) -> Op:
    inputs, outputs = operands(node), [result(node)]
    read, written = ([BFP if x in blocks else "bfloat16" for x in xs] for xs in (inputs, outputs))
    types = {"in_dtypes": [*read, *kernel.weight_dtypes], "out_dtypes": written}
    given = kernel.attributes | types | {"ctrl_packet": 1}
    attributes = {name: Attribute.of(value) for name, value in given.items()}
    in_args, out_args = ([str(x.name) for x in xs] for xs in (inputs, outputs))
    return Op(kernel.name, kernel.type, in_args, constants, out_args, attributes)


def _tensor(label: str, dtype: str, dims: Sequence[Dim]) -> Tensor:
    shape = [d if isinstance(d, int) else 1 for d in dims]
    keys = [d if isinstance(d, str) else STATIC for d in dims]
    size, dynamic = math.prod(shape) * buffers.ITEM_BYTES[dtype], set(keys) - {STATIC}
    return Tensor(
        label, buffers.ARGUMENT_IDS[label], dtype, shape, size, size, keys if dynamic else None
    )


def _constant(constant: Constant, file: str) -> Tensor:
    size = sum(piece.part.size for piece in constant.pieces)
    flat = [size // buffers.ITEM_BYTES[constant.dtype]]
    shape = constant.pieces[0].part.shape if constant.dtype == "uint16" else flat
    tensor = _tensor("const", constant.dtype, shape)
    tensor.file_name, tensor.file_size = file, size
    return tensor


def _rows_of(meta: Meta, rows: Rows, group: Group) -> list[dict[str, int]]:
    stated = (v for k in group.kernels for name, v in k.attributes.items() if _is_size(name))
    shapes = [*(t.dims for t in meta.tensor_map.values()), *cast(list[Sequence[Dim]], stated)]
    keys = list({d: 0 for shape in shapes for d in shape if isinstance(d, str)})
    measured = [d for x in group.inputs for d in x.dims]
    # The runtime takes the first row that agrees with the node's inputs.
    pairs = set(zip(rows.shapes(measured), rows.shapes(keys), strict=True))
    if len(dict(pairs)) < len(pairs):
        raise UnsupportedError(
            f"the inputs of the partition {group.name} have the same shapes in two shape rows that"
            " differ within it, so DynamicDispatch could not tell which is meant.",
            remedy="Partition the model once for each of those rows.",
        )
    return rows.table(keys) if rows.axes else []


def _is_size(attribute: str) -> bool:
    return "shape" in attribute or attribute in ("start", "end")
