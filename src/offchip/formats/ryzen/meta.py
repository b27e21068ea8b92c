"""The meta JSON of one DynamicDispatch node: its ops, buffers, tensors and shape rows.

Versions 1.0 to 1.4 are read by the fields that are present. Unknown fields are kept in `extra`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from offchip.base import limits
from offchip.base.storage import Folder
from offchip.errors import ModelError, UnsupportedError

Dim = int | str  # a str is a key into a shape row
Row = Mapping[str, int]
Json = dict[str, Any]

BFP = "bfp16ebs8"
FORMAT_VERSION = 1  # of `aux_info.offchip`. Raise it only if an older release would misread a file.
STATIC = "False"  # in `dynamic_shapes`, marks an axis whose size is in `shape`
_STORAGE_SUFFIX = re.compile(r"_(bfp|bfbfp|bfpbfbf)$")
_INTEGER = re.compile(r"-?[0-9]{1,19}")


@dataclass
class Attribute:
    type: str
    value: list[str]
    extra: Json = field(default_factory=dict)

    @classmethod
    def of(cls, given: Dim | float | Sequence[Dim]) -> Attribute:
        if isinstance(given, float):
            return cls("float", [repr(float(np.float32(given)))])
        items = [given] if isinstance(given, int | str) else given
        kind = "int" if all(isinstance(item, int) for item in items) else "str"
        return cls(kind, list(map(str, items)))


@dataclass
class Op:
    """The methods that read attributes raise ValueError, for the caller to place."""

    name: str
    type: str
    in_args: list[str]
    const_args: list[str]
    out_args: list[str]
    attrs: dict[str, Attribute] | None = None
    extra: Json = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """The type without the suffix that says how its tensors are stored."""
        return _STORAGE_SUFFIX.sub("", self.type)

    def has(self, name: str) -> bool:
        return name in (self.attrs or {})

    def texts(self, name: str) -> list[str]:
        return self.attrs[name].value if self.attrs and name in self.attrs else []

    def text(self, name: str, default: str = "") -> str:
        return next(iter(self.texts(name)), default)

    def dims(self, name: str) -> tuple[Dim, ...]:
        if not self.texts(name):
            raise ValueError(f"its attribute {name!r} is missing")
        return tuple(map(as_dim, self.texts(name)))

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        found = self.dims(name) if default is None or self.texts(name) else default
        if any(isinstance(item, str) for item in found):
            raise ValueError(f"its attribute {name!r} must hold integers, not {list(found)}")
        return tuple(map(int, found))

    def integer(self, name: str, default: int | None = None) -> int:
        return self.integers(name, None if default is None else [default])[0]

    def number(self, name: str, default: float) -> float:
        return float(self.text(name) or default)


@dataclass
class Buffer:
    buffer_size: int
    xrt_arg_id: int
    packed_tensors: list[str]
    extra: Json = field(default_factory=dict)


@dataclass
class Tensor:
    packed_buffer_label: str
    xrt_arg_id: int
    dtype: str
    shape: list[int]
    size_in_bytes: int
    op_tensor_size: int | None = None
    dynamic_shapes: list[str] | None = None
    offset: int = 0
    file_name: str | None = None
    file_size: int | None = None
    file_offset: int | None = None
    extra: Json = field(default_factory=dict)

    @property
    def dims(self) -> tuple[Dim, ...]:
        keys = self.dynamic_shapes or [STATIC] * len(self.shape)
        return tuple(n if k == STATIC else as_dim(k) for n, k in zip(self.shape, keys, strict=True))


@dataclass(kw_only=True)
class Meta:
    dd_meta_major_version: int = 1
    dd_meta_minor_version: int = 4
    state_table_updates: list[Any] | None = None
    op_list: list[Op]
    fused_tensors: dict[str, Buffer]
    tensor_map: dict[str, Tensor]
    dynamic_shape_subgraph: bool | None = None
    dynamic_shape_list: list[dict[str, int]] | None = None
    aux_info: Json | None = None
    extra: Json = field(default_factory=dict)

    @property
    def rows(self) -> Sequence[Row]:
        """The allowed sizes of the dynamic axes. A static meta has one row, which is empty."""
        return self.dynamic_shape_list or [{}]

    @property
    def own_record(self) -> Json:
        """What offchip's partitioner noted, if it wrote this meta."""
        record: Json = (self.aux_info or {}).get("offchip") or {}
        return record

    def names_in(self, buffer: str) -> list[str]:
        return self.fused_tensors[buffer].packed_tensors if buffer in self.fused_tensors else []

    def bfp_activations(self) -> set[str]:
        """Such a tensor is mostly labelled uint8, and only the ops say what it is."""
        found = {name for name, t in self.tensor_map.items() if t.dtype == BFP and not t.file_name}
        for op in self.op_list:
            written = zip(op.out_args, op.texts("out_dtypes"), strict=False)
            found.update(name for name, dtype in written if dtype == BFP)
            # `in_dtypes` lists weights too, so it is believed only of a tensor of bytes.
            for name, dtype in zip(op.in_args, op.texts("in_dtypes"), strict=False):
                if dtype == BFP and getattr(self.tensor_map.get(name), "dtype", "") == "uint8":
                    found.add(name)
        return found


def as_dim(text: str) -> Dim:
    return int(text) if _INTEGER.fullmatch(text) else text


def resolved(dims: Sequence[Dim], row: Row) -> tuple[int, ...]:
    if lacking := [d for d in dims if isinstance(d, str) and d not in row]:
        raise ValueError(f"a shape row lacks {lacking[0]!r}")
    return tuple(row[d] if isinstance(d, str) else d for d in dims)


def read(path: Path) -> Meta | dict[str, Meta]:
    """A plain file's meta, or a combined file's metas by the names of their nodes."""
    return from_json(Folder(path.parent).json(path.name, "a DynamicDispatch meta"), str(path))


def from_json(document: Any, file: str) -> Meta | dict[str, Meta]:
    if isinstance(document, dict) and "op_list" in document:
        return _meta(Fields(document, file, ""))
    nodes = document if isinstance(document, dict) else {}
    if not nodes or not all(isinstance(m, dict) and "op_list" in m for m in nodes.values()):
        raise ModelError(f"{file} is not a DynamicDispatch meta: it has no op_list.", file=file)
    return {name: _meta(Fields(each, file, f"{name}.")) for name, each in nodes.items()}


def to_json(value: Any) -> Any:
    """A meta, or metas by name, in JSON's own types."""
    if isinstance(value, Meta | Op | Attribute | Buffer | Tensor):
        fields = {k: to_json(v) for k, v in vars(value).items() if v is not None and k != "extra"}
        return fields | value.extra
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    return [to_json(item) for item in value] if isinstance(value, list) else value


def write(metas: Meta | dict[str, Meta], path: Path) -> None:
    path.write_text(json.dumps(to_json(metas), indent=2), encoding="utf-8")


class Fields:
    """A JSON object whose fields are checked as they are taken. What is left is `extra`."""

    def __init__(self, given: Any, file: str, place: str) -> None:
        self.file, self.place = file, place
        if not isinstance(given, dict):
            raise ModelError(f"{place.rstrip('.')} must be an object.", file=file)
        self.extra: Json = dict(given)

    def take(self, key: str, kind: type, of: type | None = None, required: bool = True) -> Any:
        if self.extra.get(key) is None:  # a null stays behind, and is written back
            if required:
                raise self.fault(key, "is missing")
            return None
        value = self.extra.pop(key)
        if not _is(value, kind) or (of and not all(_is(item, of) for item in value)):
            wanted = _WORDS[kind] + (f", each item {_WORDS[of]}" if of else "")
            raise self.fault(key, f"must be {wanted}")
        return value

    def optional(self, key: str, kind: type, of: type | None = None) -> Any:
        return self.take(key, kind, of, required=False)

    def inner(self, given: Any, place: str) -> Fields:
        return Fields(given, self.file, f"{self.place}{place}.")

    def fault(self, key: str, cause: str) -> ModelError:
        return ModelError(f"{self.place}{key} {cause}.", file=self.file)


_WORDS = {
    int: "a whole number that is not negative",
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def _is(value: Any, kind: type) -> bool:
    return type(value) is kind and not (isinstance(value, int) and not 0 <= value < 2**63)


def _meta(f: Fields) -> Meta:
    major = f.take("dd_meta_major_version", int)
    if major != 1:
        raise UnsupportedError(
            f"{f.file} is a meta of version {major}, and offchip reads 1.x.", file=f.file
        )
    meta = Meta(
        dd_meta_minor_version=f.take("dd_meta_minor_version", int),
        state_table_updates=f.optional("state_table_updates", list),
        op_list=[_op(f.inner(op, f"op_list[{i}]")) for i, op in enumerate(f.take("op_list", list))],
        fused_tensors={
            label: _buffer(f.inner(buffer, f"fused_tensors[{label!r}]"))
            for label, buffer in f.take("fused_tensors", dict).items()
        },
        tensor_map={
            name: _tensor(f.inner(tensor, f"tensor_map[{name!r}]"))
            for name, tensor in f.take("tensor_map", dict).items()
        },
        dynamic_shape_subgraph=f.optional("dynamic_shape_subgraph", bool),
        dynamic_shape_list=f.optional("dynamic_shape_list", list, dict),
        aux_info=f.optional("aux_info", dict),
        extra=f.extra,
    )
    for index, row in enumerate(meta.rows):
        if not all(_is(size, int) for size in row.values()):
            raise f.fault(f"dynamic_shape_list[{index}]", "must hold only sizes")
    if meta.own_record:
        record = f.inner(meta.own_record, "aux_info.offchip")
        if (version := record.take("format_version", int)) > FORMAT_VERSION:
            raise UnsupportedError(
                f"{f.file} was written by a newer offchip, in format {version}; this one reads up"
                f" to {FORMAT_VERSION}.",
                remedy="Upgrade offchip, or partition the model again.",
                file=f.file,
            )
        record.optional("constants", dict)
    return meta


def _op(f: Fields) -> Op:
    name, kind = f.take("name", str), f.take("type", str)
    inputs, constants, outputs = (f.take(f"{k}_args", list, str) for k in ("in", "const", "out"))
    attrs = f.optional("attrs", dict)
    if attrs is not None:
        attrs = {key: _attribute(f.inner(a, f"attrs[{key!r}]")) for key, a in attrs.items()}
    return Op(name, kind, inputs, constants, outputs, attrs, f.extra)


def _attribute(f: Fields) -> Attribute:
    if (kind := f.take("type", str)) not in ("int", "float", "str"):
        raise f.fault("type", f"must be 'int', 'float' or 'str', not {kind!r}")
    return Attribute(kind, f.take("value", list, str), f.extra)


def _buffer(f: Fields) -> Buffer:
    size, argument = f.take("buffer_size", int), f.take("xrt_arg_id", int)
    return Buffer(size, argument, f.take("packed_tensors", list, str), f.extra)


def _tensor(f: Fields) -> Tensor:
    tensor = Tensor(
        f.take("packed_buffer_label", str),
        f.take("xrt_arg_id", int),
        f.take("dtype", str),
        f.take("shape", list, int),
        f.take("size_in_bytes", int),
        f.optional("op_tensor_size", int),
        f.optional("dynamic_shapes", list, str),
        f.take("offset", int),
        f.optional("file_name", str),
        f.optional("file_size", int),
        f.optional("file_offset", int),
        f.extra,
    )
    if len(tensor.shape) > limits.RANK:
        raise f.fault("shape", f"has over {limits.RANK} axes")
    if tensor.dynamic_shapes and len(tensor.dynamic_shapes) != len(tensor.shape):
        raise f.fault("dynamic_shapes", "must have one entry for each axis")
    return tensor
