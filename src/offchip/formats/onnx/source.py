"""An ONNX file, ready to lower."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from offchip.errors import ModelError, OffchipError, UnsupportedError
from offchip.formats.onnx import versions
from offchip.formats.onnx.file_node import Extension, Typed
from offchip.formats.onnx.labels import as_places, input_lookups, output_lookups, with_listed_keys
from offchip.formats.onnx.pixels import with_noted_pixels
from offchip.formats.onnx.read import OnnxFile, declared_dims, element_type
from offchip.formats.onnx.replay import Scope, standard_opset, unsupported
from offchip.graph.builder import PRODUCER, Builder
from offchip.graph.source import Source
from offchip.graph.weight import Weight
from offchip.spec import Interface, Precision, Spec, graph_dtype, is_coded

STAND_IN_NOTE = "The weights are missing and random ones stand in: the outputs mean nothing."
_FLOAT64_NOTE = "The model has float64 tensors, which are computed in float32."


class OnnxSource(Source):
    """`extensions` lowers ops of other domains, by names such as "com.example.Op"."""

    def __init__(
        self,
        file: OnnxFile,
        random_weights: bool = False,
        extensions: Mapping[str, Extension] | None = None,
    ) -> None:
        self.file = file
        self.notes = [STAND_IN_NOTE] if STAND_IN_NOTE in str(file.proto.doc_string) else []
        self._random_weights, self._extensions = random_weights, extensions or {}
        self._graph = file.proto.graph
        self._strings, self._labels = input_lookups(self._graph), output_lookups(self._graph)
        # offchip writes float64 only for a classic model, whose thresholds need every digit.
        self._keeps_float64 = file.proto.producer_name == PRODUCER
        weights = {tensor.name for tensor in self._graph.initializer}
        self._inputs = {x.name: x for x in self._graph.input}
        self.interface = Interface(
            {x.name: self._spec(x, "input") for x in self._graph.input if x.name not in weights},
            {y.name: self._spec(y, "output") for y in self._graph.output},
            overridable=self._overridable(weights),
        )

    @property
    def files(self) -> list[Path]:
        return self.file.data_files

    @property
    def input_dims(self) -> dict[str, list[int | str | None] | None]:
        """The inputs' sizes, with the names that the file gives to flexible ones."""
        return {name: declared_dims(self._inputs[name].type) for name in self.interface.inputs}

    def lower(
        self, precision: Precision, shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> ir.Model:
        opset = self._runnable_opset()
        g = Builder()
        scope = Scope(
            g, self.file, precision, opset, self._weight, self._extensions, self._keeps_float64
        )
        given = {}
        for name, dims in self.input_dims.items():
            spec = self.interface.inputs[name]
            try:
                given[name] = g.input(name, graph_dtype(spec), (shapes or {}).get(name, dims))
            except ValueError as error:
                raise ModelError(
                    f"{error}.", file=self.file.path, place=f"input {name!r}"
                ) from None
            declared = given[name].element if is_coded(spec) else spec.dtype
            scope.names[name] = scope.held(Typed(given[name], declared))
        for lookup in self._strings.values():
            places = g.constant(as_places(lookup), np.int64)
            scope.names[lookup.value] = Typed(places, places.element)
        scope.run(self._graph, skip=self._labels.keys())
        g.origin = None
        for name, spec in self.interface.outputs.items():
            if spec.intermediate:
                g.output(name, g.intermediates[name])
                continue
            source = self._labels[name].value if name in self._labels else name
            if source not in scope.names:
                raise ModelError(f"no node gives the output {name!r}.", file=self.file.path)
            g.output(name, given.get(source) or scope.value(source).value)
        types = {x.declared.name for x in scope.names.values() if isinstance(x, Typed)}
        if not self._keeps_float64 and "float64" in types:
            self._note(_FLOAT64_NOTE)
        return g.finish()

    def _runnable_opset(self) -> int:
        path, proto = self.file.path, self.file.proto
        if refused := unsupported(proto, self._extensions):
            kinds = ", ".join(f"{kind} ({count:,})" for kind, count in sorted(refused.items()))
            raise UnsupportedError(f"{path} uses ops that offchip cannot run: {kinds}.", file=path)
        opset = standard_opset(proto.opset_import)
        newest = min(versions.NEWEST, onnx.defs.onnx_opset_version())
        if not versions.OLDEST <= opset <= newest:
            raise UnsupportedError(
                f"{path} is of opset {opset}, and offchip reads {versions.OLDEST} to {newest}.",
                remedy="Export it again for one of those.",
                file=path,
            )
        return opset

    def _spec(self, declared: onnx.ValueInfoProto, role: str) -> Spec:
        name, where = declared.name, f"{self.file.path}: {role} {declared.name!r}"
        if role == "input" and name in self._strings:
            return replace(self._strings[name].spec(name), tabular=self._keeps_float64)
        if role == "output" and (lookup := self._labels.get(name)):
            label = Spec(name, np.dtype(str), (), kind="label", labels=lookup.labels)
            return lookup.spec(name) if lookup.rank else label
        if not declared.type.HasField("tensor_type"):
            raise UnsupportedError(f"{where} is not a tensor, and offchip passes only tensors.")
        dims = declared_dims(declared.type)
        shape = None if dims is None else tuple(d if isinstance(d, int) else None for d in dims)
        dtype = element_type(declared.type.tensor_type.elem_type, where)
        spec = Spec(name, dtype, shape, tabular=self._keeps_float64 and dtype == np.float64)
        if role != "input":
            return spec
        return with_noted_pixels(with_listed_keys(spec, self.file.proto), self.file.proto)

    def _overridable(self, weights: Collection[str]) -> dict[str, Spec]:
        """The weights that are inputs too. Before version 4 of the format, all had to be."""
        specs = {}
        for name, declared in self._inputs.items():
            if name in weights and self.file.proto.ir_version >= 4:
                with suppress(OffchipError):  # of a type that no input may have
                    specs[name] = self._spec(declared, "input")
        return specs

    def _weight(self, tensor: onnx.TensorProto) -> Weight:
        if self._random_weights and self.file.lacks(tensor):
            self._note(STAND_IN_NOTE)
            return self.file.stand_in(tensor)
        return self.file.weight(tensor)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
