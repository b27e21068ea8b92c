"""Numbers and lists as people type them: 0.5, true, -inf, [1, 2], [[1 2] [3 4]]."""

import re
import unicodedata
from typing import Any

import numpy as np

from offchip.base import limits
from offchip.errors import InputError
from offchip.spec import Array

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)|true|false")
_SPELLINGS = str.maketrans({"\N{MINUS SIGN}": "-", "(": "[", ")": "]"})


def parse_literal(text: str) -> Array | None:
    """The value that `text` spells, or None if it is not meant as one."""
    # Quotes are still there when the shell is cmd.exe.
    plain = unicodedata.normalize("NFKC", text).translate(_SPELLINGS).lower().strip(" \t\r\n'\"")
    if _NUMBER.fullmatch(plain):
        return np.asarray(_number(plain))
    if plain.startswith("["):
        return _array(plain, text)
    if all(_NUMBER.fullmatch(item) for item in re.split(r"\s*[,;]\s*|\s+", plain)):
        raise InputError(
            f"{text!r} could be one number or several.",
            remedy="Write a number with a decimal point and no separators, as in 1000.5, and a"
            " list in brackets, as in [1, 2].",
        )
    return None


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
        elif _NUMBER.fullmatch(token):
            open_lists[-1].append(_number(token))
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


def _number(token: str) -> bool | int | float:
    if token in ("true", "false"):
        return token == "true"
    return int(token) if re.fullmatch(r"[-+]?\d{1,18}", token) else float(token)
