"""The oldest systems that load a model, and what in it needs them."""

from collections import Counter
from collections.abc import Iterator

from offchip.checks.findings import Finding
from offchip.formats.coreml.checks.loading import arguments, features, tensors
from offchip.formats.coreml.checks.sites import sites
from offchip.formats.coreml.mil.versions import (
    RELEASES,
    Release,
    parse_target,
    with_opset,
    with_specification,
)
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.description import tally

_SOURCE = "Source: coremltools' opsets, and the versions in Apple's Model.proto."


def oldest_release(model: CoreMLModel) -> Release | None:
    """None if the model states no version, or one that is newer than any that we know."""
    return with_specification(_specification(model))


def too_old(model: CoreMLModel, name: str) -> Iterator[Finding]:
    """`name` is the target's, such as "ios17"."""
    target = parse_target(name)
    if _specification(model) <= target.specification:
        return
    oldest = oldest_release(model) or f"a system newer than {RELEASES[-1]}"
    message = f"It needs {oldest}, but the target is {name}."
    convert = f"`offchip convert --target ios{target.ios}`"
    if target.opset is None:
        remedy = None
        if any(part.is_ml_program for part in _parts(model)):
            message += " ML Programs came with iOS 15 and macOS 12."
            remedy = 'Convert again with convert_to="neuralnetwork".'
    elif causes := _causes(model, target, target.opset):
        message += f" The target lacks {causes}."
        remedy = f"{convert} writes some ops in an older form. For the rest, raise the target."
    else:
        message += " None of its ops is too new, only the version that it states."
        remedy = f"Run {convert}."
    yield Finding("target-too-old", "error", f"{message} {_SOURCE}", model.origin, remedy)


def _parts(model: CoreMLModel) -> Iterator[CoreMLModel]:
    yield model
    for stage in model.stages:
        yield from _parts(stage)


def _specification(model: CoreMLModel) -> int:
    """The newest version of the format that any part states, or has the opset of."""
    needed = 0
    for part in _parts(model):
        stated = part.description.specification if part.description else part.specification
        needed = max(needed, stated or 0)
        for function in part.program.functions.values() if part.is_ml_program else ():
            if release := with_opset(function.opset):
                needed = max(needed, release.specification)
            elif function.opset > (RELEASES[-1].opset or 0):
                needed = max(needed, RELEASES[-1].specification + 1)
    return needed


def _causes(model: CoreMLModel, target: Release, opset: int) -> str:
    ops: Counter[str] = Counter()
    others: dict[str, None] = {}
    for part in _parts(model):
        if not part.is_ml_program:
            continue
        for function in part.program.functions.values():
            for site in sites(function.body, part.origin):
                is_new = arguments.is_too_new(arguments.with_attributes(site), opset)
                if is_new or tensors.settings_since(site) > opset:
                    ops[site.kind] += 1
        needs = features.needs_of_interfaces(part.interfaces)
        others |= {what: None for what in needs if needs[what] > target.specification}
    counts = tally(dict(ops.most_common()))
    listed = [f"these ops, as they are used here: {counts}"] if ops else []
    return "; and ".join([*listed, *others])
