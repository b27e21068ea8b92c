"""How a job tells the user what it is doing, without printing."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")

Note = Callable[[str], None]  # told of each change made to the user's data


class Listener(Protocol):
    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def stage(self, description: str) -> None:
        """The work has come to its next part, such as "Writing the package"."""

    def progress(self, items: Iterable[T], total: int, description: str) -> Iterator[T]:
        """Yield the items, and show how many have gone by."""


class Keeper:
    """For a caller in Python: shows nothing, and keeps what it is told."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def note(self, message: str) -> None:
        self.messages.append(message)

    warn = note

    def stage(self, description: str) -> None:
        pass

    def progress(self, items: Iterable[T], total: int, description: str) -> Iterator[T]:
        return iter(items)


def say_nothing(message: str) -> None:
    pass
