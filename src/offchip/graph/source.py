"""What a reader of any format offers to the layers above it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.errors import InputError, brief, did_you_mean, listed
from offchip.graph.builder import Builder
from offchip.graph.intermediates import Intermediates
from offchip.graph.value import Value
from offchip.spec import Interface, Precision


class Source(ABC):
    """A model that has been read, and can be lowered."""

    interface: Interface
    notes: list[str]  # what the user should know about its results; lowering may add to it

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """The files that it reads, beyond the one that it was opened by."""

    @abstractmethod
    def lower(
        self, precision: Precision, shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> ir.Model:
        """A new graph, made by a `Builder`, with the interface's inputs and outputs in order.

        Each state follows them as one more input, and its new value as one more output.
        It must not outlive the source, which may own the files of its weights.
        `shapes` fixes the shapes of flexible inputs.
        """

    def intermediates(self) -> Intermediates:
        return Builder.of(self.lower("float32")).intermediates

    def give_as_outputs(self, names: Collection[str]) -> None:
        """Make these intermediate tensors the interface's last outputs. `lower` follows it."""
        outputs = self.interface.outputs
        if not (new := [name for name in names if name not in outputs]):
            return
        known = self.intermediates()
        if absent := [name for name in new if known.get(name) is None]:
            hint = did_you_mean(absent[0], [*outputs, *known.origins])
            raise InputError(
                f"there is no output {brief(absent[0])}, and no op gives a tensor of that name"
                f" outside a loop or a branch.{hint}",
                remedy=f"The outputs are {listed(outputs)}. `offchip inspect --tensors` lists"
                " the other tensors.",
            )
        extra = {name: known.spec(name) for name in new}
        self.interface = replace(self.interface, outputs=outputs | extra)

    def scales_pixels(self, op: Origin) -> bool:
        """Whether the op applies an image's scale or bias, which the original model was spared."""
        return False

    def take_as_inputs(self, names: Collection[str]) -> None:
        """Make these of the interface's overridable weights its last inputs. `lower` follows it."""
        kept = dict(self.interface.overridable)
        taken = {name: kept.pop(name) for name in names}
        self.interface = replace(
            self.interface, inputs=self.interface.inputs | taken, overridable=kept
        )

    @property
    def can_take_rows(self) -> bool:
        return False

    def take_rows(self) -> None:
        """If it can, make `lower` give each input and output a first axis, for many samples."""
        raise NotImplementedError

    @property
    def can_take_sequences(self) -> bool:
        return False

    def take_sequences(self) -> None:
        """If it can, give the arrays of its interface two first axes: sequence and batch."""
        raise NotImplementedError

    def element_types(self) -> set[str]:
        """The names of the types that the model computes in, or stores weights in."""
        values = (x for node in self.lower("declared").graph.all_nodes() for x in node.inputs)
        return {x.fits.name for x in values if isinstance(x, Value) and x.fits is not None}
