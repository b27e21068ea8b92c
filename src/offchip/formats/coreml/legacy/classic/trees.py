"""Tree ensembles. All the trees are walked together, one level at a time."""

import numpy as np

from offchip.formats.coreml.legacy.classic import tree_tables as tables
from offchip.formats.coreml.legacy.classic.arithmetic import (
    as_matrix,
    as_result,
    decided,
    for_each_row,
    logistic,
    repeated,
    softmax_with_reference,
    with_complement,
)
from offchip.formats.coreml.legacy.classic.features import Features, Parts, choice, class_labels
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.formats.coreml.proto import Message
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array

_SOFTMAX, _WITH_REFERENCE = "Classification_SoftMax", "Classification_SoftMaxWithZeroClassReference"


def read_regressor(model: Message, features: Features) -> Parts:
    trees, transform = (
        tables.tree_tables(model.treeEnsemble),
        choice(model, "postEvaluationTransform"),
    )
    size = len(trees.base) + (transform == _WITH_REFERENCE)
    inputs = features.vector(int(trees.columns.max(initial=0)) + 1, exactly=False)
    return Parts(inputs, features.numbers(size), {**trees._asdict(), "transform": transform})


def read_classifier(model: Message, features: Features) -> Parts:
    trees, transform = (
        tables.tree_tables(model.treeEnsemble),
        choice(model, "postEvaluationTransform"),
    )
    size = len(trees.base) + (transform == _WITH_REFERENCE)
    classes = 2 if size == 1 and transform != _SOFTMAX else size
    labels = class_labels(model) or tuple(range(classes))
    if len(labels) not in (size, classes):
        raise ValueError(f"it scores {classes:,} classes, but lists {len(labels):,}")
    inputs = features.vector(int(trees.columns.max(initial=0)) + 1, exactly=False)
    settings = {**trees._asdict(), "transform": transform, "labels": labels}
    return Parts(inputs, features.classes(labels), settings)


@lowering("treeEnsembleClassifier")
@lowering("treeEnsembleRegressor")
def ensemble(
    g: Builder,
    call: Call,
    x: list[Value],
    roots: Array,
    depth: int,
    tests: Array,
    columns: Array,
    thresholds: Array,
    children: Array,
    targets: Array,
    values: Array,
    base: Array,
    transform: str,
    labels: Array | None = None,
) -> Value | list[Value]:
    trees = tables.TreeTables(
        roots, depth, tests, columns, thresholds, children, targets, values, base
    )
    y = _transformed(_sums(g, as_matrix(call, x), trees), transform)
    if labels is None:
        return as_result(call, y)
    return decided(call, y if y.dims[1] == len(labels) else with_complement(y), labels)


def _sums(g: Builder, x: Value, trees: tables.TreeTables) -> Value:
    base = for_each_row(x, trees.base)
    if not trees.roots.size:
        return base
    leaves = _leaves_reached(g, x, trees)
    values = g.Gather(g.constant(trees.values, np.float64), leaves)
    if len(trees.base) == 1:
        return base + g.ReduceSum(g.Flatten(values), [1])
    targets = g.Flatten(g.Gather(trees.targets, leaves))
    return g.ScatterElements(base, targets, g.Flatten(values), axis=1, reduction="add")


def _leaves_reached(g: Builder, x: Value, trees: tables.TreeTables) -> Value:
    """As [rows, trees]."""
    lows, highs, children = _as_intervals(trees)
    low, high = g.constant(lows, np.float64), g.constant(highs, np.float64)
    columns = g.constant(trees.columns)
    inside, outside, missing = (g.constant(column) for column in children.T)
    has_lows = not np.isneginf(lows).all()
    # NaN is in no interval, so it needs a test only if it may lead elsewhere than outside.
    minds_nan = not np.array_equal(children[:, 1], children[:, 2])

    def step(nodes: Value, _: Value) -> Value:
        feature = g.GatherElements(x, g.Gather(columns, nodes), axis=1)
        is_inside = g.LessOrEqual(feature, g.Gather(high, nodes))
        if has_lows:
            is_inside = g.And(is_inside, g.GreaterOrEqual(feature, g.Gather(low, nodes)))
        below = g.Where(is_inside, g.Gather(inside, nodes), g.Gather(outside, nodes))
        return g.Where(g.IsNaN(feature), g.Gather(missing, nodes), below) if minds_nan else below

    return repeated(trees.depth, step, for_each_row(x, trees.roots))


def _as_intervals(trees: tables.TreeTables) -> tuple[Array, Array, Array]:
    """Each test as low <= feature <= high, with the children for inside, outside and missing."""
    tests, thresholds = trees.tests, trees.thresholds
    lows = np.where(np.isin(tests, (tables.EQUAL, tables.UNEQUAL)), thresholds, -np.inf)
    just_below = np.where(np.isneginf(thresholds), np.nan, np.nextafter(thresholds, -np.inf))
    highs = np.where(np.isin(tests, (tables.BELOW, tables.AT_LEAST)), just_below, thresholds)
    is_negated = np.isin(tests, (tables.AT_LEAST, tables.ABOVE)) & ~np.isnan(thresholds)
    is_negated |= tests == tables.UNEQUAL
    return lows, highs, np.where(is_negated[:, None], trees.children[:, [1, 0, 2]], trees.children)


def _transformed(sums: Value, transform: str) -> Value:
    if transform == _SOFTMAX:
        return Builder.of(sums).Softmax(sums, axis=1)
    if transform == _WITH_REFERENCE:
        return softmax_with_reference(sums)
    return logistic(sums) if transform == "Regression_Logistic" else sums
