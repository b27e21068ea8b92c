"""A record of the samples that are done, so that a job can go on from where it stopped."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any


class Journal:
    """A file of JSON lines, one for each sample. A line that was cut short is passed over.

    A line holds only for the same `job`, and while the sample's files keep their size and time.
    """

    def __init__(self, path: Path, job: str) -> None:
        self._path, self._job = path, job
        self._done: dict[str, dict[str, Any]] = {}
        with suppress(OSError):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, LookupError, TypeError):
                    entry = json.loads(line)
                    if entry["job"] == job and "result" in entry:
                        self._done[entry["sample"]] = entry

    def result(self, sample: str, files: Iterable[Path]) -> Any | None:
        entry = self._done.get(sample)
        return entry["result"] if entry and entry.get("files") == stamps(files) else None

    def add(self, sample: str, files: Iterable[Path], result: Any) -> None:
        entry = {"job": self._job, "sample": sample, "files": stamps(files), "result": result}
        with suppress(OSError):  # a job that cannot be resumed can still be done
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write("\n" + json.dumps(entry))  # first, to end a line that was cut short

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def stamps(files: Iterable[Path]) -> list[str]:
    def stamp(file: Path) -> str:
        with suppress(OSError):
            status = file.stat()
            return f"{status.st_size} {status.st_mtime_ns}"
        return "missing"

    return list(map(stamp, files))
