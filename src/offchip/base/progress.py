"""Lets deep code say how far a first load has come, to whoever is watching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_watcher: ContextVar[Callable[[str], None] | None] = ContextVar("watcher", default=None)


def tell(doing: str) -> None:
    if watcher := _watcher.get():
        watcher(doing)


@contextmanager
def watching(watcher: Callable[[str], None]) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
