"""Spares Python's garbage collector its walks over a large graph that is still being built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 200_000  # between two collections


@contextmanager
def collecting_seldom() -> Iterator[None]:
    usual, *older = gc.get_threshold()
    if not 0 < usual < _ALLOCATIONS:  # the program or another thread has seen to it
        yield
        return
    gc.set_threshold(_ALLOCATIONS, *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)
