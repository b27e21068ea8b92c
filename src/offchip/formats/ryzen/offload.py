"""What AMD's report lacks: why each node is on the CPU, and how much of the work is not."""

import re
from dataclasses import dataclass

from offchip.errors import InputError, OffchipError
from offchip.formats.base import Format
from offchip.formats.onnx.format import Onnx
from offchip.formats.ryzen import quantised, report, vitis
from offchip.formats.ryzen.bundle import Bundle, is_dispatch
from offchip.formats.ryzen.crossings import cut_warning
from offchip.formats.ryzen.format import OffloadReport, Partitioned, VitisReport
from offchip.formats.ryzen.source import source_of
from offchip.graph.builder import origin_of
from offchip.graph.flops import count_flops
from offchip.spec import usual_shape

REASON_KEY = "offchip.why"  # in a node's metadata
# Release 0.1.0 recorded what "the NPU" lacks, though the NPU does more under Vitis AI.
_THE_NPU = re.compile(r"(?<!is on )the NPU")

_MOVES = "it rearranges a tensor that the CPU reads or writes"
_CASTS = "a partition takes and gives only bfloat16, so the CPU converts at the boundary"
_USUAL_REASONS = {
    "CastAvx": _CASTS,
    "CastMulAvx": _CASTS,
    "DynamicPad": "it pads an input to an allowed shape",
    **dict.fromkeys(
        ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"), _MOVES
    ),
}
_CAN_BE_OFFLOADED = frozenset(
    {"Add", "Concat", "Conv", "Gelu", "Gemm", "MatMul", "Mul", "Resize", "Sigmoid", "Slice"}
    | {"InstanceNormalization", "LayerNormalization", "Softmax"}
)


@dataclass(frozen=True)
class Reason:
    name: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Work:
    """FLOPs at `shapes`, which are those of the first shape row."""

    offloaded: int = 0
    total: int = 0
    share: float = 0.0  # as a percentage
    exact: bool = False
    shapes: dict[str, tuple[int, ...]] | None = None
    unknown_because: str | None = None


def read_offload(found: Format) -> tuple[report.Report | vitis.Assignment, Bundle | None]:
    """What a model offloads, and the model unless there is only its report."""
    match found:
        case VitisReport():
            return vitis.read(found.path), None
        case OffloadReport():
            return report.read(found.path), None
        case Partitioned():
            bundle = found.bundle
        case Onnx():  # of which nothing is offloaded
            bundle = Bundle(found.path, found.file)
        case _:
            raise InputError(
                f"{found.path} is not a Ryzen AI model.",
                remedy="Make one with `offchip partition`.",
            )
    return report.of(bundle), bundle


def usual_reason(op_type: str) -> str:
    """Why a node of this type is on the CPU, where nothing more is known of it."""
    if op_type in _CAN_BE_OFFLOADED:
        return "DynamicDispatch has this op in some forms, and the file does not say why not this"
    if quantised.is_part(op_type):
        return quantised.REASON
    return _USUAL_REASONS.get(op_type, f"DynamicDispatch has no SD op for {op_type}")


def reasons(bundle: Bundle) -> list[Reason]:
    nodes = bundle.wrapper.proto.graph.node if bundle.wrapper else ()
    found = []
    for node in (node for node in nodes if not is_dispatch(node)):
        recorded = {entry.key: entry.value for entry in node.metadata_props}.get(REASON_KEY)
        reason = _THE_NPU.sub("DynamicDispatch", str(recorded or usual_reason(node.op_type)))
        found.append(Reason(node.name, node.op_type, reason))
    return found


def cautions(bundle: Bundle) -> list[str]:
    """Why the model may do worse than its share of offloaded nodes suggests."""
    if bundle.wrapper is None:
        return []
    graph = bundle.wrapper.proto.graph
    notes = (entry.value for node in graph.node for entry in node.metadata_props)
    if quantised.REASON in notes or quantised.quantises_activations(graph):
        return [
            f"this model's activations are quantised, which is left to the CPU. {quantised.ADVICE}"
        ]
    return list(filter(None, [cut_warning(graph)]))


def work(
    bundle: Bundle, function: str | None = None, shapes: dict[str, tuple[int, ...]] | None = None
) -> Work:
    try:
        source = source_of(bundle.without_weights(), function, random_weights=True)
        flexible = (s for s in source.interface.inputs.values() if s.shape and None in s.shape)
        shapes = shapes or {spec.name: usual_shape(spec) for spec in flexible}
        flops = count_flops(source.lower("float32", shapes).graph)
    except OffchipError as error:
        return Work(unknown_because=str(error))
    fused = {(op.type, op.name) for p in bundle.partitions.values() for op in p.meta.op_list}
    origins = ((origin_of(node), count) for node, count in flops.by_node.items())
    offloaded = sum(count for origin, count in origins if origin and origin[:2] in fused)
    return Work(offloaded, flops.total, 100 * offloaded / max(flops.total, 1), flops.exact, shapes)
