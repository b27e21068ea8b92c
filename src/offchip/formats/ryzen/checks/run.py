"""What can be found wrong with a Ryzen AI model, without its hardware."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from offchip.checks.findings import Code, Finding, Severity
from offchip.errors import ModelError
from offchip.formats.onnx.checks import COPY_AGAIN, lowering_findings, missing_data
from offchip.formats.ryzen import bundle as bundles
from offchip.formats.ryzen import constants, lower
from offchip.formats.ryzen.buffers import ITEM_BYTES
from offchip.formats.ryzen.bundle import Bundle, Partition
from offchip.formats.ryzen.checks.buffers import layout_faults
from offchip.formats.ryzen.expressions import evaluate
from offchip.formats.ryzen.meta import Meta, resolved
from offchip.formats.ryzen.source import source_of
from offchip.graph.source import Source

# A finding's code, severity, message and place within its meta.
_Fault = tuple[Code, Severity, str, str]
_REMEDIES = {"missing-file": COPY_AGAIN}


def findings(bundle: Bundle) -> list[Finding]:
    found = list(_wrapper(bundle))
    for partition in bundle.partitions.values():
        file = f"{partition.path}"
        if not partition.path.name.startswith(partition.name):
            file += f" ({partition.name})"
        found += [
            Finding(code, severity, message, f"{file}: {place}", _REMEDIES.get(code))
            for code, severity, message, place in _faults(partition)
        ]
    if not any(f.severity == "error" or f.code == "unsupported-op" for f in found):
        found += _lowered(bundle)
    return found


def _faults(partition: Partition) -> Iterator[_Fault]:
    meta = partition.meta
    for severity, message, place in layout_faults(meta):
        yield "buffer-layout", severity, message, place
    yield from _data_flow(meta)
    yield from _shape_rows(meta)
    yield from _constant_sizes(meta)
    yield from _files(partition)
    for kind, count in sorted(lower.unsupported(meta).items()):
        yield "unsupported-op", "note", f"offchip cannot run {kind} ({count:,}).", "op_list"


def _wrapper(bundle: Bundle) -> Iterator[Finding]:
    for node in (
        filter(bundles.is_dispatch, bundle.wrapper.proto.graph.node) if bundle.wrapper else ()
    ):
        where = f"{bundle.path}: node {node.name!r}"
        if node.name in bundle.missing_metas:
            message = f"{bundles.meta_name(node.name)} is missing."
            yield Finding("missing-file", "error", message, where, _REMEDIES["missing-file"])
            continue
        meta = bundle.partitions[node.name].meta
        if any(label.startswith("ext_buf") for label in meta.fused_tensors):
            continue  # which of its node's operands go to those is not public
        for label, given in ("in", node.input), ("out", node.output):
            if len(given) != (count := len(meta.names_in(label))):
                message = f"It has {len(given)} {label}puts, but its meta has {count}."
                yield Finding("data-flow", "error", message, where)


def _data_flow(meta: Meta) -> Iterator[_Fault]:
    def fault(message: str, place: str, severity: Severity = "error") -> _Fault:
        return "data-flow", severity, message, place

    for name, count in Counter(op.name for op in meta.op_list).items():
        if count > 1:
            yield fault(f"{count} ops have this name, which must be unique.", f"op {name!r}")
    labels = {name: tensor.packed_buffer_label for name, tensor in meta.tensor_map.items()}
    ready = {name for name, label in labels.items() if label not in ("out", "scratch")}
    read = set()
    for op in meta.op_list:
        place = f"op {op.name!r}"
        for name in (*op.in_args, *op.const_args, *op.out_args):
            if name not in labels:
                yield fault(f"Its argument {name!r} is not in tensor_map.", place)
        for name in op.in_args:
            if name in labels and name not in ready:
                yield fault(f"It reads {name!r} before any op writes it.", place)
        for name in op.const_args:
            if labels.get(name, "const") in ("in", "out", "scratch"):
                yield fault(f"Its constant {name!r} lies in the {labels[name]} buffer.", place)
        for name in op.out_args:
            if labels.get(name) in ("in", "const"):
                yield fault(f"It writes {name!r}, which lies in the {labels[name]} buffer.", place)
            elif name in ready and labels.get(name) in ("out", "scratch"):
                yield fault(f"It writes {name!r}, which an earlier op wrote.", place)
        ready.update(op.out_args)
        read.update(op.in_args)
    for name, label in labels.items():
        if label == "out" and name not in ready:
            yield fault("No op writes this output.", f"tensor {name!r}")
        elif label in ("in", "scratch") and name not in read:
            yield fault("No op reads it.", f"tensor {name!r}", "warning")


def _shape_rows(meta: Meta) -> Iterator[_Fault]:
    def keys_of(names: list[str]) -> list[str]:
        tensors = (meta.tensor_map[name] for name in names if name in meta.tensor_map)
        return sorted({d for tensor in tensors for d in tensor.dims if isinstance(d, str)})

    needed, measured = keys_of(list(meta.tensor_map)), keys_of(meta.names_in("in"))
    if needed and not meta.dynamic_shape_list:
        yield (
            "shape-rows",
            "error",
            f"There are no rows to give {needed[0]!r}.",
            "dynamic_shape_list",
        )
        return
    seen: dict[tuple[int, ...], int] = {}
    for index, row in enumerate(meta.rows):
        place = f"dynamic_shape_list[{index}]"
        if lacking := [key for key in needed if key not in row]:
            yield "shape-rows", "error", f"It lacks {', '.join(map(repr, lacking))}.", place
            continue
        for message in _row_faults(row):
            yield "shape-rows", "error", message, place
        first = seen.setdefault(resolved(measured, row), index)
        if resolved(needed, meta.rows[first]) != resolved(needed, row):
            message = f"It is never chosen, as row {first} has the same input shapes."
            yield "shape-rows", "warning", message, place


def _row_faults(row: Mapping[str, int]) -> Iterator[str]:
    symbols = {key: size for key, size in row.items() if key.isidentifier()}
    for key, size in row.items():
        if size == 0:
            yield f"It gives {key!r} the size 0."
        elif (value := evaluate(key, symbols)) not in (None, size):
            yield f"It gives {key!r} as {size}, but that works out to {value}."


def _constant_sizes(meta: Meta) -> Iterator[_Fault]:
    def fault(message: str, name: str) -> _Fault:
        return "constant-size", "error", message, f"tensor {name!r}"

    for name, tensor in meta.tensor_map.items():
        size = tensor.size_in_bytes
        if tensor.file_size not in (None, size):
            yield fault(f"Its file_size is {tensor.file_size:,}, but it has {size:,} bytes.", name)
        implied = math.prod(tensor.shape) * ITEM_BYTES.get(tensor.dtype, 0)
        if tensor.packed_buffer_label == "const" and implied not in (0, size):
            yield fault(f"It has {size:,} bytes, but its shape implies {implied:,}.", name)
    for op in meta.op_list:
        try:
            for name, parts in constants.layout(meta, op):
                size = meta.tensor_map[name].size_in_bytes
                if not constants.can_have_size(parts, size):
                    holds = " and ".join(f"{part.kind} {list(part.shape)}" for part in parts)
                    guessed = op.type not in lower.PUBLISHED and any(map(constants.is_tiled, parts))
                    message = f"Its {size:,} bytes fit no known packing of {holds}."
                    severity: Severity = "warning" if guessed else "error"
                    yield "constant-size", severity, message, f"tensor {name!r}"
        except LookupError:
            continue  # an argument that tensor_map lacks, which the data flow reports
        except ValueError as error:
            yield "invalid-op", "error", _sentence(str(error)), f"op {op.name!r}"


def _files(partition: Partition) -> Iterator[_Fault]:
    if missing := partition.missing_files():
        files = missing[0] + (f" and {len(missing) - 1:,} more are" if missing[1:] else " is")
        if compiled := partition.compiled_weights():
            message = f"{files} missing. AMD's runtime uses {compiled.name}, but offchip cannot."
            yield "compiled-only", "note", message, "const"
        else:
            yield "missing-file", "warning", f"{files} missing, so the model cannot run.", "const"
    for name, tensor in partition.constants.items():
        try:
            if partition.file_of(tensor):
                partition.checked_file(name)
        except ModelError as error:
            yield "constant-size", "error", str(error), f"tensor {name!r}"


def _lowered(bundle: Bundle) -> Iterator[Finding]:
    """Lowering tries each op on its operands, and reads the tiles of weights that are there."""
    where = str(bundle.path)
    for function in [None] if bundle.wrapper else bundle.partitions:
        found = list(lowering_findings(partial(source_of, bundle, function, True), where))
        if all(finding.code == "assumption" for finding in found):
            yield from _each_row(source_of(bundle.without_weights(), function, True), where)
        yield from found
    if bundle.wrapper:
        yield from missing_data(bundle.wrapper)


def _each_row(source: Source, where: str) -> Iterator[Finding]:
    listed = {name: s.enumerated for name, s in source.interface.inputs.items() if s.enumerated}
    for index, shapes in enumerate(zip(*listed.values(), strict=True)):
        try:
            source.lower("float32", dict(zip(listed, shapes, strict=True)))
        except ModelError as error:
            yield Finding("shape-rows", "error", str(error), f"{where}: shape row {index}")


def _sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
