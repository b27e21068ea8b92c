"""How a job tells the user what it is doing, without printing."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")

Note = Callable[[str], None]  # told of each change made to the user's data


class Listener(Protocol):
    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def progress(self, items: Iterable[T], total: int, description: str) -> Iterator[T]:
        """Yield the items, and show how many have gone by."""


def say_nothing(message: str) -> None:
    pass
