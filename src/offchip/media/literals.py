"""Numbers and lists as people type them: 0.5, true, -inf, [1, 2], [[1 2] [3 4]]."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from offchip.base import limits
from offchip.errors import InputError
from offchip.spec import Array

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)|true|false")
_INTEGER = re.compile(r"[-+]?\d{1,18}")  # which fits in 64 bits
_SPELLINGS = str.maketrans({"\N{MINUS SIGN}": "-", "(": "[", ")": "]"})


Number = bool | int | float


@dataclass(frozen=True)
class Numbers:
    """Values that were written as text. Unlike a saved array, they need not spell out a shape."""

    array: Array


def parse_number(text: str) -> Number | None:
    plain = _plain(text)
    if not _NUMBER.fullmatch(plain):
        return None
    if plain in ("true", "false"):
        return plain == "true"
    return int(plain) if _INTEGER.fullmatch(plain) else float(plain)


def parse_literal(text: str) -> Numbers | None:
    """The value that `text` spells, or None if it is not meant as one."""
    # Quotes are still there when the shell is cmd.exe.
    plain = _plain(text).strip(" \t\r\n'\"")
    if (number := parse_number(plain)) is not None:
        return Numbers(np.asarray(number))
    if plain.startswith("["):
        return Numbers(_array(plain, text))
    if all(_NUMBER.fullmatch(item) for item in re.split(r"\s*[,;]\s*|\s+", plain)):
        raise InputError(
            f"{text!r} could be one number or several.",
            remedy="Write a number with a decimal point and no separators, as in 1000.5, and a"
            " list in brackets, as in [1, 2].",
        )
    return None


def _plain(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    return text.translate(_SPELLINGS).lower()


def _array(plain: str, text: str) -> Array:
    def refusal(cause: str) -> InputError:
        shown = text if len(text) <= 60 else text[:57] + "..."
        return InputError(f"cannot read the list {shown!r}: {cause}.")

    if re.search(r"[\[,]\s*,", plain):
        raise refusal("an item is empty")
    open_lists: list[list[Any]] = [[]]
    for token in re.findall(r"[\[\]]|[^\s,\[\]]+", plain):
        if token == "[":
            open_lists.append([])
            if len(open_lists) > limits.RANK + 1:
                raise refusal(f"it has more than {limits.RANK} axes")
        elif token == "]":
            if len(open_lists) == 1:
                raise refusal("a ']' has no '['")
            finished = open_lists.pop()
            open_lists[-1].append(finished)
        elif (number := parse_number(token)) is not None:
            open_lists[-1].append(number)
        else:
            raise refusal(f"{token!r} is not a number")
    if len(open_lists) > 1:
        raise refusal("a ']' is missing. If the list has spaces, put it in quotes")
    if len(open_lists[0]) > 1:
        raise refusal("something follows its last ']'")
    try:
        return np.array(open_lists[0][0])
    except ValueError:
        raise refusal("its rows differ in length") from None
