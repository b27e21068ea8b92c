"""The rules for what a function takes and returns, as its program states it."""

from collections.abc import Iterator

from offchip.errors import brief
from offchip.formats.coreml.checks.loading.rules import CONVERTER, Breach, either, report
from offchip.formats.coreml.containers.hints import FLEXIBILITY
from offchip.formats.coreml.read import CoreMLModel

_ARRAY_TYPES = ("float16", "float32", "int32", "int8")


def breaches(model: CoreMLModel, name: str) -> Iterator[Breach]:
    """`name` is a function's."""
    interface = model.interfaces[name]
    # A bare program may be a piece of one, and a compiled classifier returns only its scores.
    if model.description:
        for role, specs in ("input", interface.inputs), ("output", interface.outputs):
            for spec in specs.values():
                if spec.kind == "tensor" and spec.dtype.name not in _ARRAY_TYPES:
                    yield Breach(
                        CONVERTER.in_doubt,
                        f"The {role} {brief(spec.name)} is {spec.dtype} in the program, but must"
                        f" be {either(_ARRAY_TYPES)}.",
                        "Cast it inside the model.",
                    )
    flexible = [spec.name for spec in interface.inputs.values() if None in (spec.shape or ())]
    is_compiled = model.format in ("mlmodelc", "mil")
    if is_compiled and flexible and FLEXIBILITY not in model.program.functions[name].attributes:
        yield Breach(
            report("FluidAudio pull 816"),
            f"The input {brief(flexible[0])} is flexible, but the function has no {FLEXIBILITY}."
            " Such a model gives NaN on iOS 27.",
            "Compile the package again with a current Xcode.",
        )
