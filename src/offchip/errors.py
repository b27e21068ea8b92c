"""One family of errors for everything that a user can cause, and helpers to word them."""

from collections.abc import Iterable
from difflib import get_close_matches


class OffchipError(Exception):
    """Base of every error that a user can cause. Its message is safe to print on a terminal."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class ModelError(OffchipError):
    """A model's file is missing, damaged or inconsistent."""


class UnsupportedError(OffchipError):
    """The model is sound, but uses something that offchip cannot run."""


class InputError(OffchipError):
    """An input or an option does not fit the model."""


class ModelWarning(UserWarning):
    """What a model's results rest on, such as random weights or a guessed layout."""


def printable(text: str) -> str:
    """Escape control characters, so that text from a model cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known name is close."""
    close = get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
