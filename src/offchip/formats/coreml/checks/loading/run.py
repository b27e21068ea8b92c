"""From a model to what would keep Core ML from loading it."""

from collections.abc import Iterator
from dataclasses import replace

from offchip.checks.findings import Finding
from offchip.formats.coreml.checks.description import mismatches
from offchip.formats.coreml.checks.loading import arguments, features, names
from offchip.formats.coreml.checks.loading.rules import CONVERTER, OPSETS, Breach
from offchip.formats.coreml.checks.sites import Site, Tensor, is_constant, sites
from offchip.formats.coreml.mil.program import Function, StateType, TensorType
from offchip.formats.coreml.mil.versions import RELEASES, with_opset
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.scope import place


def load_findings(model: CoreMLModel, function: str | None = None) -> list[Finding]:
    """For one function, or else for all. No weight is read, and no op is run.

    Only ML Programs have these rules, alone or as the stages of a pipeline.
    """
    found: list[Finding] = []
    for stage in model.stages:
        found += load_findings(stage)
    if not model.is_ml_program:
        return found
    if model.description:
        where = model.description.origin
        found += [breach.finding(where) for breach in features.breaches(model.description)]
    for name in model.interfaces if function is None else [function]:
        own = [*mismatches(model, name), *_of_function(model, model.program.functions[name])]
        is_main = name == (function or model.default_function)
        found += own if is_main else [in_function(name, finding) for finding in own]
    return found


def in_function(name: str, finding: Finding) -> Finding:
    return replace(finding, message=f"In function {name!r}: {finding.message}")


def _of_function(model: CoreMLModel, function: Function) -> Iterator[Finding]:
    body, opset = function.body, function.opset
    for breach in _opset(model, opset):
        yield breach.finding(model.origin)
    if opset < 15:
        return
    for name in (function.name, *(x.name for x in body.inputs)):
        yield from (breach.finding(model.origin) for breach in names.breaches(name, opset))
    states = {x.name for x in body.inputs if isinstance(x.type, StateType)}
    variable = {x.name for x in body.inputs}
    for site in sites(body, model.origin):
        site = _with_attributes(site)
        found = list(arguments.breaches(site, opset, states, variable))
        inner = [x for block in site.operation.blocks for x in block.inputs]
        for x in (*site.operation.outputs, *inner):
            found += names.breaches(x.name, opset)
        if inner or site.operation.blocks or any(x.name in variable for x in site.operands):
            variable.update(x.name for x in (*site.operation.outputs, *inner))
        for y in site.results:
            rank = len(y.type.shape or ()) if isinstance(y.type, TensorType) else 0
            if rank > 5 and not is_constant(site.operation):
                found.append(Breach(CONVERTER, f"Its result has {rank} axes, and 5 are allowed."))
        for breach in found:
            yield breach.finding(place(site.file, site.operation), site.origin)


def _opset(model: CoreMLModel, opset: int) -> Iterator[Breach]:
    stated = model.description.specification if model.description else None
    if (release := with_opset(opset)) is None:
        is_old = opset < 15
        cause = f"No system up to {RELEASES[-1]} runs ML Programs of the opset ios{opset}."
        yield Breach(OPSETS._replace(certain=is_old), cause)
    elif stated is not None and stated < release.specification:
        yield Breach(
            OPSETS,
            f"The opset ios{opset} needs specification {release.specification}, but the model"
            f" states {stated}.",
            f"Convert again with minimum_deployment_target=ct.target.iOS{release.ios}.",
        )


def _with_attributes(site: Site) -> Site:
    """Before iOS 18, a `constexpr_` op holds its arguments as attributes."""
    if not site.kind.startswith("constexpr_"):
        return site
    held = {
        name: [Tensor(name, x.type, None, x)]
        for name, x in site.operation.attributes.items()
        if name != "name"
    }
    return replace(site, arguments=held | site.arguments)
