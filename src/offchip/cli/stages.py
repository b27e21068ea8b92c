"""Progress for a command that is mostly quick, but may take minutes."""

import sys
import threading

from offchip.cli import console

PATIENCE_SECONDS = 5.0


class SlowStages:
    """A terminal always shows the present stage. A log is told only of work that is slow.

    Every few seconds it gets the stage that the work is at, if that is a new one.
    """

    def __init__(self) -> None:
        self._present: str | None = None
        self._closed = threading.Event()
        self._logger = threading.Thread(target=self._log, daemon=True)

    def begin(self, description: str) -> None:
        is_first, self._present = self._present is None, description
        if sys.stderr.isatty():
            console.stage(description)
        elif is_first:
            self._logger.start()

    def close(self) -> None:
        self._closed.set()
        if self._logger.is_alive():
            self._logger.join()
        console.status("")

    def _log(self) -> None:
        told = None
        while not self._closed.wait(PATIENCE_SECONDS):
            if (present := self._present) and present != told:
                console.stage(told := present)
