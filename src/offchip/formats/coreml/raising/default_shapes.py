"""Core ML compiles a flexible model at its default shapes, so those must be ones that work."""

from collections.abc import Mapping

from offchip.errors import OffchipError
from offchip.graph.source import Source
from offchip.inputs.made_up import Shapes
from offchip.spec import Spec, usual_shape

_SIZES = (32, 224, 512, 4096)  # a model with many strides needs a large one


def working_shapes(source: Source, inputs: Mapping[str, Spec]) -> Shapes | None:
    """A guess that the ops have room for, with a batch of 1. None if no guess will do."""
    if all(
        spec.shape is None or None not in spec.shape or spec.enumerated for spec in inputs.values()
    ):
        return None
    for size in _SIZES:
        shapes = {name: _sized(spec, size, len(inputs)) for name, spec in inputs.items()}
        try:
            graph = source.lower("float32", shapes).graph
        except OffchipError:
            continue
        slid = (node for node in graph.all_nodes() if node.op_type.endswith(("Conv", "Pool")))
        if not any(0 in (node.outputs[0].shape or ()) for node in slid):
            return shapes
    return None


def _sized(spec: Spec, size: int, input_count: int) -> tuple[int, ...]:
    """The first flexible axis is taken for the batch, unless the model plainly has none."""
    shape = spec.shape or ()
    if spec.enumerated or None not in shape:
        return usual_shape(spec)
    has_batch = shape[0] != 1 and (len(shape) > 1 or input_count > 1)
    sizes = []
    for axis, own in enumerate(shape):
        low, high = spec.ranges[axis] if spec.ranges else (1, None)
        wanted = max(1 if has_batch and axis == shape.index(None) else size, low)
        sizes.append(min(wanted, high or wanted) if own is None else own)
    return tuple(sizes)
