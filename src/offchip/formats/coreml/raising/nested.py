"""Finds the shapes in and after branches and loops, and removes the branches that are settled."""

from collections.abc import Sequence

import onnx_ir as ir

from offchip.formats.coreml.raising.shapes import fixed
from offchip.graph.builder import Builder, origin_of, subgraphs
from offchip.graph.nodes import attribute, attributes, operands, results
from offchip.graph.rewrites.ops import Identity, Squeeze
from offchip.graph.rewrites.patterns import Var
from offchip.graph.rewrites.rules import Rewriter
from offchip.graph.value import Value
from offchip.spec import Shape

_BRANCHES = ("then_branch", "else_branch")
_SQUEEZED = Identity(Squeeze(Var("x"), ...))


def inline_known_branches(model: ir.Model) -> bool:
    """Whether there was any `If` whose condition has become a constant."""
    found = False
    while settled := [n for n in _of_type(model, "If") if operands(n)[0].known is not None]:
        node, found = settled[0], True
        _inline(model, node, _BRANCHES[not operands(node)[0].known.all()])
    return found


def assume_a_squeeze(model: ir.Model) -> str | None:
    """PyTorch exports `squeeze` of a flexible axis as an `If` whose branches differ in rank.

    A tensor of Core ML has one rank, so the first such `If` is made to squeeze. Returns a note.
    """
    for node in _of_type(model, "If"):
        first, second = (outputs_of(attribute(node, name)) for name in _BRANCHES)
        if len(first) != 1 or not _SQUEEZED.match(first[0]) or second[0].shape is None:
            continue
        if first[0].rank != second[0].rank:
            _inline(model, node, _BRANCHES[0])
            return (
                f"{origin_of(node)} drops an axis if its size is 1. In Core ML a tensor's rank"
                " cannot vary, so the package works only where that size is 1."
            )
    return None


def pass_shapes(model: ir.Model) -> bool:
    """Carry sizes into nested graphs and out of them. Returns whether any was new."""
    g, is_new = Builder.of(model), False
    for node in list(model.graph.all_nodes()):
        if shapes := _SHAPES.get(node.op_type):
            for x, shape in shapes(node):
                if shape is not None and isinstance(x.type, ir.TensorType):
                    before = _shape(x)
                    g.refine(x, shape)
                    is_new |= _shape(x) != before
    return is_new


_Found = list[tuple[Value, Shape | None]]


def _of_branch(node: ir.Node) -> _Found:
    first, second = (outputs_of(attribute(node, name)) for name in _BRANCHES)
    common = [_common(_shape(a), _shape(b)) for a, b in zip(first, second, strict=True)]
    return list(zip(results(node), common, strict=True))


def _of_loop(node: ir.Node) -> _Found:
    """A carried size is fixed if a turn that starts with the first size also ends with it."""
    body, initial = attribute(node, "body"), operands(node)[2:]
    shapes, tried = [_shape(x) for x in initial], None
    while shapes != tried:
        _, *after = _shapes_after(body, [(), (), *shapes])
        shapes, tried = list(map(_common, shapes, after)), shapes
    rows = [_shape(y) for y in outputs_of(body)[1 + len(initial) :]]
    count, condition = operands(node, 2)[:2]
    is_counted = count is not None and count.known is not None and condition is None
    turns = max(int(count.known.item()), 0) if is_counted else None
    stacked = [None if row is None else (turns, *row) for row in rows]
    return [
        *zip(body.inputs[2:], shapes, strict=True),
        *zip(results(node), shapes + stacked, strict=True),
    ]


def _of_scan(node: ir.Node) -> _Found:
    body, given = attribute(node, "body"), [_shape(x) for x in operands(node)]
    count = attribute(node, "num_scan_inputs")
    states, turns = given[: len(given) - count], None
    rows = []
    for shape, axis in zip(
        given[len(states) :], attribute(node, "scan_input_axes", [0] * count), strict=True
    ):
        sizes = list(shape or ())
        turns = sizes.pop(axis) or turns if shape else turns
        rows.append(tuple(sizes) if shape else None)
    stacked: list[Shape | None] = []
    made = outputs_of(body)[len(states) :]
    for y, axis in zip(made, attribute(node, "scan_output_axes", [0] * len(made)), strict=True):
        at, shape = axis % (len(y.shape or ()) + 1), _shape(y)
        stacked.append(None if shape is None else (*shape[:at], turns, *shape[at:]))
    return [
        *zip(body.inputs, states + rows, strict=True),
        *zip(results(node), states + stacked, strict=True),
    ]


_SHAPES = {"If": _of_branch, "Loop": _of_loop, "Scan": _of_scan}


def _shapes_after(body: ir.Graph, shapes: Sequence[Shape | None]) -> list[Shape | None]:
    """The shapes of a graph's outputs, if its inputs had these. The graph is left as it is."""
    trial = Builder()

    def like(x: Value, shape: Shape | None) -> Value:
        if x.weight is not None:
            return trial.constant(x.weight)
        return trial.value(x.element, shape, sequence=isinstance(x.type, ir.SequenceType))

    copies = {x: like(x, shape) for x, shape in zip(inputs_of(body), shapes, strict=True)}
    for node in body:
        given = [x and (copies.get(x) or like(x, _shape(x))) for x in operands(node)]
        found = [like(y, _shape(y)) for y in results(node)]
        if not subgraphs(node):
            try:
                found = trial.node(node.op_type, given, attributes(node), len(found))
            except (LookupError, TypeError, ValueError):
                return [None] * len(body.outputs)
        copies.update(zip(results(node), found, strict=True))
    return [_shape(copies[y]) or _shape(y) for y in outputs_of(body)]


def _inline(model: ir.Model, node: ir.Node, name: str) -> None:
    branch, graph = attribute(node, name), node.graph
    assert graph is not None
    chosen = [operands(copy)[0] for y in outputs_of(branch) if (copy := y.producer())]
    branch.outputs.clear()
    inner = list(branch)
    branch.remove(inner)
    graph.insert_before(node, inner)
    rewriter = Rewriter(model)
    for y, replacement in zip(results(node), chosen, strict=True):
        y.replace_all_uses_with(replacement)
    rewriter.g.finish()


def _of_type(model: ir.Model, op_type: str) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if node.op_type == op_type]


def inputs_of(graph: ir.Graph) -> list[Value]:
    return [x for x in graph.inputs if isinstance(x, Value)]


def outputs_of(graph: ir.Graph) -> list[Value]:
    return [y for y in graph.outputs if isinstance(y, Value)]


def _shape(x: Value) -> Shape | None:
    return None if x.shape is None else fixed(x)


def _common(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))
