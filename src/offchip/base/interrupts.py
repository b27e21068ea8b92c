"""Lets Ctrl-C through while native code runs, and holds it back where it would do harm.

Python handles a signal only in its main thread, and only between two bytecodes.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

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
    job = Background(work)
    try:
        job.start()
        job.wait()
    except BaseException:
        if stop:
            stop()
            job.has_ended(within=-1 if must_end else _GRACE_SECONDS)
        raise
    return job.result()


class Background(Generic[T]):
    """Work on another thread, if there can be one."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._outcome: Future[T] = Future()
        # An interrupt in the wait for an Event or a Future can leave their own lock held.
        self._running, self._is_running = threading.Lock(), False

    def start(self) -> None:
        with uninterrupted():
            self._is_running = self._running.acquire()
            with suppress(RuntimeError):  # the process is exiting, or may have no more threads
                threading.Thread(target=self._run, name="offchip").start()
                return
        self._run()

    def has_ended(self, within: float) -> bool:
        """Waits for up to so many seconds, or without a limit if they are negative."""
        return not self._is_running or self._running.acquire(timeout=within)

    def wait(self) -> None:
        while not self.has_ended(within=_POLL_SECONDS):
            pass

    def result(self) -> T:
        self.wait()
        return self._outcome.result()

    def _run(self) -> None:
        try:
            self._outcome.set_result(self._work())
        except BaseException as error:
            self._outcome.set_exception(error)
        finally:
            self._is_running = False
            self._running.release()
