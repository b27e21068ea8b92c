"""Tries a model at every enumerated shape, and at both ends of its ranges."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from offchip.base.limits import TooLarge
from offchip.base.origin import Origin
from offchip.checks.costs import flops_by_op
from offchip.checks.findings import Finding, Severity
from offchip.checks.literal import literal_engine, whole_feed
from offchip.errors import InputError, ModelError, OffchipError, printable
from offchip.formats.coreml.checks.sites import Site, is_constant, sites
from offchip.formats.coreml.mil.program import Operation, TensorType
from offchip.formats.coreml.scope import Scope, origin, place
from offchip.formats.coreml.source import CoreMLSource
from offchip.graph.value import Value
from offchip.inputs.made_up import Shapes, made_up
from offchip.spec import Interface, Spec, show_shape, usual_shape

# Past these, a shape is only worked through the program, and the model is not run at it.
_MOST_FLOPS, _MOST_ELEMENTS = 500e9, 2**27


@dataclass
class Survey:
    """What lowering shows at one choice of the inputs' shapes."""

    shapes: dict[tuple[Operation | None, str], tuple[int, ...]] = field(default_factory=dict)
    emptied: list[tuple[Operation, str]] = field(default_factory=list)  # each with its file
    flops: dict[Origin, int] = field(default_factory=dict)
    latest: Operation | None = None

    def before(self, scope: Scope, operation: Operation, arguments: dict[str, Any]) -> None:
        self.latest = operation

    def after(self, scope: Scope, operation: Operation) -> None:
        if is_constant(operation):
            return
        operands = [x for group in operation.arguments.values() for x in group]
        inherits = any(isinstance(x, str) and _size(scope.names[x]) == 0 for x in operands)
        for variable in operation.outputs:
            y = scope.names[variable.name]
            is_tensor = isinstance(variable.type, TensorType)  # a list may well start empty
            if is_tensor and isinstance(y, Value) and y.static_shape is not None:
                self.shapes[operation, variable.name] = y.static_shape
                if y.size == 0 and not inherits:
                    self.emptied.append((operation, scope.file))

    @property
    def largest(self) -> int:
        return max(map(math.prod, self.shapes.values()), default=0)


def try_shapes(
    source: CoreMLSource, *, run: bool = True, stage: Callable[[str], None] = lambda text: None
) -> tuple[list[Finding], list[Survey]]:
    """The findings, and a survey of each shape that lowers, the default one first.

    Without `run`, each shape is only worked through the program, which takes no arithmetic.
    """
    findings: list[Finding] = []
    surveys, runnable, budget = [], [], _MOST_FLOPS
    emptied: set[Operation] = set()
    where = source.model.origin
    for shapes in corners(source.interface):
        survey, at = Survey(), _at(shapes)
        stage(f"Working out the shapes{at}")
        try:
            graph = source.lower("declared", shapes, survey).graph
        except ModelError as error:
            if shapes and isinstance(error.__cause__, TooLarge):
                message = f"A tensor is too large for offchip{at}, so that shape was not tried."
                remedy = "See that the device has the memory for it, or allow only smaller shapes."
                findings.append(Finding("not-checked", "note", message, where, remedy))
            else:
                findings.append(_failure(source, shapes, error, survey.latest))
            continue
        survey.flops = flops_by_op(graph)
        survey.shapes |= {(None, name): shape for name, shape in shapes.items()}
        surveys.append(survey)
        findings += [_empty(op, file, at) for op, file in survey.emptied if op not in emptied]
        emptied.update(op for op, _ in survey.emptied)
        if not (shapes and run):
            continue
        if (flops := sum(survey.flops.values())) <= budget and survey.largest <= _MOST_ELEMENTS:
            runnable.append(shapes)
            budget -= flops
        else:
            message = f"The shapes fit{at}, but the model was too large to run there as well."
            remedy = "Give inputs of that shape with -i."
            findings.append(Finding("not-checked", "note", message, where, remedy))
    return findings + list(_failed_runs(source, runnable, stage)), surveys


def corners(interface: Interface) -> list[Shapes]:
    """The flexible inputs' shapes: as usual, at each row of their lists, at least and at most."""
    flexible = [s for s in interface.inputs.values() if s.shape is not None and None in s.shape]
    usual = {spec.name: usual_shape(spec) for spec in flexible}
    listing = [spec for spec in flexible if spec.enumerated]
    rows = [
        {spec.name: spec.enumerated[min(row, len(spec.enumerated) - 1)] for spec in listing}
        for row in range(max((len(spec.enumerated) for spec in listing), default=0))
    ]
    ranged = [spec for spec in flexible if spec.ranges and not spec.enumerated]
    least = {spec.name: tuple(max(low, 1) for low, _ in spec.ranges) for spec in ranged}
    most = {spec.name: _greatest(spec) for spec in ranged}
    choices = [usual | changed for changed in ({}, *rows, least, most)]
    return list({tuple(choice.values()): choice for choice in choices}.values())


def _greatest(spec: Spec) -> tuple[int, ...]:
    bounds = zip(spec.ranges, usual_shape(spec), strict=True)
    return tuple(usual if high is None else high for (_, high), usual in bounds)


def _failed_runs(
    source: CoreMLSource, choices: list[Shapes], stage: Callable[[str], None]
) -> Iterator[Finding]:
    """Some faults show only in a run, such as a position past the end of its table."""
    with ExitStack() as stack:
        engine = None
        for shapes in choices:
            stage(f"Running the model{_at(shapes)}")
            try:
                engine = engine or stack.enter_context(literal_engine(source.lower("declared")))
                feed = whole_feed(source.interface, made_up(source.interface, shapes))
                engine.run(list(feed.values()))
            except (InputError, ModelError) as error:
                # If it fails at its usual shape too, the made-up values may be to blame.
                yield _failure(source, shapes, error, None, shapes == corners(source.interface)[0])
                if shapes == corners(source.interface)[0]:
                    return


def _failure(
    source: CoreMLSource,
    shapes: Shapes,
    error: OffchipError,
    latest: Operation | None,
    doubtful: bool = False,
) -> Finding:
    program = list(sites(source.function.body, source.model.origin))
    blamed = [site for site in program if site.origin == error.op]
    site = next((site for site in blamed if site.operation is latest), next(iter(blamed), None))
    cause = printable(error.cause if site else error.statement)
    where = place(site.file, site.operation) if site else source.model.origin
    op = site.origin if site else None
    if not shapes:
        remedy = "Convert the model again."
        return Finding("invalid-program", "error", f"It cannot run: {cause}", where, remedy, op)
    tied = _may_be_tied(source.interface, program, site)
    severity: Severity = "warning" if doubtful or tied else "error"
    message = f"It fails{_at(shapes)}{', on made-up values' if doubtful else ''}: {cause}"
    remedy = "Allow only shapes that work, and convert again. Tracing may have fixed a size."
    if tied:
        remedy += " If the inputs' sizes never go together like this, there is no fault."
    return Finding("shape-failure", severity, message, where, remedy, op)


def _may_be_tied(interface: Interface, program: Sequence[Site], failed: Site | None) -> bool:
    """Whether inputs' sizes may go together in a way that the file does not state.

    A cache and its mask do. Only an op that depends on several inputs can fail for that reason.
    """
    ranges = {
        name: {bounds for bounds in spec.ranges if bounds[0] != bounds[1]}
        for name, spec in interface.inputs.items()
    }
    ranged = frozenset(name for name in ranges if ranges[name])
    behind: dict[Operation, frozenset[str]] = {}  # the ranged inputs that each op depends on
    operands = {ranged}
    for site in program if failed else ():
        operands = {
            behind.get(x.producer, ranged) if x.producer else ranged & {x.name}
            for x in site.operands
            if not x.is_constant
        } - {frozenset()}
        behind[site.operation] = frozenset().union(*operands)
        if site is failed:
            break
    inputs = frozenset().union(*operands)
    limits = {bounds for name in inputs for bounds in ranges[name]}
    return len(inputs) > 1 and (len(operands) > 1 or len(limits) > 1)


def _empty(operation: Operation, file: str, at: str) -> Finding:
    return Finding(
        "empty-tensor",
        "warning",
        f"Its result has no elements{at}. Core ML is reported to fail on some such tensors.",
        place(file, operation),
        "Raise the least allowed size, pad the input, or take the op out of the model.",
        origin(operation),
    )


def _at(shapes: Shapes) -> str:
    sizes = ", ".join(f"{name!r} is {show_shape(shape)}" for name, shape in shapes.items())
    return sizes and f" when {sizes}"


def _size(x: object) -> int | None:
    return getattr(x, "size", None)
