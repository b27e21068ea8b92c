"""What a reader of any format offers to the layers above it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import onnx_ir as ir

from offchip.spec import Interface, Precision


class Source(Protocol):
    """A model that has been read, and can be lowered."""

    @property
    def interface(self) -> Interface: ...

    @property
    def files(self) -> list[Path]:
        """The files that it reads, beyond the one that it was opened by."""

    @property
    def notes(self) -> list[str]:
        """What the user should know about its results."""

    def lower(
        self, precision: Precision, shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> ir.Model:
        """A new graph, made by a `Builder`, with the interface's inputs and outputs in order.

        Each state follows them as one more input, and its new value as one more output.
        It must not outlive the source, which may own the files of its weights.
        `shapes` fixes the shapes of flexible inputs.
        """
