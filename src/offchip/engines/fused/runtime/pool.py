"""Helper threads. They sleep in Python, and work and spin in native code, without the GIL."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from offchip.engines.fused.llvm.jit import Library
from offchip.engines.fused.runtime.executable import Board
from offchip.engines.fused.runtime.memory import address
from offchip.spec import Array

_STOP = -(2**62)


class Pool:
    """Runs jobs on the caller's thread and `threads - 1` others, which start when first needed."""

    def __init__(self, library: Library, threads: int) -> None:
        self._library, self._threads = library, threads
        self._lead = library.function("lead")
        self._work_alone = library.function("work_alone")
        self._reset()

    def run(self, job: int, shared: bool) -> None:
        """A caller that finds the helpers busy with another's job works alone."""
        if shared and self._process != os.getpid():  # threads do not survive a fork
            self._reset()
        if not (shared and self._free.acquire(blocking=False)):
            self._work_alone(job, 0)
            return
        try:
            if not self._bells:
                self._start()
            for bell in self._bells:
                _ring(bell)
            self._lead(job, address(self._board))
        finally:
            self._free.release()

    def _reset(self) -> None:
        self._board, self._free = _new_board(), threading.Lock()
        self._bells: list[threading.Lock] = []
        self._process = os.getpid()

    def _start(self) -> None:
        assist = self._library.function("assist")
        helpers: list[threading.Thread] = []
        # This also runs at exit, so that no helper is in the code when that is unloaded.
        weakref.finalize(self, _stop, self._board, self._bells, helpers, self._library)
        for index in range(1, self._threads):
            self._bells.append(bell := threading.Lock())
            arguments = assist, self._board, index, bell, self._library
            helper = threading.Thread(target=_help, args=arguments, name="offchip", daemon=True)
            try:
                helper.start()
            except RuntimeError:  # the system allows no more, and the others take this one's share
                return
            helpers.append(helper)


def _help(
    assist: Callable[[int, int], None], board: Array, index: int, bell: threading.Lock, _: Library
) -> None:
    """Sleep until the bell rings. Holding the library keeps its code loaded."""
    while bell.acquire() and board[Board.SERIAL] >= 0:
        assist(address(board), index)


def _stop(
    board: Array, bells: list[threading.Lock], helpers: list[threading.Thread], _: Library
) -> None:
    board[Board.SERIAL] = _STOP
    for bell in bells:
        _ring(bell)
    for helper in helpers:
        if helper is not threading.current_thread():  # the collector may run on any thread
            helper.join()


def _ring(bell: threading.Lock) -> None:
    if bell.locked():  # or else it is ringing already
        with suppress(RuntimeError):
            bell.release()


def _new_board() -> Array:
    board = np.zeros(2 * Board.BUSY, np.int64)
    board[Board.YIELD] = _YIELD
    return board


def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_YIELD = _yield_address()
