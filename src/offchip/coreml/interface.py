"""A function's inputs, outputs and states: the program's types, with what the description adds."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offchip.coreml.description import Description, Labels, Signature, size_range
from offchip.coreml.program import DTYPES, Function, Literal, Operation, StateType, TensorType, Type
from offchip.coreml.scanner import brief
from offchip.coreml.tensors import fits, tensor_type
from offchip.coreml.validate import place
from offchip.errors import ModelError, UnsupportedError, listed
from offchip.spec import Interface, Spec, show_shape


@dataclass(frozen=True)
class Classifier:
    scores: str  # the variable that holds the probabilities, as a tensor


def interface_of(
    function: Function, origin: str, description: Description | None
) -> tuple[Interface, Classifier | None]:
    return _Merger(function, origin, description).merged()


class _Merger:
    def __init__(self, function: Function, origin: str, description: Description | None) -> None:
        self.function = function
        self.origin = origin
        self.description = description or Description(origin, {})
        body = function.body
        self.types = {variable.name: variable.type for variable in body.inputs}
        self.types |= {result.name: result.type for op in body.operations for result in op.outputs}

    def merged(self) -> tuple[Interface, Classifier | None]:
        stated = self._stated_signature()
        signatures = self.description.signatures
        signature = signatures.get(self.function.name) or signatures.get("") or stated
        self._check_names("inputs", signature.inputs, [spec.name for spec in stated.inputs])
        self._check_names("states", signature.states, [spec.name for spec in stated.states])
        outputs, classifier = self._outputs(signature.outputs)
        hints = {spec.name: spec for spec in stated.inputs}
        inputs = {spec.name: self._input(spec, hints[spec.name]) for spec in signature.inputs}
        states = {spec.name: self._input(spec, spec) for spec in signature.states}
        return Interface(inputs, outputs, states), classifier

    def _stated_signature(self) -> Signature:
        """What the function says by itself. The compiler leaves hints in its attributes."""
        body = self.function.body
        states = [v.name for v in body.inputs if isinstance(v.type, StateType)]
        inputs = [v.name for v in body.inputs if not isinstance(v.type, StateType)]
        try:
            hinted = _hinted(inputs, self.function.attributes)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            raise ModelError(
                f"{self.origin}: the flexible shapes or default values of the function "
                f"{brief(self.function.name)} are malformed."
            ) from None
        return Signature(hinted, tuple(map(_blank, body.outputs)), tuple(map(_blank, states)))

    def _input(self, declared: Spec, hint: Spec) -> Spec:
        spec = self._typed(declared)
        if spec.optional and not spec.default:  # metadata.json leaves the value out
            spec = replace(spec, default=hint.default)
        if spec.shape is not None and None not in spec.shape:
            return spec
        source = declared if declared.ranges or declared.enumerated or not hint.shape else hint
        default = tuple(size or 0 for size in source.shape) if source.shape else None
        ranged = [tuple(None for _ in source.ranges)] if source.ranges else []
        for shape in *ranged, *source.enumerated, *([default] if default else []):
            if not fits(shape, spec.shape) or any(size and size < 0 for size in shape):
                raise ModelError(
                    f"{self.description.origin} gives the input {brief(spec.name)} the shape "
                    f"{show_shape(shape)}, but in {self.origin} it is {show_shape(spec.shape)}."
                )
            try:
                tensor_type("bool", shape)
            except ValueError as error:
                raise ModelError(f"{self.description.origin}: {error}.") from None
        for low, high in source.ranges:
            if low < 0 or (high is not None and high < low):
                raise ModelError(
                    f"{self.description.origin} gives the input {brief(spec.name)} "
                    f"an impossible range of sizes, {low} to {high}."
                )
        return replace(
            spec, default_shape=default, ranges=source.ranges, enumerated=source.enumerated
        )

    def _outputs(self, declared: tuple[Spec, ...]) -> tuple[dict[str, Spec], Classifier | None]:
        returned = self.function.body.outputs
        classify = next((op for op in self.function.body.operations if op.kind == "classify"), None)
        if classify is not None:
            self._check_names("outputs", declared, returned)
            scores, labels = self._classify_operands(classify)
            kinds = dict(zip((v.name for v in classify.outputs), _CLASSIFY_KINDS, strict=False))
        else:
            kinds = {spec.name: spec.kind for spec in declared if spec.kind != "tensor"}
            tensors = [spec for spec in declared if spec.name not in kinds]
            if not kinds:
                self._check_names("outputs", declared, returned)
                return {spec.name: self._typed(spec) for spec in declared}, None
            scores, labels = self._compiled_scores(tensors), self.description.labels
            named = {spec.name for spec in tensors}
            self._check_names(
                "outputs", tensors, [n for n in returned if n != scores or n in named]
            )
        self._check_labels(scores, labels)
        outputs = {
            spec.name: _classified(spec, kinds[spec.name], labels)
            if spec.name in kinds
            else self._typed(spec)
            for spec in declared
        }
        return outputs, Classifier(scores)

    def _classify_operands(self, classify: Operation) -> tuple[str, Labels]:
        constants = {
            op.outputs[0].name: op.attributes["val"]
            for op in self.function.body.operations
            if op.kind == "const"
        }
        match classify.arguments:
            case {"probabilities": [str(scores)], "classes": [classes]}:
                literal = constants.get(classes) if isinstance(classes, str) else classes
                labels: Any = _plain(literal.value) if literal else None
                if isinstance(labels, list) and set(map(type, labels)) in ({str}, {int}):
                    return scores, tuple(labels)
        raise ModelError(
            f"{place(self.origin, classify)}: classify needs probabilities, "
            "and a constant list of strings or integers as its classes."
        )

    def _compiled_scores(self, tensors: list[Spec]) -> str:
        """The compiler drops `classify`, and returns its operand in the place of its results."""
        returned = self.function.body.outputs
        if self.description.scores in returned:
            return self.description.scores
        extra = set(returned) - {spec.name for spec in tensors}
        if len(extra) != 1:
            raise ModelError(
                f"{self.description.origin} describes a classifier, but does not say which "
                f"output of {self.origin} holds the probabilities."
            )
        return extra.pop()

    def _check_labels(self, scores: str, labels: Labels) -> None:
        shape = self._tensor(scores).shape
        count = None if shape is None or None in shape else int(np.prod(np.array(shape)))
        if not labels or count not in (None, len(labels)):
            raise ModelError(
                f"{self.description.origin} lists {len(labels)} class labels, but the "
                f"probabilities {brief(scores)} in {self.origin} have shape {show_shape(shape)}."
            )

    def _typed(self, declared: Spec) -> Spec:
        type = self._tensor(declared.name)
        if declared.image and type.shape is not None and len(type.shape) != 4:
            raise ModelError(
                f"{self.description.origin} calls {brief(declared.name)} an image, but in "
                f"{self.origin} it has shape {show_shape(type.shape)}."
            )
        return replace(
            declared, dtype=DTYPES[type.dtype], shape=type.shape, ranges=(), enumerated=()
        )

    def _tensor(self, name: str) -> TensorType:
        type: Type = self.types[name]
        if isinstance(type, StateType):
            return type.wrapped
        if not isinstance(type, TensorType):
            raise UnsupportedError(
                f"{self.origin}: {brief(name)} is a list, tuple or dict, "
                "but a model's inputs and outputs must be tensors."
            )
        return type

    def _check_names(self, group: str, declared: Iterable[Spec], actual: Collection[str]) -> None:
        names = {spec.name for spec in declared}
        sides = [
            (self.description.origin, sorted(names.difference(actual))),
            (self.origin, sorted(set(actual) - names)),
        ]
        if causes := [f"only {file} has {listed(only)}" for file, only in sides if only]:
            raise ModelError(
                f"the description and the program disagree on the {group} of "
                f"{brief(self.function.name)}: {'; '.join(causes)}. "
                "They may come from different models."
            )


_CLASSIFY_KINDS: tuple[Any, ...] = ("label", "probabilities")


def _blank(name: str) -> Spec:
    return Spec(name, np.dtype(np.float32), None)


def _classified(spec: Spec, kind: Any, labels: Labels) -> Spec:
    if kind == "label":
        dtype, shape = "object" if isinstance(labels[0], str) else "int64", ()
        return replace(spec, kind=kind, labels=labels, dtype=np.dtype(dtype), shape=shape)
    return replace(spec, kind=kind, labels=labels, dtype=np.dtype("float32"), shape=(len(labels),))


def _hinted(names: list[str], attributes: dict[str, Literal]) -> tuple[Spec, ...]:
    def attribute(name: str) -> dict[str, Any]:
        return dict(_plain(attributes[name].value)) if name in attributes else {}

    defaults = attribute("CoreML_InputDefaultValues")
    flexible = attribute("FlexibleShapeInformation")
    shapes, ranges = flexible.get("DefaultShapes", {}), flexible.get("RangeDims", {})
    enumerated: dict[str, list[tuple[int, ...]]] = {name: [] for name in names}
    for combination in flexible.get("EnumeratedShapes", {}).values():
        for name, shape in combination.items():
            enumerated.get(name, []).append(tuple(map(int, shape)))
    return tuple(
        replace(
            _blank(name),
            shape=tuple(map(int, shapes.get(name, ()))) or None,
            ranges=tuple(size_range(*map(int, bounds)) for bounds in ranges.get(name, ())),
            enumerated=tuple(enumerated[name]),
            optional=name in defaults,
            default=float(defaults.get(name, 0)),
        )
        for name in names
    )


def _plain(value: Any) -> Any:
    """A payload in Python's own types."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist() if value.size else []  # an empty tensor may have 2**32 rows
    return value
