"""Lets Ctrl-C through while native code runs, and holds it back where it would do harm.

Python handles a signal only in its main thread, and only between two bytecodes.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.1  # on Windows, a wait without a limit cannot be interrupted
_GRACE_SECONDS = 0.3


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C waits for the end of this block, which must be short."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if held:
            usual(*held[0])


def interruptibly(
    work: Callable[[], T], stop: Callable[[], None] | None = None, *, must_end: bool = False
) -> T:
    """Do `work`, which releases the GIL, on another thread while this one waits for signals.

    On an interrupt, `stop` asks the work to end. Work that goes on is left to finish unseen,
    unless it `must_end` first because it writes to the caller's memory.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    try:
        outcome = started(work)
    except BaseException:
        if stop:
            stop()
        raise
    try:
        wait_for(outcome)
    except BaseException:
        if stop:
            stop()
            wait([outcome], None if must_end else _GRACE_SECONDS)
        raise
    return outcome.result()


def started(work: Callable[[], T]) -> Future[T]:
    """The outcome of `work`, which goes on in another thread if there can be one."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="offchip").start()
    except RuntimeError:  # the process is exiting, or may have no more threads
        run()
    return outcome


def wait_for(outcome: Future[T]) -> None:
    while not wait([outcome], _POLL_SECONDS).done:
        pass
