"""A function's inputs, outputs and states: the program's types, with what the description adds."""

from collections.abc import Iterable
from dataclasses import replace

from offchip.errors import ModelError, UnsupportedError, brief, listed
from offchip.formats.coreml.classifier import Classifier, classification
from offchip.formats.coreml.containers.description import Description
from offchip.formats.coreml.containers.hints import stated_signature
from offchip.formats.coreml.mil.program import DTYPES, Function, StateType, TensorType
from offchip.formats.coreml.mil.tensors import check_size, fits
from offchip.spec import Interface, Spec, show_shape, usual_shape


class DescriptionError(ModelError):
    """The description and the program are each sound, but do not go together."""


def interface_of(
    function: Function, origin: str, description: Description | None
) -> tuple[Interface, Classifier | None]:
    return _Merger(function, origin, description or Description(origin, {})).merged()


class _Merger:
    def __init__(self, function: Function, origin: str, description: Description) -> None:
        self.function = function
        self.origin = origin
        self.description = description
        body = function.body
        self.types = {variable.name: variable.type for variable in body.inputs}
        self.types |= {result.name: result.type for op in body.operations for result in op.outputs}

    def merged(self) -> tuple[Interface, Classifier | None]:
        body, signatures = self.function.body, self.description.signatures
        stated = stated_signature(self.function, self.origin)
        declared = signatures.get(self.function.name) or signatures.get("") or stated
        self._check_names("inputs", _names(declared.inputs), _names(stated.inputs))
        self._check_names("states", _names(declared.states), _names(stated.states))

        classifier, classified = classification(
            body, self.origin, declared.outputs, self.description
        )
        tensors = _names(declared.outputs) - set(classified)
        returned = set(body.outputs) - set(classified)
        if classifier and classifier.scores not in tensors:
            returned.discard(classifier.scores)
        self._check_names("outputs", tensors, returned)

        hints = {spec.name: spec for spec in stated.inputs}
        interface = Interface(
            {spec.name: self._input(spec, hints[spec.name]) for spec in declared.inputs},
            {
                spec.name: classified.get(spec.name) or self._typed(spec)
                for spec in declared.outputs
            },
            {spec.name: self._input(spec, spec) for spec in declared.states},
        )
        return interface, classifier

    def _input(self, declared: Spec, hint: Spec) -> Spec:
        spec = self._typed(declared)
        if spec.optional and not spec.default:  # metadata.json leaves the value out
            spec = replace(spec, default=hint.default)
        if spec.shape is not None and None not in spec.shape:
            return spec
        hinted = hint.shape and not (declared.ranges or declared.enumerated)
        try:
            return _flexible(spec, hint if hinted else declared)
        except ValueError as error:
            source = self.origin if hinted else self.description.origin
            raise DescriptionError(
                f"for the input {brief(spec.name)}, {error}.", file=source
            ) from None

    def _typed(self, declared: Spec) -> Spec:
        type = self.types[declared.name]
        if isinstance(type, StateType):
            type = type.wrapped
        if not isinstance(type, TensorType):
            raise UnsupportedError(
                f"{brief(declared.name)} is a list, tuple or dict, but a model's inputs and"
                " outputs must be tensors.",
                file=self.origin,
            )
        if declared.image and type.shape is not None and len(type.shape) != 4:
            raise DescriptionError(
                f"{self.description.origin} calls {brief(declared.name)} an image, but in"
                f" {self.origin} it has shape {show_shape(type.shape)}.",
                file=self.description.origin,
            )
        dtype = DTYPES[type.dtype]
        return replace(
            declared, kind="tensor", dtype=dtype, shape=type.shape, ranges=(), enumerated=()
        )

    def _check_names(self, group: str, declared: set[str], actual: set[str]) -> None:
        sides = [(self.description.origin, declared - actual), (self.origin, actual - declared)]
        if causes := [f"only {file} has {listed(sorted(only))}" for file, only in sides if only]:
            raise DescriptionError(
                f"the description and the program disagree on the {group} of "
                f"{brief(self.function.name)}: {'; '.join(causes)}.",
                remedy="They may come from different models.",
            )


def _names(specs: Iterable[Spec]) -> set[str]:
    return {spec.name for spec in specs}


def _flexible(spec: Spec, allowed: Spec) -> Spec:
    """Add the allowed shapes to an input, or raise ValueError if the program cannot take them."""
    ranges = allowed.ranges
    if ranges and spec.shape is not None:
        if len(ranges) != len(spec.shape):
            raise ValueError(f"{len(ranges)} ranges do not fit the shape {show_shape(spec.shape)}")
        # The program's types assume its fixed sizes, whatever the description allows.
        ranges = tuple(
            bounds if size is None else (size, size)
            for bounds, size in zip(ranges, spec.shape, strict=True)
        )
    for low, high in ranges:
        if low < 0 or (high is not None and high < low):
            raise ValueError(f"the range of sizes {low} to {high} is impossible")
    check_size(tuple(low for low, _ in ranges))

    default = usual_shape(replace(allowed, ranges=(), enumerated=())) or None
    for shape in allowed.enumerated + ((default,) if default else ()):
        check_size(shape)
        if not fits(shape, spec.shape) or min(shape, default=0) < 0:
            raise ValueError(
                f"the shape {show_shape(shape)} does not fit the program's {show_shape(spec.shape)}"
            )
    return replace(spec, default_shape=default, ranges=ranges, enumerated=allowed.enumerated)
