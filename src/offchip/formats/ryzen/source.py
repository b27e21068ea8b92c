"""A Ryzen AI model, ready to lower: a whole wrapper, or one bare meta."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import onnx_ir as ir

from offchip.errors import InputError, ModelError, did_you_mean, listed
from offchip.formats.onnx.file_node import FileNode, Typed
from offchip.formats.onnx.format import refuse_function
from offchip.formats.onnx.read import OnnxFile, element_type
from offchip.formats.onnx.replay import qualified
from offchip.formats.onnx.source import OnnxSource
from offchip.formats.ryzen import lower
from offchip.formats.ryzen.bundle import DOMAIN, Bundle, Partition, is_dispatch, meta_name
from offchip.formats.ryzen.meta import Dim, Row, as_dim, resolved
from offchip.formats.ryzen.symbols import Choice
from offchip.graph.builder import Builder
from offchip.graph.source import Source
from offchip.spec import Interface, Precision, Spec

HELPER_OPS = tuple(f"{DOMAIN}.{name}" for name in ("CastAvx", "CastMulAvx", "DynamicPad"))
_CASTS = {("float32", "bfloat16"), ("bfloat16", "float32"), ("float16", "float32")}
_CASTS |= {("float16", "bfloat16"), ("bfloat16", "float16")}


def source_of(bundle: Bundle, function: str | None = None, random_weights: bool = False) -> Source:
    """`function` chooses among the nodes of a combined meta."""
    if bundle.wrapper is not None:
        refuse_function(bundle.path, function)
        return WrapperSource(bundle, bundle.wrapper, random_weights)
    names = list(bundle.partitions)
    if (function is None and names[1:]) or (function is not None and function not in names):
        raise InputError(
            f"{bundle.path} holds the metas of {listed(names[:20])}. Choose one as the function"
            " (--function), or name the ONNX file that calls them."
            + did_you_mean(function or "", names)
        )
    return MetaSource(bundle, bundle.partitions[function or names[0]], random_weights)


class MetaSource(Source):
    """One partition, with the tensors of its `in` and `out` buffers as the interface."""

    def __init__(self, bundle: Bundle, partition: Partition, random_weights: bool) -> None:
        self._bundle, self._partition, self._random_weights = bundle, partition, random_weights
        self.notes: list[str] = []
        self.interface = Interface(self._specs("in"), self._specs("out"))

    @property
    def files(self) -> list[Path]:
        return self._bundle.files

    def lower(
        self, precision: Precision, shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> ir.Model:
        g = Builder()
        try:
            inputs = [
                g.input(name, np.float32, (shapes or {}).get(name, spec.shape))
                for name, spec in self.interface.inputs.items()
            ]
        except ValueError as error:
            raise ModelError(f"its inputs: {error}.", file=self._partition.path) from None
        scope = lower.PartitionScope(
            g, self._partition, precision, self._random_weights, self._note
        )
        results = dict(zip(self._partition.meta.names_in("out"), scope.run(inputs), strict=True))
        for name, spec in self.interface.outputs.items():
            g.output(name, g.intermediates[name] if spec.intermediate else results[name])
        return g.finish()

    def _specs(self, buffer: str) -> dict[str, Spec]:
        meta, specs = self._partition.meta, {}
        blocks = meta.bfp_activations()
        for name in meta.names_in(buffer):
            try:
                if (tensor := meta.tensor_map.get(name)) is None or name in specs:
                    raise ValueError("it must be in tensor_map, and in its buffer once")
                spec = Spec(name, lower.element_type(tensor, name in blocks), None)
                specs[name] = _with_rows(spec, tensor.dims, meta.rows)
            except ValueError as error:
                raise ModelError(
                    f"{error}.", file=self._partition.path, place=f"tensor {name!r}"
                ) from None
        return specs

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class WrapperSource(OnnxSource):
    """An ONNX graph of CPU ops and DynamicDispatch nodes."""

    def __init__(self, bundle: Bundle, wrapper: OnnxFile, random_weights: bool) -> None:
        extensions = dict(zip(HELPER_OPS, (_cast, _cast_and_multiply, self._pad), strict=True))
        for node in filter(is_dispatch, wrapper.proto.graph.node):
            extensions[qualified(node)] = self._dispatch
        super().__init__(wrapper, random_weights, extensions)
        self._bundle = bundle
        self.interface = replace(self.interface, inputs=self._limited_inputs())

    @property
    def files(self) -> list[Path]:
        return self._bundle.files

    def lower(
        self, precision: Precision, shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> ir.Model:
        for partition in self._bundle.partitions.values():
            lower.refuse_unsupported(partition)
        return super().lower(precision, shapes)

    def _limited_inputs(self) -> dict[str, Spec]:
        """The inputs, limited to the shape rows where those speak of their axes."""
        inputs = dict(self.interface.inputs)
        named = {
            name: [d for d in dims if d is not None]
            for name, dims in self.input_dims.items()
            if dims and None not in dims and any(isinstance(d, str) for d in dims)
        }
        named = {name: dims for name, dims in named.items() if self._rows_with(dims)}
        rows = self._rows_with([d for dims in named.values() for d in dims])
        padded = any(node.op_type == "DynamicPad" for node in self.file.proto.graph.node)
        for name, dims in named.items() if rows else ():
            spec = _with_rows(inputs[name], dims, rows)
            if padded:  # any size will do, up to the largest row's
                largest = map(max, zip(*(resolved(dims, row) for row in rows), strict=True))
                ranges = tuple(
                    (1 if isinstance(d, str) else n, n) for d, n in zip(dims, largest, strict=True)
                )
                spec = replace(inputs[name], ranges=ranges, default_shape=resolved(dims, rows[0]))
            inputs[name] = spec
        return inputs

    def _rows_with(self, dims: Sequence[Dim], preferred: str = "") -> Sequence[Row]:
        """The rows of a partition that gives all of these sizes, if there is one."""
        keys = {d for d in dims if isinstance(d, str)}
        ordered = sorted(self._bundle.partitions.values(), key=lambda p: p.name != preferred)
        tables = (partition.meta.rows for partition in ordered)
        return next((rows for rows in tables if all(keys <= row.keys() for row in rows)), [])

    def _dispatch(self, node: FileNode) -> list[Typed]:
        if (partition := self._bundle.partitions.get(node.name)) is None:
            raise ValueError(f"{meta_name(node.name)} is missing. Copy or download the whole model")
        scope = lower.PartitionScope(
            node.g, partition, node.precision, self._random_weights, self._note
        )
        outputs = scope.run([node.operand(i).value for i in range(len(node.inputs))])
        meta, blocks = partition.meta, partition.meta.bfp_activations()
        types = (lower.element_type(meta.tensor_map[n], n in blocks) for n in meta.names_in("out"))
        return list(map(Typed, outputs, types))

    def _pad(self, node: FileNode) -> list[Typed]:
        """Append zeros, up to the smallest row that the input fits in."""
        g, (x, declared) = node.g, node.operand(0)
        dims = [as_dim(text.strip()) for text in node.attribute("input_shape").split(",")]
        if not (rows := self._rows_with(dims, node.attributes.get("dd_name", ""))):
            raise ValueError(f"no meta has shape rows for {dims}")
        shapes = np.array(sorted((resolved(dims, row) for row in rows), key=math.prod), np.int64)
        g.refine(x, [None] * len(dims))
        size = g.Shape(x)
        by_axis = (g.GreaterOrEqual(c, g.Gather(size, [i])) for i, c in enumerate(shapes.T))
        fits, numbers = reduce(g.And, by_axis), np.arange(len(shapes))
        if fits.known is None:
            fitting = g.Where(fits, numbers, len(shapes))
            first = reduce(g.Min, (g.Gather(fitting, [n]) for n in numbers))
            choice = Choice(g, g.Equal(first, numbers))
            columns = zip(dims, shapes.T.tolist(), strict=True)
            padded = g.vector(*(d if isinstance(d, int) else choice.pick(c) for d, c in columns))
        elif fits.known.any():
            padded = g.constant(shapes[fits.known][0])
        else:
            raise ValueError(f"no shape row is as large as {list(x.dims)}")
        y = g.Pad(x, g.vector(*[0] * len(dims), padded - size))
        g.refine(y, [d if isinstance(d, int) else None for d in dims])
        return [Typed(y, declared)]


def _with_rows(spec: Spec, dims: Sequence[Dim], rows: Sequence[Row]) -> Spec:
    shapes = tuple(resolved(dims, row) for row in rows)
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    return replace(spec, shape=shape, enumerated=shapes if None in shape else ())


def _cast(node: FileNode) -> list[Typed]:
    x, to = node.operand(0), element_type(node.attribute("to"), "its result")
    if (x.declared.name, to.name) not in _CASTS:
        raise ValueError(f"AMD's runtime has no such cast from {x.declared} to {to}")
    return [Typed(x.value, to)]


def _cast_and_multiply(node: FileNode) -> list[Typed]:
    ((x, to),) = _cast(node)
    x = node.g.rounded(x, to) if node.precision == "declared" else x
    return [Typed(x * node.operand(1).value, to)]
