"""One function of a Core ML model, with its weights, ready to lower."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.checks.probes import Probes
from offchip.checks.steps import Probed
from offchip.formats.coreml.checks.tracer import Tracer
from offchip.formats.coreml.lower import Watcher, lower
from offchip.formats.coreml.mil.program import DTYPES, Blob, Function, Operation, TensorType
from offchip.formats.coreml.mil.tensors import fixed_shape
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.read import CoreMLModel, in_sequences
from offchip.formats.coreml.scope import place
from offchip.formats.coreml.stand_in import StandIns
from offchip.graph.source import Source
from offchip.graph.weight import Weight
from offchip.spec import Interface, Precision

STAND_IN_NOTE = "The weights are missing and random ones stand in: the outputs mean nothing."


class CoreMLSource(Source):
    def __init__(
        self, model: CoreMLModel, function: str | None = None, random_weights: bool = False
    ) -> None:
        name = model.choose_function(function)
        self.model = model
        self.function = model.program.functions[name]
        self.interface = model.interfaces[name]
        self.notes = model.notes
        self.has_stand_ins = False
        self._random_weights, self._rows = random_weights, False

    @property
    def files(self) -> list[Path]:
        return [*self.model.weights.files(self.model.program), *self.model.linked_files]

    @property
    def can_take_rows(self) -> bool:
        """Only the stages of classic models can, and only with features of fixed sizes."""
        types = (y.type for op in operations(self.function.body) for y in op.outputs)
        if not all(isinstance(kind, TensorType) and kind.tabular for kind in types):
            return False
        specs = (*self.interface.inputs.values(), *self.interface.outputs.values())
        return all(spec.shape is not None and None not in spec.shape for spec in specs)

    def with_function(self, function: Function, interface: Interface | None = None) -> Self:
        """An edited copy, or this source itself if the function is its own."""
        if function is self.function and interface is None:
            return self
        edited, name = copy(self), function.name
        edited.function, edited.interface = function, interface or self.interface
        model = self.model.with_functions(self.model.program.functions | {name: function})
        edited.model = replace(model, interfaces=model.interfaces | {name: edited.interface})
        return edited

    def take_rows(self) -> None:
        self._rows = True

    @property
    def can_take_sequences(self) -> bool:
        return bool(self.model.network and self.model.network.for_sequences)

    def take_sequences(self) -> None:
        self.model, name = in_sequences(self.model), self.function.name
        self.function = self.model.program.functions[name]
        self.interface = self.model.interfaces[name]

    def lower(
        self,
        precision: Precision,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
        watcher: Watcher | None = None,
    ) -> ir.Model:
        classifier = self.model.classifiers.get(self.function.name)
        return lower(
            self.function,
            self.interface,
            file=self.model.origin,
            read_blob=self._read_blob,
            precision=precision,
            scores=classifier.scores if classifier else None,
            shapes=shapes,
            watcher=watcher,
            rows=self._rows,
        )

    def lower_probed(
        self, precision: Precision, shapes: Mapping[str, tuple[int, ...]], probes: Probes
    ) -> Probed:
        tracer = Tracer(probes)
        return Probed(self.lower(precision, shapes, tracer), tracer.steps, tracer.strays)

    def scales_pixels(self, op: Origin) -> bool:
        """coremltools marks their names. A legacy network has them before its layers."""
        is_named = "__scaled__" in op.name or "__biased__" in op.name
        return is_named or op.kind in ("preprocessing", "input")

    def element_types(self) -> set[str]:
        types = {y.type for op in operations(self.function.body) for y in op.outputs}
        return {DTYPES[kind.dtype].name for kind in types if isinstance(kind, TensorType)}

    @cached_property
    def _stand_ins(self) -> StandIns:
        return StandIns(self.function)

    def _read_blob(self, blob: Blob, kind: TensorType, holder: Operation) -> Weight:
        weights, where = self.model.weights, place(self.model.origin, holder)
        if self._random_weights and not weights.present(blob):
            self.notes, self.has_stand_ins = [*self.model.notes, STAND_IN_NOTE], True
            return self._stand_ins.weight(blob, kind, holder)
        weights.check(blob, kind, where)
        shape = fixed_shape(kind)
        return Weight(lambda: weights.array(blob, kind, where), shape, DTYPES[kind.dtype])
