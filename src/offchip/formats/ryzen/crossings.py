"""What passes between the CPU and the partitions in one call. A share of FLOPs hides that cost."""

from collections import Counter
from dataclasses import dataclass

import onnx

from offchip.base.wording import counted, in_bytes
from offchip.formats.ryzen import buffers
from offchip.formats.ryzen.bundle import Bundle, is_dispatch

MANY_PARTITIONS = 5

# These are at a boundary because it is there, and are not its cause.
_ADAPTERS = frozenset({"CastAvx", "CastMulAvx", "Reshape", "Transpose", "Squeeze", "Unsqueeze"})
_CAUSES_SHOWN = 3


@dataclass(frozen=True)
class Crossings:
    """Bytes at the first shape row, as the partitions hold them."""

    partitions: int
    bytes_to_npu: int
    bytes_to_cpu: int

    def __str__(self) -> str:
        there, back = in_bytes(self.bytes_to_npu), in_bytes(self.bytes_to_cpu)
        return (
            f"{there} to the NPU and {back} to the CPU, in {counted(self.partitions, 'partition')}"
        )


def crossings(bundle: Bundle) -> Crossings | None:
    """None if a meta is missing or unsound. What one partition hands to another does not count."""
    if bundle.wrapper is None or bundle.missing_metas:
        return None
    graph = bundle.wrapper.proto.graph
    dispatches = list(filter(is_dispatch, graph.node))
    on_npu = {name for node in dispatches for name in node.output}
    read_by_cpu = {name for node in graph.node if not is_dispatch(node) for name in node.input}
    read_by_cpu |= {y.name for y in graph.output}
    sent: dict[str, int] = {}
    returned: dict[str, int] = {}
    for node in dispatches:
        meta = bundle.partitions[node.name].meta
        try:
            sizes = buffers.activation_bytes(meta, meta.rows[0])
            inputs = zip(node.input, meta.names_in("in"), strict=True)
            outputs = zip(node.output, meta.names_in("out"), strict=True)
            sent |= {name: sizes[own] for name, own in inputs if name not in on_npu}
            returned |= {name: sizes[own] for name, own in outputs if name in read_by_cpu}
        except ValueError:
            return None
    return Crossings(len(dispatches), sum(sent.values()), sum(returned.values()))


def cut_warning(graph: onnx.GraphProto) -> str | None:
    if (count := sum(map(is_dispatch, graph.node))) < MANY_PARTITIONS:
        return None
    causes = _between_partitions(graph).most_common(_CAUSES_SHOWN)
    by = ", ".join(f"{kind} ({nodes:,})" for kind, nodes in causes)
    return (
        f"the model is cut into {count:,} partitions{by and f', mostly by {by}'}. Each is a trip to"
        " the NPU and back, with its tensors converted both ways, so the model may be slow"
        " whatever share of it is offloaded."
    )


def _between_partitions(graph: onnx.GraphProto) -> Counter[str]:
    """The kinds of the CPU's nodes that follow one partition and lead to another."""
    after, before, following = set[str](), set[str](), []
    for node in graph.node:
        if is_dispatch(node) or after.intersection(node.input):
            after.update(node.output)
            following.append(node)
    kinds: Counter[str] = Counter()
    for node in reversed(following):
        if is_dispatch(node) or before.intersection(node.output):
            before.update(node.input)
            if not (is_dispatch(node) or node.op_type in _ADAPTERS):
                kinds[node.op_type] += 1
    return kinds
