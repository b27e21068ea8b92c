"""What reading a network gives, in either of its forms."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from offchip.base.origin import Origin
from offchip.errors import ModelError, OffchipError, UnsupportedError
from offchip.formats.coreml.containers.description import Description
from offchip.formats.coreml.legacy.features import signature_of, with_inputs
from offchip.formats.coreml.opaque import opaque_stage
from offchip.formats.coreml.stage import Stage
from offchip.spec import Spec


@dataclass(frozen=True)
class Network:
    kind: str  # as Model.proto names it
    stage: Stage
    layers: dict[str, int]  # by type, commonest first
    for_sequences: Callable[[], Stage] | None = None  # translates it again, for any sequence
    guesses: tuple[str, ...] = ()  # the rules that it needs, and that are only inferred
    refusal: UnsupportedError | None = None  # why it cannot be run

    @property
    def notes(self) -> list[str]:
        """What its results rest on."""
        note = (
            "Apple does not document the espresso format, and these of its rules are inferred, not"
            f" checked against Core ML: {'; '.join(self.guesses)}."
        )
        return [note] if self.guesses else []


def translated(
    kind: str,
    translate: Callable[[Description], Stage],
    description: Description,
    file: str,
    layers: Counter[str],
    has_five_axes: bool,
) -> Network:
    """A network that cannot be run becomes an opaque stage, so that it can still be inspected.

    With five axes, an array's declared shape is that of one step of one sequence. That is what most
    callers give, and fixed shapes run best. But some networks work only on a longer sequence.
    """
    counts, declared = dict(layers.most_common()), signature_of(description)
    opened = tuple(map(_as_sequences, declared.inputs)) if has_five_axes else declared.inputs
    for_sequences = None
    if opened != declared.inputs:
        for_sequences = partial(translate, with_inputs(description, opened))
    try:
        return Network(kind, translate(description), counts, for_sequences)
    except UnsupportedError as error:
        layer = Origin(error.op.kind, error.op.name) if error.op else None
        return Network(
            kind, opaque_stage(kind, declared, file, error.cause, layer), counts, refusal=error
        )
    except ModelError:
        with suppress(OffchipError):
            if for_sequences:
                return Network(kind, for_sequences(), counts)
        raise


def _as_sequences(spec: Spec) -> Spec:
    """[C] or [C, H, W] as [sequence, batch, C, H, W]."""
    if spec.image or spec.shape is None or len(spec.shape) not in (1, 3):
        return spec
    default = (*spec.shape, 1, 1)[:3]
    ranges = spec.ranges
    if not ranges:
        allowed = [shape for shape in spec.enumerated if len(shape) == len(spec.shape)]
        ranges = tuple((min(sizes), max(sizes)) for sizes in zip(spec.shape, *allowed, strict=True))
    planes = (*ranges, (1, 1), (1, 1))[:3]
    return replace(
        spec,
        shape=(1, 1, *default),
        ranges=((1, None), (1, None), *planes),
        enumerated=(),
        sequences=True,
    )
