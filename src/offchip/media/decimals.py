"""Numbers as spreadsheets write them, in any country: 1,234.5 or 1.234,5 or 1'234.5."""

import re
from collections.abc import Iterable
from typing import Literal

from offchip.errors import InputError, brief
from offchip.media.literals import Number, parse_number

Mark = Literal[".", ","]  # what comes before the decimals
Cell = tuple[int, str]  # its line, and its text

_GAPS = "'\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_MINUS = "\N{MINUS SIGN}"
_MISSING = re.compile(r"(?i:n/?a|null|none)|[-?]|#N/?[AV]|#[\w/]+[!?]")
_OTHER = {".": ",", ",": "."}
_PLAIN = {mark: re.compile(rf"-?\d{{1,18}}([{mark}]\d+)?", re.ASCII) for mark in _OTHER}
_GROUPED = {
    mark: re.compile(rf"[-+{_MINUS}]?[1-9]\d?\d?([{other}{_GAPS}]\d\d\d)+([{mark}]\d*)?")
    for mark, other in _OTHER.items()
}


def number_in(text: str, mark: Mark) -> Number | None:
    if plain := _PLAIN[mark].fullmatch(text):  # most cells are, and a table may have millions
        return float(text.replace(mark, ".")) if plain[1] else int(text)
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(f"[{_OTHER[mark]}{_GAPS}]", "", text)
    return None if _OTHER[mark] in text else parse_number(text.replace(mark, "."))


def with_tight_groups(text: str) -> str:
    """For text in which a space between digits can only group thousands."""
    return re.sub(r"(?<=\d) (?=\d{3})", "\N{NO-BREAK SPACE}", text) if " " in text else text


def is_missing(text: str) -> bool:
    """Whether a cell says that it has no number, as NA and #N/A do."""
    return _MISSING.fullmatch(text) is not None


def is_number(text: str) -> bool:
    return number_in(text, ".") is not None or number_in(text, ",") is not None


def decimal_mark(cells: Iterable[Cell], label: str, *, trusts_points: bool) -> Mark:
    """The mark of a whole table. A cell such as 0,5 shows it, and one such as 1,234 does not.

    With `trusts_points`, 1.234 is a little over one unless some cell shows otherwise.
    """
    shown: dict[Mark, Cell] = {}
    doubtful: Cell | None = None
    for line, text in cells:
        if ("," not in text or "," in shown) and ("." not in text or "." in shown):
            continue
        by_point, by_comma = number_in(text, "."), number_in(text, ",")
        if (by_point is None) != (by_comma is None):
            shown.setdefault("," if by_point is None else ".", (line, text))
        elif by_point != by_comma and ("," in text or not trusts_points):
            doubtful = doubtful or (line, text)
    if len(shown) > 1:
        (point_line, point), (line, comma) = shown["."], shown[","]
        raise InputError(
            f"{brief(comma)} has a decimal comma, but {brief(point)} on line {point_line} has a"
            " decimal point.",
            remedy="Use one of them throughout.",
            file=label,
            place=line,
        )
    if doubtful and not shown:
        line, text = doubtful
        raise InputError(
            f"{brief(text)} may be {number_in(text, '.')} or {number_in(text, ',')}.",
            remedy="Save the file without separators of thousands, or with more decimals.",
            file=label,
            place=line,
        )
    return next(iter(shown), ".")
