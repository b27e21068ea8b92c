"""The opset that a program is being written for, and what its user should be told."""

from dataclasses import dataclass, field


class NewerOpset(Exception):
    """The program must be begun again, for a newer opset."""

    def __init__(self, opset: int) -> None:
        self.opset = opset


@dataclass
class Target:
    """An opset is named by its iOS version. One that the user did not choose may still rise."""

    opset: int
    is_chosen: bool
    notes: list[str] = field(default_factory=list)

    def reaches(self, opset: int) -> bool:
        """Ask before using an op of that opset. Only a chosen target says no."""
        if self.opset < opset and not self.is_chosen:
            raise NewerOpset(opset)
        return self.opset >= opset

    def needs(self, opset: int, form: str) -> None:
        """As `reaches`, where there is no other way to say `form`."""
        if not self.reaches(opset):
            raise NotImplementedError(f"this op with {form} for a target before ios{opset}")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
