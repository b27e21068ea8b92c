"""A pipeline, joined into one function: each stage is an op whose block is the stage's body."""

import math
import posixpath
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offchip.errors import ModelError, UnsupportedError, brief
from offchip.formats.coreml.containers.description import Signature
from offchip.formats.coreml.labelled import united
from offchip.formats.coreml.mil.editing import with_literals
from offchip.formats.coreml.mil.program import (
    Blob,
    Block,
    Function,
    Literal,
    Operand,
    Operation,
    TensorType,
    Variable,
)
from offchip.formats.coreml.mil.tensors import fits
from offchip.formats.coreml.stage import Stage, as_literal, variable_for
from offchip.spec import COLOUR, Interface, Spec, is_coded, is_keyed, show_shape, usual_shape

STAGE, HANDOVER, CLASSIFICATION = "pipeline_stage", "pipeline_handover", "pipeline_classification"


def joined(stages: Sequence[Stage], declared: Signature | None, origin: str) -> Stage:
    """The pipeline as one stage. Without `declared`, its interface is the stages' loose ends."""
    if not stages:
        raise ModelError(f"{origin} is a pipeline with no stages.", file=origin)
    pipeline = _Pipeline(declared)
    for index, stage in enumerate(stages):
        pipeline.add(stage, index)
    interface = pipeline.interface(origin)
    body = Block(
        tuple(pipeline.variables.values()), tuple(pipeline.operations), tuple(interface.outputs)
    )
    function = Function("main", max(stage.function.opset for stage in stages), body)
    return Stage(origin, function, interface, None)


def stage_bodies(body: Block) -> list[Block]:
    """The bodies of a pipeline's stages, each with names of its own; else the body itself."""
    stages = [op.blocks for op in body.operations if op.kind == STAGE]
    return [own for blocks in stages for block in blocks for own in stage_bodies(block)] or [body]


class _Pipeline:
    """A stage may read the pipeline's inputs, and whatever an earlier stage made."""

    def __init__(self, declared: Signature | None) -> None:
        self._declared = declared
        self._offered = None if declared is None else {s.name: s for s in declared.inputs}
        self._inputs: dict[str, Spec] = {}
        self._made: dict[str, Spec] = {}  # the `passes` of these name the pipeline's own inputs
        self._unused: dict[str, None] = {}
        self.variables: dict[str, Variable] = {}  # of the inputs
        self.operations: list[Operation] = []

    def add(self, stage: Stage, index: int) -> None:
        if stage.interface.states:
            raise UnsupportedError(
                f"{stage.origin} has states, which offchip's pipelines cannot hold.",
                file=stage.origin,
            )
        operands = [self._operand(stage, x, index) for x in stage.function.body.inputs]
        self.operations.append(_operation(stage, operands))
        self._made |= {name: self._traced(spec) for name, spec in stage.interface.outputs.items()}
        self._unused |= dict.fromkeys(stage.interface.outputs)

    def interface(self, origin: str) -> Interface:
        declared, inputs = self._declared, self._inputs
        names = list(self._unused) if declared is None else [s.name for s in declared.outputs]
        if absent := [name for name in names if name not in self._made]:
            raise ModelError(
                f"no stage gives the pipeline's output {brief(absent[0])}.", file=origin
            )
        outputs = {name: self._made[name] for name in names}
        for name, spec in outputs.items():
            if spec.passes:
                outputs[name] = _knowing(spec, inputs[spec.passes])
        if self._offered is not None:  # in the declared order; one that no stage takes is optional
            inputs = {
                name: inputs.get(name) or replace(spec, optional=True)
                for name, spec in self._offered.items()
            }
        if declared is not None:
            inputs, outputs = (
                _described(inputs, declared.inputs),
                _described(outputs, declared.outputs),
            )
        return Interface(inputs, outputs)

    def _operand(self, stage: Stage, variable: Variable, index: int) -> Operand:
        name, wanted = variable.name, stage.interface.inputs[variable.name]
        given = self._made.get(name) or self._inputs.get(name)
        self._unused.pop(name, None)
        if given is None:
            if self._offered is None or name in self._offered:
                self._inputs[name], self.variables[name] = wanted, variable
                return name
            if wanted.optional and wanted.kind == "tensor":
                return _default(wanted)
            raise ModelError(
                f"{stage.origin} needs {brief(name)}, which is neither an input of the"
                " pipeline nor an output of an earlier stage.",
                file=stage.origin,
            )
        _check_handover(given, wanted, stage.origin)
        is_made = name in self._made
        if source := given.passes if is_made else name:
            self._share(source, wanted)
        if not (changes := _changes(given, wanted, is_made)):
            return name
        result = Variable(f"model{index}/{name}", variable.type)
        arguments = {change: (as_literal(True),) for change in changes}
        self.operations.append(Operation(HANDOVER, (result,), {"x": (name,), **arguments}))
        return result.name

    def _share(self, name: str, wanted: Spec) -> None:
        """Make an input of the pipeline serve one more stage."""
        spec = self._inputs[name]
        if spec.kind != "tensor":
            spec = replace(_knowing(spec, wanted), closed=spec.closed or wanted.closed)
        elif wanted.tabular and not spec.tabular:
            spec = replace(spec, tabular=True)
            self.variables[name] = variable_for(spec)
        self._inputs[name] = spec

    def _traced(self, output: Spec) -> Spec:
        """An output that passes on what its stage was given has whatever that had."""
        if output.passes is None or output.passes not in self._made:
            return output
        source = self._made[output.passes]
        return replace(_knowing(output, source), passes=source.passes)


def _described(specs: dict[str, Spec], declared: Sequence[Spec]) -> dict[str, Spec]:
    """Authors describe the pipeline's features, and seldom those of its stages."""
    texts = {spec.name: spec.description for spec in declared if spec.description}
    return {n: replace(s, description=texts.get(n, s.description)) for n, s in specs.items()}


def _knowing(spec: Spec, other: Spec) -> Spec:
    """With the other's strings or keys too."""
    labels = united(spec.labels, other.labels)
    return replace(spec, labels=labels, shape=(len(labels),) if is_keyed(spec) else spec.shape)


def _check_handover(given: Spec, wanted: Spec, origin: str) -> None:
    name = brief(wanted.name)
    if _sort(given) != _sort(wanted):
        raise ModelError(
            f"{origin} takes {name} as {_sort(wanted)}, but is given {_sort(given)}.", file=origin
        )
    if is_keyed(given):
        if len({type(spec.labels[0]) for spec in (given, wanted) if spec.labels}) > 1:
            raise ModelError(f"{origin} takes {name} with keys of another type.", file=origin)
    elif not (fits(given.shape, wanted.shape) or _is_reshaped(given, wanted)):
        raise ModelError(
            f"{origin} takes {name} with shape {show_shape(wanted.shape)}, but is given"
            f" {show_shape(given.shape)}.",
            file=origin,
        )


def _sort(spec: Spec) -> str:
    if spec.image:
        return "a colour image" if spec.image in COLOUR else "a grey image"
    if is_keyed(spec):
        return "a dictionary"
    if spec.kind == "sequence":
        return "a sequence of strings" if is_coded(spec) else "a sequence of integers"
    return "a string" if spec.dtype == object else "numbers"


def _changes(given: Spec, wanted: Spec, is_made: bool) -> list[str]:
    """What must be done to a value on its way, as the flags of the op that does it."""
    flags = {
        "decodes": given.kind == "label" and wanted.kind == "tensor",
        "reshapes": wanted.kind == "tensor" and _is_reshaped(given, wanted),
        "rounds": is_made and given.image not in (None, "F"),
        "swaps_colours": given.image != wanted.image and given.image in COLOUR,
    }
    return [name for name, is_needed in flags.items() if is_needed]


def _is_reshaped(given: Spec, wanted: Spec) -> bool:
    """Older kinds of model add and drop axes of size one, and leave their outputs' shapes open."""
    if wanted.shape is None or given.shape == wanted.shape:
        return False
    if given.shape is None or None in given.shape:
        return None not in wanted.shape and (wanted.tabular or not fits(given.shape, wanted.shape))
    if fits(given.shape, wanted.shape):
        return False
    found, usual = usual_shape(given), usual_shape(wanted)
    if wanted.tabular or given.tabular:
        return math.prod(found) == math.prod(usual)
    return [n for n in found if n != 1] == [n for n in usual if n != 1]


def _default(spec: Spec) -> Literal:
    value = np.broadcast_to(np.float32(spec.default), usual_shape(spec))
    return Literal(TensorType("fp32", value.shape), value)


def _operation(stage: Stage, operands: list[Operand]) -> Operation:
    body = _moved(stage.function.body, stage.folder) if stage.folder else stage.function.body
    if stage.classifier:
        body = _with_classification(body, stage.interface, stage.classifier.scores)
    types = {v.name: v.type for v in body.inputs}
    types |= {v.name: v.type for operation in body.operations for v in operation.outputs}
    names = tuple(stage.interface.outputs)
    results = tuple(Variable(name, types[name]) for name in names)
    attributes = {
        "opset": as_literal(np.int32(stage.function.opset)),
        "file": as_literal(stage.origin),
    }
    blocks = (replace(body, outputs=names),)
    return Operation(STAGE, results, {"inputs": tuple(operands)}, attributes, blocks)


def _with_classification(body: Block, interface: Interface, scores: str) -> Block:
    """A classifier's label and probabilities become values, so that later stages can read them."""
    specs = [spec for spec in interface.outputs.values() if spec.kind != "tensor"]
    if not specs:
        return body
    results, labels = tuple(map(variable_for, specs)), as_literal(specs[0].labels)
    operation = Operation(CLASSIFICATION, results, {"scores": (scores,), "labels": (labels,)})
    kept = (op for op in body.operations if op.kind != "classify")
    return replace(body, operations=(*kept, operation))


def _moved(block: Block, folder: str) -> Block:
    """The block, with its weights' paths starting one folder further out."""

    def moved(x: Literal, _: Operation) -> Literal:
        if not isinstance(x.value, Blob):
            return x
        path = posixpath.join("@model_path", folder, x.value.path.removeprefix("@model_path/"))
        return Literal(x.type, Blob(path, x.value.offset))

    return with_literals(block, moved)
