"""From a model to what would keep Core ML from loading it."""

from collections.abc import Iterator
from dataclasses import replace

from offchip.checks.findings import Finding
from offchip.formats.coreml.checks.description import mismatches
from offchip.formats.coreml.checks.loading import (
    arguments,
    edges,
    features,
    names,
    refusals,
    tensors,
)
from offchip.formats.coreml.checks.loading.rules import OPSETS, Breach, convert_for
from offchip.formats.coreml.checks.sites import sites
from offchip.formats.coreml.mil.program import Function, StateType
from offchip.formats.coreml.mil.versions import RELEASES, with_opset
from offchip.formats.coreml.mil.walk import plain
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.scope import place

_FIRST_OPSET = 15


def load_findings(model: CoreMLModel, function: str | None = None) -> list[Finding]:
    """For one function, or else for all. No weight is read, and no op is run.

    Only ML Programs have these rules, alone or as the stages of a pipeline.
    """
    found = [finding for stage in model.stages for finding in load_findings(stage)]
    if not model.is_ml_program:
        return found
    if model.description:
        where = model.description.origin
        found += [breach.finding(where) for breach in features.breaches(model.description)]
    for name in model.interfaces if function is None else [function]:
        own = [*mismatches(model, name), *_of_function(model, model.program.functions[name])]
        is_main = name == (function or model.default_function)
        found += own if is_main else [in_function(name, finding) for finding in own]
    if _was_compiled_by_apple(model):
        return [_doubted(finding, "Apple's compiler wrote this model") for finding in found]
    return found


def in_function(name: str, finding: Finding) -> Finding:
    return replace(finding, message=f"In function {name!r}: {finding.message}", function=name)


def _was_compiled_by_apple(model: CoreMLModel) -> bool:
    """A package that was made from a compiled bundle may still name the compiler."""
    stated = model.program.attributes.get("buildInfo")
    tools = plain(stated.value) if stated else None
    is_compiled = model.format in ("mlmodelc", "mil")
    return is_compiled and isinstance(tools, dict) and "coremlc-version" in tools


def _doubted(finding: Finding, reason: str) -> Finding:
    """Where Core ML may know better than our sources, no load rule is an error."""
    if finding.code != "will-not-load":
        return finding
    message = f"{finding.message} But {reason}, so the rule may not hold here."
    return replace(finding, code="may-not-load", severity="warning", message=message)


def _of_function(model: CoreMLModel, function: Function) -> Iterator[Finding]:
    opset = function.opset
    found = [*_opset(model, opset), *edges.breaches(model, function.name)]
    for name in (function.name, *(x.name for x in function.body.inputs)):
        found += names.breaches(name, opset)
    yield from (breach.finding(model.origin) for breach in found)
    if with_opset(opset):
        yield from _of_ops(function, model.origin)
    elif opset > _FIRST_OPSET:
        for finding in _of_ops(function, model.origin):
            yield _doubted(finding, "the opset is newer than our definitions")


def _of_ops(function: Function, file: str) -> Iterator[Finding]:
    body, opset = function.body, function.opset
    program = {site.operation: arguments.with_attributes(site) for site in sites(body, file)}
    states = {x.name for x in body.inputs if isinstance(x.type, StateType)}
    variable = {x.name for x in body.inputs}
    for operation, site in program.items():
        found = list(refusals.breaches(site))
        if site.kind != "custom_layer":  # which has no definition
            found += arguments.breaches(site, opset, states, variable)
            found += tensors.breaches(site, opset)
        if site.kind == "write_state":
            found += refusals.state_aliases(site, program, body.outputs)
        defined = [*operation.outputs, *(x for block in operation.blocks for x in block.inputs)]
        for x in defined:
            found += names.breaches(x.name, opset)
        if operation.blocks or any(x.name in variable for x in site.operands if not x.is_constant):
            variable.update(x.name for x in defined)
        yield from (breach.finding(place(file, operation), site.origin) for breach in found)


def _opset(model: CoreMLModel, opset: int) -> Iterator[Breach]:
    stated = model.description.specification if model.description else None
    if (release := with_opset(opset)) is None:
        cause = f"No system up to {RELEASES[-1]} runs ML Programs of the opset ios{opset}."
        yield Breach(OPSETS if opset < _FIRST_OPSET else OPSETS.in_doubt, cause)
    elif stated is not None and stated < release.specification:
        yield Breach(
            OPSETS,
            f"The opset ios{opset} needs specification {release.specification}, but the model"
            f" states {stated}.",
            convert_for(release.ios),
        )
