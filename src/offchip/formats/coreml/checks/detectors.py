"""A reported fault of detectors that end in a NonMaximumSuppression stage."""

from collections.abc import Iterator

from offchip.checks.findings import Finding
from offchip.formats.coreml.read import CoreMLModel
from offchip.spec import Shape

_CLASSES_STEP = 80


def unpadded_classes(model: CoreMLModel) -> Iterator[Finding]:
    from_programs: dict[str, Shape | None] = {}
    for stage in model.stages:
        yield from unpadded_classes(stage)
        interface = stage.interfaces[stage.default_function]
        if stage.is_ml_program:
            from_programs |= {name: spec.shape for name, spec in interface.outputs.items()}
        elif stage.kind == "nonMaximumSuppression":
            confidence = from_programs.get(next(iter(interface.inputs)))
            if confidence and (classes := confidence[-1]) and classes % _CLASSES_STEP:
                yield Finding(
                    "suppression-classes",
                    "warning",
                    f"An ML Program gives it the scores of {classes:,} classes. On iOS the boxes"
                    " are reported to be wrong or missing unless that is a multiple of"
                    f" {_CLASSES_STEP} (ultralytics pull 22310).",
                    stage.origin,
                    f"Pad the scores with zeros to {classes + -classes % _CLASSES_STEP:,} classes.",
                )
