"""An ONNX file, and the tensors that lie in it or beside it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from offchip.base import limits
from offchip.base.nesting import refuse_deep_nesting
from offchip.base.storage import Folder, confined, reading
from offchip.errors import ModelError, UnsupportedError
from offchip.graph.weight import Weight
from offchip.spec import Array

_PROTOBUF_BYTES = 2**31


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    proto: onnx.ModelProto

    @property
    def data_files(self) -> list[Path]:
        """The files that its tensors name, present or not."""
        names = {self._location(t) for t in self._tensors() if _is_external(t)}
        return [self.path.parent / name for name in sorted(names)]

    def lacks(self, tensor: onnx.TensorProto) -> bool:
        return _is_external(tensor) and not Folder(self.path.parent).exists(self._location(tensor))

    def stand_in(self, tensor: onnx.TensorProto) -> Weight:
        dtype, shape = self._form(tensor)
        return random_weight(shape, dtype, tensor.name)

    def weight(self, tensor: onnx.TensorProto) -> Weight:
        """A tensor, checked now and read when it is needed."""
        where, (dtype, shape) = self._place(tensor), self._form(tensor)
        if not _is_external(tensor):
            return Weight(lambda: _decoded(tensor, where), shape, dtype)
        folder, name = Folder(self.path.parent), self._location(tensor)
        size = stored_bytes(tensor)
        text = _external(tensor).get("offset") or "0"
        if not (text.isascii() and text.isdecimal() and len(text) < 20):
            raise ModelError(f"{where} has the offset {text!r}, which is not a number of bytes.")
        if (held := folder.require(name, "the model's weights")) < int(text) + size:
            raise ModelError(
                f"{where} ends at byte {int(text) + size:,} of {folder.shown(name)}, which has"
                f" only {held:,}.",
                remedy="Copy or download it again.",
            )

        def read() -> Array:
            with reading(folder.shown(name)):
                data = np.fromfile(folder.on_disk(name), np.uint8, size, offset=int(text))
                if size == math.prod(shape) * dtype.itemsize:
                    return data.view(dtype).reshape(shape)
            packed = onnx.TensorProto(dims=shape, data_type=tensor.data_type)
            packed.raw_data = data.tobytes()
            return _decoded(packed, where)

        return Weight(read, shape, dtype)

    def _place(self, tensor: onnx.TensorProto) -> str:
        return f"{self.path}: tensor {tensor.name!r}"

    def _form(self, tensor: onnx.TensorProto) -> tuple[np.dtype[Any], tuple[int, ...]]:
        shape = tuple(tensor.dims)
        too_large = len(shape) > limits.RANK or math.prod(shape) > limits.TENSOR_ELEMENTS
        if too_large or min(shape, default=0) < 0:
            raise ModelError(f"{self._place(tensor)} has the impossible shape {list(shape)}.")
        return element_type(tensor.data_type, self._place(tensor)), shape

    def _location(self, tensor: onnx.TensorProto) -> str:
        location = _external(tensor).get("location", "")
        name = confined("", location) if isinstance(location, str) else None
        if name is None or name == ".":
            raise ModelError(
                f"{self._place(tensor)} is kept in {location!r}, which is not a file in the"
                " model's folder.",
                remedy="Save the model again with its data beside it.",
            )
        return name

    def _tensors(self) -> Iterator[onnx.TensorProto]:
        yield from self.proto.graph.initializer
        for node in all_nodes(self.proto):
            for attribute in node.attribute:
                yield attribute.t
                yield from attribute.g.initializer


def read(path: Path) -> OnnxFile:
    data = Folder(path.parent).read(path.name, "an ONNX model", _PROTOBUF_BYTES)
    try:
        proto = onnx.ModelProto.FromString(data)
    except (DecodeError, ValueError):
        refuse_deep_nesting(data, onnx.ModelProto.DESCRIPTOR, path)
        proto = onnx.ModelProto()
    if not proto.graph.output or not all(isinstance(name, str) for name in _names(proto)):
        raise ModelError(
            f"{path} is damaged, or is not an ONNX model.",
            remedy="Copy or download it again.",
            file=path,
        )
    return OnnxFile(path, proto)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those of the main graph, of the model's functions, and of every nested graph."""
    pending = [*model.graph.node, *(n for function in model.functions for n in function.node)]
    for node in pending:
        yield node
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]


def element_type(code: int, where: str) -> np.dtype[Any]:
    try:
        dtype = np.dtype(ir.DataType(code).numpy())
    except (TypeError, ValueError):
        raise ModelError(f"{where} has the unknown element type {code}.") from None
    if dtype.kind in "cO":
        kind = "complex numbers" if dtype.kind == "c" else "strings"
        raise UnsupportedError(f"{where} holds {kind}, which offchip cannot compute with.")
    return dtype


def stored_bytes(tensor: onnx.TensorProto) -> int:
    try:
        bits: int = math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth
        return -(-bits // 8)
    except (TypeError, ValueError):  # strings, or an unknown type
        return int(tensor.ByteSize())


def declared_dims(kind: onnx.TypeProto) -> list[int | str | None] | None:
    """A tensor's sizes: a number, a name, or None for neither. None if it has no rank either."""

    def size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        named = isinstance(dim.dim_param, str) and dim.dim_param not in ("", "?", "None", "-1")
        return dim.dim_param if named else None

    tensor = kind.tensor_type
    return [size(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None


def random_weight(shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> Weight:
    """A stand-in that is the same each time, and keeps activations in range."""

    def make() -> Array:
        noise = np.random.default_rng(list(name.encode())).random(shape, np.float32)
        if len(shape) < 2:  # positive, in case it is a variance
            return np.asarray(0.5 + 0.5 * noise, dtype)
        return np.asarray(
            (noise - 0.5) * math.sqrt(6 * min(shape[0], shape[1]) / noise.size), dtype
        )

    return Weight(make, shape, dtype)


def _names(model: onnx.ModelProto) -> Iterator[object]:
    """Protobuf gives bytes for a string that is not UTF-8."""
    graph = model.graph
    yield from (x.name for group in (graph.input, graph.output, graph.initializer) for x in group)
    for node in all_nodes(model):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _external(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _decoded(tensor: onnx.TensorProto, where: str) -> Array:
    try:
        return np.asarray(ir.serde.TensorProtoTensor(tensor).numpy()).reshape(tuple(tensor.dims))
    except (ValueError, TypeError, AssertionError):
        shape = list(tensor.dims)
        raise ModelError(f"{where} does not hold the values of its shape, {shape}.") from None
