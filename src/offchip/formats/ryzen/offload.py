"""What AMD's report lacks: why each node is on the CPU, and how much of the work is not."""

from dataclasses import dataclass

from offchip.errors import InputError, OffchipError
from offchip.formats.base import Format
from offchip.formats.onnx.format import Onnx
from offchip.formats.ryzen import report
from offchip.formats.ryzen.bundle import Bundle, is_dispatch
from offchip.formats.ryzen.format import OffloadReport, Partitioned
from offchip.formats.ryzen.source import source_of
from offchip.graph.builder import origin_of
from offchip.graph.flops import count_flops
from offchip.spec import usual_shape

REASON_KEY = "offchip.why"  # in a node's metadata

_MOVES = "it rearranges a tensor that the CPU reads or writes"
_USUAL_REASONS = {
    "CastAvx": "the NPU takes and gives only bfloat16, so the CPU converts at the boundary",
    "CastMulAvx": "the NPU takes and gives only bfloat16, so the CPU converts at the boundary",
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


def read_offload(found: Format) -> tuple[report.Report, Bundle | None]:
    """What a model offloads, and the model unless there is only its report."""
    match found:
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
        return "the NPU has this op in some forms, and the file does not say why not in this one"
    return _USUAL_REASONS.get(op_type, f"the NPU has no {op_type} op")


def reasons(bundle: Bundle) -> list[Reason]:
    nodes = bundle.wrapper.proto.graph.node if bundle.wrapper else ()
    found = []
    for node in (node for node in nodes if not is_dispatch(node)):
        recorded = {entry.key: entry.value for entry in node.metadata_props}.get(REASON_KEY)
        found.append(Reason(node.name, node.op_type, str(recorded or usual_reason(node.op_type))))
    return found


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
