"""The op that ends a classifier."""

from offchip.formats.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.graph.weight import Weight


@lowering("classify")
def classify(g: Builder, probabilities: Value, classes: Weight) -> None:
    """Compiling drops this op, so for every format the interface names the scores and labels."""
