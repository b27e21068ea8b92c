"""Classifiers. A package ends in a `classify` op; the compiler drops it and lists the labels."""

import math
from dataclasses import dataclass, replace

import numpy as np

from offchip.errors import ModelError, brief
from offchip.formats.coreml.containers.description import Description
from offchip.formats.coreml.mil.editing import Names, cast, literal, variables
from offchip.formats.coreml.mil.program import (
    Block,
    DictType,
    ListType,
    Literal,
    Operation,
    TensorType,
    Type,
    Variable,
)
from offchip.formats.coreml.mil.validate import fault
from offchip.formats.coreml.mil.walk import plain
from offchip.spec import Interface, Labels, Spec, show_shape


@dataclass(frozen=True)
class Classifier:
    scores: str  # the variable that holds the probabilities, as a tensor


def classification(
    body: Block, origin: str, declared: tuple[Spec, ...], description: Description
) -> tuple[Classifier | None, dict[str, Spec]]:
    """The classifier, if the function is one, and those of the outputs that come from it."""
    classify = next((op for op in body.operations if op.kind == "classify"), None)
    if classify is not None:
        scores, labels = _operands(classify, body, origin)
        label = {variable.name for variable in classify.outputs[:1]}
        probabilities = {variable.name for variable in classify.outputs[1:]}
    else:
        label = {spec.name for spec in declared if spec.kind == "label"}
        probabilities = {spec.name for spec in declared if spec.kind == "probabilities"}
        if not label and not probabilities:
            return None, {}
        scores, labels = _compiled_scores(body, origin, declared, description), description.labels
    _check_count(body, origin, scores, labels)

    outputs = {}
    for spec in declared:
        if spec.name in label:
            dtype = np.dtype("object" if isinstance(labels[0], str) else "int64")
            outputs[spec.name] = replace(spec, kind="label", dtype=dtype, shape=(), labels=labels)
        elif spec.name in probabilities:
            outputs[spec.name] = replace(
                spec, kind="probabilities", shape=(len(labels),), labels=labels
            )
    return Classifier(scores), outputs


def with_classify(body: Block, interface: Interface, classifier: Classifier) -> Block:
    """The body as a package has it: ending in the op, and returning its results."""
    if any(op.kind == "classify" for op in body.operations):
        return body
    specs = {spec.kind: spec for spec in interface.outputs.values() if spec.kind != "tensor"}
    labels, names = next(iter(specs.values())).labels, Names(body)
    label = TensorType("string" if isinstance(labels[0], str) else "int64")
    types: dict[str, Type] = {"label": label, "probabilities": DictType(label, TensorType("fp64"))}
    named = {str(kind): spec.name for kind, spec in specs.items()}
    results = tuple(Variable(named.get(k) or names.fresh(k), type) for k, type in types.items())

    added, scores = [], next(x for x in variables(body) if x.name == classifier.scores)
    if isinstance(scores.type, TensorType) and scores.type.dtype != "fp32":
        wide = Variable(names.fresh(f"{scores.name}_fp32"), replace(scores.type, dtype="fp32"))
        added, scores = [cast(scores.name, wide)], wide
    classes = Literal(ListType(label, len(labels)), [literal(x, label.dtype).value for x in labels])
    added.append(
        Operation("classify", results, {"probabilities": (scores.name,), "classes": (classes,)})
    )
    return replace(body, operations=(*body.operations, *added), outputs=tuple(interface.outputs))


def _operands(classify: Operation, body: Block, origin: str) -> tuple[str, Labels]:
    constants = {
        op.outputs[0].name: op.attributes["val"] for op in body.operations if op.kind == "const"
    }
    match classify.arguments:
        case {"probabilities": [str(scores)], "classes": [classes]}:
            literal = constants.get(classes) if isinstance(classes, str) else classes
            labels = plain(literal.value) if literal else None
            if isinstance(labels, list) and set(map(type, labels)) in ({str}, {int}):
                return scores, tuple(labels)
    raise fault(
        origin,
        classify,
        "classify needs probabilities, and a constant list of strings or integers as its classes.",
    )


def _compiled_scores(
    body: Block, origin: str, declared: tuple[Spec, ...], description: Description
) -> str:
    """A compiled function returns the operand of `classify` in the place of its results."""
    if description.scores in body.outputs:
        return description.scores
    undeclared = set(body.outputs) - {spec.name for spec in declared if spec.kind == "tensor"}
    if len(undeclared) != 1:
        raise ModelError(
            f"{description.origin} describes a classifier, but does not say which output of"
            f" {origin} holds the probabilities.",
            file=description.origin,
        )
    return undeclared.pop()


def _check_count(body: Block, origin: str, scores: str, labels: Labels) -> None:
    variables = [*body.inputs, *(result for op in body.operations for result in op.outputs)]
    type = next(variable.type for variable in variables if variable.name == scores)
    if not isinstance(type, TensorType):
        raise ModelError(f"the probabilities {brief(scores)} are not a tensor.", file=origin)
    fixed = type.shape is not None and None not in type.shape
    if not labels or (fixed and math.prod(size or 0 for size in type.shape or ()) != len(labels)):
        raise ModelError(
            f"the probabilities {brief(scores)} have shape {show_shape(type.shape)}, but the model"
            f" lists {len(labels)} class labels.",
            file=origin,
        )
