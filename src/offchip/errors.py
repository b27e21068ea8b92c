"""One family of errors for everything that a user can cause, and helpers to word them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Protocol


class SourceOp(Protocol):
    """An op of the user's model, as `base.origin.Origin` gives one."""

    @property
    def kind(self) -> str: ...

    @property
    def name(self) -> str: ...


class OffchipError(Exception):
    """Base of every error that a user can cause. Its message is safe to print on a terminal.

    The message is made of the fields below, so no program has to take it apart.

    Attributes:
        cause: What is wrong.
        remedy: What to do about it, if that is known.
        file: The file at fault, if there is one.
        place: Where in the file: a line's number, or words such as "input 'x'".
        op: The op at fault, with its `kind` and `name`.
    """

    def __init__(
        self,
        *args: object,
        remedy: str | None = None,
        file: str | os.PathLike[str] | None = None,
        place: int | str | None = None,
        op: SourceOp | None = None,
    ) -> None:
        super().__init__(*args)
        self.cause = super().__str__()
        self.remedy, self.place, self.op = remedy, place, op
        self.file = None if file is None else os.fspath(file)
        if remedy or file or place or op:
            self.args = (self._whole(),)

    @property
    def statement(self) -> str:
        """The message without its remedy: where, and then what is wrong."""
        where = []
        if self.file and (self.place or self.op or self.file not in self.cause):
            where.append(f"{self.file}:{self.place}" if isinstance(self.place, int) else self.file)
        if isinstance(self.place, str):
            where.append(self.place)
        if self.op:
            where.append(f"{self.op.kind} {self.op.name!r}" if self.place else str(self.op))
        return ": ".join([*where, self.cause])

    def _whole(self) -> str:
        gap = "\n" if "\n" in self.cause else " "
        return f"{self.statement}{gap}{self.remedy}" if self.remedy else self.statement

    def __str__(self) -> str:
        return "\n".join(map(printable, self._whole().split("\n")))


class ModelError(OffchipError):
    """A model's file is missing, damaged or inconsistent."""


class UnsupportedError(OffchipError):
    """The model is sound, but uses something that offchip cannot run."""


class InputError(OffchipError):
    """An input or an option does not fit the model."""


class RunFailure(InputError):
    """The inputs are of the kind that the model declares, but it fails on them."""

    def _whole(self) -> str:
        return f"the model failed on these inputs: {super()._whole()}"


class VerificationError(OffchipError):
    """A new model would not load, or gives other results than its source. It was not written.

    Attributes:
        report: What the function would have returned, with the figures.
    """

    def __init__(self, *args: object, report: object = None) -> None:
        super().__init__(*args)
        self.report = report


class ModelWarning(UserWarning):
    """What a model's results rest on, such as random weights or a guessed layout."""


class EngineWarning(UserWarning):
    """The model runs, but not on the engine or the provider that it should."""


@contextmanager
def as_runtime_error(preface: str = "") -> Iterator[None]:
    """coremltools and its users expect no error of Apple's libraries but RuntimeError."""
    try:
        yield
    except OffchipError as error:
        raise RuntimeError(f"{preface}{error}") from error


def printable(text: str) -> str:
    """Escape control characters, so that text from a model cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def brief(text: str) -> str:
    """Quote text from a file, which may be of any length."""
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known name is close."""
    close = get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
