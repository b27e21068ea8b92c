"""Everything that commands print. Results go to stdout, and the rest to stderr.

All text passes through `printable` and none through a markup language, as much of it comes from
a model's file.
"""

import errno
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TextIO, TypeVar

from offchip.base.json_values import as_json
from offchip.errors import InputError, printable

T = TypeVar("T")

SCHEMA = 1


def show(line: str = "") -> None:
    _print(printable(line))


def flush() -> None:
    _print("", end="", flush=True)


def note(message: str) -> None:
    tell("note", message)


def warn(message: str) -> None:
    tell("warning", message)


def tell(level: str, message: str) -> None:
    try:
        print(f"{level}:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    except BrokenPipeError:
        raise
    except OSError:  # a log that is full does not stop the work
        abandon(sys.stderr)


def abandon(stream: TextIO) -> None:
    """Drop what a stream still holds. Python flushes it as it exits, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def status(text: str) -> None:
    """Replace the line of progress on stderr, if that is a terminal."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1  # a line that wraps cannot be replaced
        print(f"\r{text[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)


def stage(description: str) -> None:
    """Say what a long job has come to. A terminal shows only the latest, and a log has them all."""
    if sys.stderr.isatty():
        status(printable(f"{description}..."))
    else:
        note(f"{description[:1].lower()}{description[1:]}...")


def show_json(document: Mapping[str, object]) -> None:
    _print(json.dumps(as_json({"schema": SCHEMA, **document}), indent=2, allow_nan=False))


def show_table(rows: Iterable[Sequence[object]], title: str = "", align: str = "") -> None:
    """Print columns, never cut or wrapped. `align` has a "<" or ">" for each leading column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    if not cells:
        return
    if title:
        show()
        show(title)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{side}{w}" for side, w in zip(align.ljust(len(widths), "<"), widths, strict=True)]
    for row in cells:
        line = "  ".join(map(format, row, formats))
        show((f"  {line}" if title else line).rstrip())


def progress(items: Iterable[T], total: int, description: str) -> Iterator[T]:
    """Yield the items, with a bar on stderr if that is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        yield from bar.track(items, total, description=description)


def _print(text: str, end: str = "\n", flush: bool = False) -> None:
    try:
        print(text, end=end, flush=flush)
    except BrokenPipeError:
        raise
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # its word for a closed pipe
            raise BrokenPipeError from error
        abandon(sys.stdout)
        raise InputError(f"cannot write to stdout: {error.strerror or error}.") from error
