"""What a loaded model remembers of its source, so as to read that same model again."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from offchip.base.digests import Digests, digests
from offchip.errors import ModelError


@dataclass(frozen=True)
class ModelFiles:
    """No file is held open: the user may delete the model, or convert it again."""

    path: Path
    digests: Digests

    def verify(self, since: str = "since it was loaded, and has to be read again") -> None:
        if digests(map(Path, self.digests)) != self.digests:
            raise ModelError(
                f"{self.path} has changed or gone {since}.",
                remedy="Load the model again.",
                file=self.path,
            )
