"""A model that cannot be run, as an op with no lowering. It can still be inspected and checked."""

from offchip.base.origin import Origin
from offchip.errors import UnsupportedError
from offchip.formats.coreml.containers.description import Signature
from offchip.formats.coreml.mil.program import Literal, Operand, Operation
from offchip.formats.coreml.stage import Stage, as_literal, one_op_stage


def opaque_stage(
    kind: str, declared: Signature, origin: str, reason: str, layer: Origin | None = None
) -> Stage:
    """`reason` is a whole sentence. It is about `layer`, if only one layer is at fault."""
    refusal = reason if layer else f"{origin} is a model of the kind {kind}. {reason}"
    arguments: dict[str, tuple[Operand, ...]] = {
        "inputs": tuple(spec.name for spec in declared.inputs),
        "file": (as_literal(origin),),
        "refusal": (as_literal(refusal),),
    }
    return one_op_stage(kind, declared.inputs, declared.outputs, arguments, origin, layer)


def refusal_for(operation: Operation) -> UnsupportedError | None:
    match operation.arguments:
        case {"file": [Literal(value=file)], "refusal": [Literal(value=cause)]}:
            return UnsupportedError(str(cause), file=str(file), op=operation.origin)
    return None
