"""Whether a meta's tensors lie soundly in its buffers."""

import math
from collections.abc import Iterator
from contextlib import suppress

from offchip.checks.findings import Severity
from offchip.checks.report import BufferMap, Lifetime
from offchip.formats.ryzen.buffers import ITEM_BYTES, packed, plan
from offchip.formats.ryzen.bundle import Bundle
from offchip.formats.ryzen.meta import Buffer, Meta

_Fault = tuple[Severity, str, str]  # with its message and place
_MOST_OVERLAPS = 20  # for one buffer


def layout_faults(meta: Meta) -> Iterator[_Fault]:
    for label, buffer in meta.fused_tensors.items():
        faults = [*_members(meta, label, buffer), *_overlaps(meta, label, buffer)]
        yield from faults or _gaps(meta, label, buffer)
    listed = {(label, n) for label, b in meta.fused_tensors.items() for n in b.packed_tensors}
    blocks = meta.bfp_activations()
    for name, tensor in meta.tensor_map.items():
        place, label = f"tensor {name!r}", tensor.packed_buffer_label
        if (label, name) not in listed:
            yield "error", f"The buffer {label!r} does not list it.", place
        needed = math.prod(tensor.shape) * ITEM_BYTES.get(tensor.dtype, 0)
        if label != "const" and name not in blocks and tensor.size_in_bytes < needed:
            yield "error", f"It has {tensor.size_in_bytes:,} bytes, and needs {needed:,}.", place


def _members(meta: Meta, label: str, buffer: Buffer) -> Iterator[_Fault]:
    for name in buffer.packed_tensors:
        place = f"tensor {name!r}"
        if (tensor := meta.tensor_map.get(name)) is None:
            yield "error", f"The buffer {label!r} lists it, but tensor_map lacks it.", place
        elif (tensor.packed_buffer_label, tensor.xrt_arg_id) != (label, buffer.xrt_arg_id):
            own = f"{tensor.packed_buffer_label!r} (argument {tensor.xrt_arg_id})"
            message = f"It names {own}, but is listed in {label!r} (argument {buffer.xrt_arg_id})."
            yield "error", message, place
        elif (end := tensor.offset + tensor.size_in_bytes) > buffer.buffer_size:
            message = f"It ends at byte {end:,} of {label!r}, which has {buffer.buffer_size:,}."
            yield "error", message, place


def _overlaps(meta: Meta, label: str, buffer: Buffer) -> Iterator[_Fault]:
    tensors = ((name, meta.tensor_map.get(name)) for name in buffer.packed_tensors)
    spans = sorted((t.offset, t.offset + t.size_in_bytes, n) for n, t in tensors if t is not None)
    slots = _alias_slots(meta, label, buffer)
    used = {name for op in meta.op_list for name in (*op.in_args, *op.const_args, *op.out_args)}
    open_spans: list[tuple[int, int, str]] = []
    found = 0
    for start, end, name in spans:
        open_spans = [span for span in open_spans if span[1] > start]
        for other_start, other_end, other in open_spans if end > start else ():
            # No op names the new value of a cache that is written through its old one.
            implied = label.startswith("ext_buf") and not {name, other} <= used
            is_alias = implied or slots.get(name, name) == slots.get(other, other)
            if name == other or not (is_alias and (start, end) == (other_start, other_end)):
                shared = f"Bytes {start:,} to {min(end, other_end):,} of {label!r}"
                yield "error", f"{shared} also belong to {other!r}.", f"tensor {name!r}"
                if (found := found + 1) == _MOST_OVERLAPS:
                    return
        open_spans.append((start, end, name))


def _alias_slots(meta: Meta, label: str, buffer: Buffer) -> dict[str, int]:
    """Tensors that `external_buffers` puts in one slot share their storage on purpose."""
    slots = {}
    for op in meta.op_list if label.startswith("ext_buf") else ():
        with suppress(ValueError, IndexError):
            numbers = op.integers("external_buffers", [])
            for number, position, slot in zip(*(numbers[i::4] for i in (1, 2, 3)), strict=True):
                if label == f"ext_buf_{number}":
                    slots[buffer.packed_tensors[position]] = slot
    return slots


def _gaps(meta: Meta, label: str, buffer: Buffer) -> Iterator[_Fault]:
    tensors = [meta.tensor_map[name] for name in buffer.packed_tensors]
    tight = packed(tensor.size_in_bytes for tensor in tensors)
    if not label.startswith("ext_buf") and tight != (
        [t.offset for t in tensors],
        buffer.buffer_size,
    ):
        yield "note", "Its tensors are not packed tightly and in order.", f"buffer {label!r}"


def buffer_maps(bundle: Bundle) -> Iterator[BufferMap]:
    """Each partition's arena, at the shape row that needs the most."""
    for name, partition in bundle.partitions.items():
        with suppress(ValueError, LookupError):  # the findings say what is wrong
            plans = [(row, plan(partition.meta, row)) for row in partition.meta.rows]
            row, largest = max(plans, key=lambda pair: pair[1].scratch_with_reuse)
            yield BufferMap(
                name,
                dict(row),
                [op.name for op in partition.meta.op_list],
                [Lifetime(**vars(tensor)) for tensor in largest.scratch],
                arena_bytes=largest.scratch_with_reuse,
                peak_live_bytes=largest.peak_live_scratch,
                bytes_without_reuse=largest.scratch_without_reuse,
            )
