"""Each op against its definition: whether the opset has it, and what its arguments must be."""

from collections.abc import Iterator, Set
from dataclasses import replace

from offchip.errors import brief, did_you_mean, listed
from offchip.formats.coreml.checks.loading.rules import (
    DEFINITION,
    INFERRED,
    OPSETS,
    Breach,
    convert_for,
    either,
    report,
)
from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.mil.definitions import (
    Argument,
    Definition,
    all_definitions,
    definition,
    versions,
)
from offchip.formats.coreml.mil.program import ListType

_LEFT_OUT = report("coremltools issue 2127")
_NOT_CONSTANT = report("coremltools issue 2008")


def breaches(site: Site, opset: int, states: Set[str], variable: Set[str]) -> Iterator[Breach]:
    """`variable` has the names whose values depend on the model's inputs."""
    if (op := definition(site.kind, opset)) is None:
        yield _absent(site.kind, opset)
        return
    given = site.arguments
    yield from _presence(op, set(given), opset)
    for name, operands in given.items():
        if argument := op.arguments.get(name):
            yield from _form(name, argument, operands, states)
            yield from _dtypes(op, name, operands, opset)
            if argument.constant:
                yield from _constancy(name, operands, variable)
    if site.kind != "batch_norm":  # Apple's own tests run it with mixed types
        yield from _groups(op, site)


def is_too_new(site: Site, opset: int) -> bool:
    """Whether the opset lacks the op, or a type or an argument that it cannot do without."""
    if not (known := versions(site.kind)):
        return False
    if (old := definition(site.kind, opset)) is None:
        return True
    for name, operands in site.arguments.items():
        if argument := old.arguments.get(name):
            if argument.dtypes and any(x.dtype not in argument.dtypes for x in operands):
                return True
        elif site.setting(name) != [known[-1].arguments.get(name, Argument()).default]:
            return True
    return False


def with_attributes(site: Site) -> Site:
    """Before iOS 18, a `constexpr_` op holds its arguments as attributes."""
    if not site.kind.startswith("constexpr_"):
        return site
    held = {
        name: [Tensor(name, x.type, None, x)]
        for name, x in site.operation.attributes.items()
        if name != "name"
    }
    return replace(site, arguments=held | site.arguments)


def _absent(kind: str, opset: int) -> Breach:
    if later := versions(kind):
        cause = f"The op came with the opset ios{later[0].since}, but the model has ios{opset}."
        return Breach(OPSETS, cause, convert_for(later[0].since))
    hint = did_you_mean(kind[:80], all_definitions())
    return Breach(INFERRED, f"No opset has an op of this name.{hint}")


def _presence(op: Definition, given: set[str], opset: int) -> Iterator[Breach]:
    for name in sorted(given - set(op.arguments)):
        later = [each.since for each in versions(op.kind) if name in each.arguments]
        if later and later[0] > opset:
            cause = f"{name!r} came with the opset ios{later[0]}, but the model has ios{opset}."
            yield Breach(OPSETS, cause, convert_for(later[0]))
        else:
            cause = f"In ios{opset}, the op has no argument {brief(name)}."
            yield Breach(DEFINITION, cause + did_you_mean(name[:80], op.arguments))

    absent = {name: each for name, each in op.arguments.items() if name not in given}
    if required := [name for name, each in absent.items() if each.presence == "required"]:
        yield Breach(DEFINITION, f"It lacks {listed(required)}, which it requires.")
    if defaulted := [name for name, each in absent.items() if each.presence == "defaulted"]:
        yield Breach(
            _LEFT_OUT,
            f"It leaves out {listed(defaulted)}. Core ML requires many an argument for which"
            " coremltools fills in a default.",
            "`offchip fix` writes each one in, at its default.",
        )


def _form(
    name: str, argument: Argument, operands: list[Tensor], states: Set[str]
) -> Iterator[Breach]:
    if argument.form == "variadic":
        if not operands:
            yield Breach(DEFINITION, f"{name!r} is empty.")
    elif len(operands) != 1:
        yield Breach(DEFINITION, f"{name!r} takes one operand, but has {len(operands)}.")
    elif argument.form not in ("any", found := _form_of(operands[0], states)):
        yield Breach(DEFINITION, f"{name!r} must be a {argument.form}, but is a {found}.")


def _form_of(x: Tensor, states: Set[str]) -> str:
    if x.producer is None and x.literal is None and x.name in states:
        return "state"
    if isinstance(x.type, ListType):
        return "list"
    return "tensor" if x.dtype else "tuple or dictionary"


def _dtypes(op: Definition, name: str, operands: list[Tensor], opset: int) -> Iterator[Breach]:
    allowed = op.arguments[name].dtypes
    for x in operands:
        if allowed and x.dtype and x.dtype not in allowed:
            later = [
                each.since
                for each in versions(op.kind)
                if each.since > opset and x.dtype in each.arguments.get(name, Argument()).dtypes
            ]
            cause = f"{name!r} is {x.dtype}, but in ios{opset} it must be {either(allowed)}."
            yield Breach(DEFINITION, cause, convert_for(later[0]) if later else "Cast it first.")


def _constancy(name: str, operands: list[Tensor], variable: Set[str]) -> Iterator[Breach]:
    for x in operands:
        if x.is_constant:
            continue
        if x.name in variable:
            yield Breach(DEFINITION, f"{name!r} must be a constant, but depends on an input.")
        else:
            cause = f"{name!r} must be a constant, but is computed from constants."
            yield Breach(_NOT_CONSTANT, cause, "Store the result of that computation in its place.")


def _groups(op: Definition, site: Site) -> Iterator[Breach]:
    first: dict[str, tuple[str, str]] = {}  # by group, an argument and its type
    for name, argument in op.arguments.items():
        x = site.argument(name)
        if argument.group and x and x.dtype in argument.dtypes:
            other, dtype = first.setdefault(argument.group, (name, x.dtype))
            if dtype != x.dtype:
                cause = f"{name!r} is {x.dtype} and {other!r} is {dtype}, but they must be alike."
                yield Breach(DEFINITION, cause, "Cast one of them first.")
