"""A pipeline, joined into one function: each stage is an op whose block is the stage's body."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offchip.errors import ModelError, UnsupportedError, brief
from offchip.formats.coreml.classifier import Classifier
from offchip.formats.coreml.containers.description import Signature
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
from offchip.spec import Interface, Spec, show_shape, usual_shape

STAGE = "pipeline_stage"


@dataclass(frozen=True)
class Stage:
    origin: str
    function: Function
    interface: Interface
    classifier: Classifier | None
    folder: str = ""  # what "@model_path" stands for, from the pipeline's own folder


def joined(stages: Sequence[Stage], declared: Signature | None, origin: str) -> Stage:
    """The pipeline as one stage. Without `declared`, its interface is the stages' loose ends."""
    if not stages:
        raise ModelError(f"{origin} is a pipeline with no stages.", file=origin)
    offered = None if declared is None else {spec.name: spec for spec in declared.inputs}
    inputs: dict[str, Spec] = {}
    variables: list[Variable] = []
    made: dict[str, Spec] = {}
    unused: dict[str, None] = {}
    operations, classifier = [], None
    for index, stage in enumerate(stages):
        if stage.interface.states or (classifier and stage.classifier):
            what = "has states" if stage.interface.states else "is a second classifier"
            raise UnsupportedError(
                f"{stage.origin} {what}, which offchip's pipelines cannot hold.", file=stage.origin
            )
        operands: list[Operand] = []
        for variable in stage.function.body.inputs:
            name, spec = variable.name, stage.interface.inputs[variable.name]
            if name in made or name in inputs:
                _check_link(made.get(name) or inputs[name], spec, name in made, stage.origin)
            elif offered is None or name in offered:
                inputs[name] = spec
                variables.append(variable)
            elif spec.optional:
                operands.append(_default(spec))
                continue
            else:
                raise ModelError(
                    f"{stage.origin} needs {brief(name)}, which is neither an input of the"
                    " pipeline nor an output of an earlier stage.",
                    file=stage.origin,
                )
            operands.append(name)
            unused.pop(name, None)
        operations.append(_operation(stage, operands, index))
        made |= stage.interface.outputs
        unused |= dict.fromkeys(stage.interface.outputs)
        if stage.classifier:
            classifier = Classifier(operations[-1].outputs[-1].name)

    names = list(unused) if declared is None else [spec.name for spec in declared.outputs]
    if absent := [name for name in names if name not in made]:
        raise ModelError(f"no stage gives the pipeline's output {brief(absent[0])}.", file=origin)
    if offered is not None:  # in the declared order; one that no stage takes need not be given
        inputs = {
            name: inputs.get(name) or replace(spec, optional=True) for name, spec in offered.items()
        }
    returned = [name for name in names if made[name].kind == "tensor"]
    returned += [classifier.scores] if classifier else []
    body = Block(tuple(variables), tuple(operations), tuple(returned))
    function = Function("main", max(stage.function.opset for stage in stages), body)
    return Stage(origin, function, Interface(inputs, {n: made[n] for n in names}), classifier)


def stage_bodies(body: Block) -> list[Block]:
    """The bodies of a pipeline's stages, each with names of its own; else the body itself."""
    stages = [op.blocks for op in body.operations if op.kind == STAGE]
    return [own for blocks in stages for block in blocks for own in stage_bodies(block)] or [body]


def _check_link(given: Spec, wanted: Spec, from_stage: bool, origin: str) -> None:
    name = brief(wanted.name)
    if given.kind != "tensor" or given.image != wanted.image or (from_stage and given.image):
        raise UnsupportedError(
            f"{origin} takes {name} as a label, or as an image that would need converting. offchip"
            " passes only arrays between the stages of a pipeline.",
            file=origin,
        )
    if not fits(given.shape, wanted.shape):
        raise ModelError(
            f"{origin} takes {name} with shape {show_shape(wanted.shape)}, but is given"
            f" {show_shape(given.shape)}.",
            file=origin,
        )


def _default(spec: Spec) -> Literal:
    value = np.broadcast_to(np.float32(spec.default), usual_shape(spec))
    return Literal(TensorType("fp32", value.shape), value)


def _operation(stage: Stage, operands: list[Operand], index: int) -> Operation:
    body = _moved(stage.function.body, stage.folder) if stage.folder else stage.function.body
    types = {v.name: v.type for v in body.inputs}
    types |= {v.name: v.type for operation in body.operations for v in operation.outputs}
    inner = [name for name, spec in stage.interface.outputs.items() if spec.kind == "tensor"]
    results = [Variable(name, types[name]) for name in inner]
    if stage.classifier:
        inner.append(stage.classifier.scores)
        results.append(Variable(f"model{index}/{inner[-1]}", types[inner[-1]]))
    attributes = {
        "opset": Literal(TensorType("int32"), np.array(stage.function.opset, np.int32)),
        "file": Literal(TensorType("string"), np.array(stage.origin, object)),
    }
    blocks = (replace(body, outputs=tuple(inner)),)
    return Operation(STAGE, tuple(results), {"inputs": tuple(operands)}, attributes, blocks)


def _moved(block: Block, folder: str) -> Block:
    """The block, with its weights' paths starting one folder further out."""

    def operand(x: Any) -> Any:
        if not (isinstance(x, Literal) and isinstance(x.value, Blob)):
            return x
        path = posixpath.join("@model_path", folder, x.value.path.removeprefix("@model_path/"))
        return Literal(x.type, Blob(path, x.value.offset))

    def moved(op: Operation) -> Operation:
        return replace(
            op,
            arguments={name: tuple(map(operand, xs)) for name, xs in op.arguments.items()},
            attributes={name: operand(x) for name, x in op.attributes.items()},
            blocks=tuple(_moved(inner, folder) for inner in op.blocks),
        )

    return replace(block, operations=tuple(map(moved, block.operations)))
