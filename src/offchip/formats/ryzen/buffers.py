"""Where tensors lie in a partition's buffers: as a file gives it, and as AMD's runtime plans it.

The plan follows the public runtime of March 2025. Later ones may differ.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from offchip.formats.ryzen.bfp import BLOCK, BLOCK_BYTES
from offchip.formats.ryzen.meta import BFP, Meta, Row, resolved
from offchip.formats.ryzen.packing import round_up

ARGUMENT_IDS = {"in": 0, "out": 1, "scratch": 2, "const": 3, "super_instr": 4}
ITEM_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8", BFP), 1),
    **dict.fromkeys(("bfloat16", "float16", "int16", "uint16"), 2),
    **dict.fromkeys(("float", "float32", "int32", "uint32"), 4),
    **dict.fromkeys(("double", "float64", "int64", "uint64"), 8),
}
_ACTIVATIONS = ("in", "out", "scratch")
_ALIGNMENT = 4
_FEWEST_CONV_CHANNELS = 4


@dataclass(frozen=True)
class Placement:
    """A tensor in the scratch arena. It lives from op `first` to op `last`, both included."""

    name: str
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Plan:
    """The bytes that one shape row needs."""

    inputs: int
    outputs: int
    scratch_without_reuse: int
    peak_live_scratch: int
    scratch_with_reuse: int
    scratch: list[Placement]


def packed(sizes: Iterable[int]) -> tuple[list[int], int]:
    """The offsets of tensors that lie one after another, and the size of their buffer."""
    offsets = [0]
    for size in sizes:
        offsets.append(round_up(offsets[-1] + size, _ALIGNMENT))
    return offsets[:-1], offsets[-1]


def lay_out(meta: Meta) -> None:
    """Set every offset and buffer size as AMD's writer does: tightly, without reuse."""
    for buffer in meta.fused_tensors.values():
        tensors = [meta.tensor_map[name] for name in buffer.packed_tensors]
        offsets, buffer.buffer_size = packed(tensor.size_in_bytes for tensor in tensors)
        for tensor, offset in zip(tensors, offsets, strict=True):
            tensor.offset = offset


def plan(meta: Meta, row: Row) -> Plan:
    """The run-time buffers for one of `meta.rows`. Raises ValueError if the meta is unsound."""
    sizes, spans = activation_bytes(meta, row), lifetimes(meta)
    offsets, arena = _allocate(sizes, spans)
    scratch = [Placement(n, offsets[n], sizes[n], *spans[n]) for n in meta.names_in("scratch")]
    inputs, outputs, without_reuse = (
        packed(sizes[name] for name in meta.names_in(label))[1] for label in _ACTIVATIONS
    )
    live = (
        sum(p.size for p in scratch if p.first <= i <= p.last) for i in range(len(meta.op_list))
    )
    return Plan(inputs, outputs, without_reuse, max(live, default=0), arena, scratch)


def lifetimes(meta: Meta) -> dict[str, tuple[int, int]]:
    """For each activation, the op that writes it and the last that reads it."""
    written = {name: i for i, op in enumerate(meta.op_list) for name in op.out_args}
    read = {name: i for i, op in enumerate(meta.op_list) for name in op.in_args}
    end = max(len(meta.op_list) - 1, 0)
    return {
        name: (written.get(name, 0), max(read.get(name, end), written.get(name, 0)))
        for label in _ACTIVATIONS
        for name in meta.names_in(label)
    }


def activation_bytes(meta: Meta, row: Row) -> dict[str, int]:
    blocks = meta.bfp_activations()
    convolved = {name for op in meta.op_list if op.kind == "SDConv" for name in op.out_args}
    sizes = {}
    for name in (name for label in _ACTIVATIONS for name in meta.names_in(label)):
        if (tensor := meta.tensor_map.get(name)) is None:
            raise ValueError(f"tensor_map lacks {name!r}")
        shape = resolved(tensor.dims, row)
        if name in convolved and len(shape) == 4:
            shape = (*shape[:-1], max(shape[-1], _FEWEST_CONV_CHANNELS))
        if name in blocks:
            sizes[name] = round_up(math.prod(shape), BLOCK) // BLOCK * BLOCK_BYTES
        else:  # the file's size is for its own shape, in which each dynamic axis is 1
            sizes[name] = tensor.size_in_bytes * math.prod(shape) // max(math.prod(tensor.shape), 1)
    return sizes


def _allocate(
    sizes: Mapping[str, int], spans: Mapping[str, tuple[int, int]]
) -> tuple[dict[str, int], int]:
    """First fit. When nothing fits, the arena grows by the whole request, as AMD's does."""
    offsets: dict[str, int] = {}
    free: list[tuple[int, int]] = []  # start and end, in order
    arena = 0
    # At each op, what died at the op before is freed, then what starts is placed, by name.
    events = [(last + 1, False, name) for name, (_, last) in spans.items()]
    events += [(first, True, name) for name, (first, _) in spans.items()]
    for _, starts, name in sorted(events):
        size = round_up(sizes[name], _ALIGNMENT)
        if not starts:
            free = _merged([*free, (offsets[name], offsets[name] + size)])
            continue
        if not any(end - start >= size for start, end in free):
            free, arena = _merged([*free, (arena, arena + size)]), arena + size
        index = next(i for i, (start, end) in enumerate(free) if end - start >= size)
        offsets[name], end = free[index]
        free[index] = offsets[name] + size, end
    return offsets, arena


def _merged(slots: list[tuple[int, int]]) -> list[tuple[int, int]]:
    result: list[tuple[int, int]] = []
    for start, end in sorted(slots):
        if result and result[-1][1] >= start:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result
