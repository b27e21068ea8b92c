"""A digest of what a graph computes. Two graphs with the same one agree on every input."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from blake3 import blake3

from offchip.graph.weight import Weight, reading_weights
from offchip.spec import Array


@reading_weights()
def fingerprint(graph: ir.Graph) -> bytes:
    """Names and the order of nodes do not count. Only one weight is in memory at a time."""
    return _Digests().of_graph(graph, depth=0)


class _Digests:
    def __init__(self) -> None:
        self._of: dict[ir.Value | None, bytes] = {None: b""}

    def of_graph(self, graph: ir.Graph, depth: int) -> bytes:
        for position, x in enumerate(graph.inputs):
            self._of[x] = _digest("input", depth, position, x.dtype)
        for node in graph:
            attributes = sorted(node.attributes.items())
            settings = [(name, self._of_attribute(each, depth)) for name, each in attributes]
            operands = list(map(self._of_value, node.inputs))
            whole = _digest(node.domain, node.op_type, len(node.outputs), operands, settings)
            for position, y in enumerate(node.outputs):
                self._of[y] = _digest(whole, position)
        return _digest(*map(self._of_value, graph.outputs))

    def _of_value(self, x: ir.Value | None) -> bytes:
        if x not in self._of:
            assert x is not None
            assert x.const_value is not None
            self._of[x] = _of_tensor(x.const_value)
        return self._of[x]

    def _of_attribute(self, attribute: ir.Attr, depth: int) -> object:
        if attribute.type == ir.AttributeType.GRAPH:
            return self.of_graph(attribute.value, depth + 1)
        if attribute.type == ir.AttributeType.TENSOR:
            return _of_tensor(attribute.value)
        return attribute.value


def _digest(*facts: object) -> bytes:
    return blake3(repr(facts).encode()).digest()


def _of_tensor(tensor: ir.TensorProtocol) -> bytes:
    return _digest(tensor.dtype, tuple(tensor.shape), *_contents(tensor))


def _contents(tensor: ir.TensorProtocol) -> Iterator[object]:
    if not isinstance(tensor, Weight):
        yield digest_of(tensor.numpy())
    elif (compressed := tensor.compressed) is None:
        yield digest_of(tensor.stored())
    else:  # decoding would take many times the memory
        yield tensor.stored_dtype, compressed.block
        for part in (compressed.codes, compressed.scale, compressed.offset, compressed.table):
            yield part and digest_of(part())


def digest_of(values: Array) -> bytes:
    flat = np.ascontiguousarray(values).reshape(-1)
    if flat.dtype == object:
        return _digest(flat.tolist())
    return _digest(flat.dtype, blake3(flat.view(np.uint8).data).digest())
