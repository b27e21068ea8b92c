"""Sizes, times and counts as people read them."""

from collections.abc import Sequence


def in_bytes(count: float) -> str:
    return _scaled(count, ("bytes", "kB", "MB", "GB", "TB"))


def in_flops(count: float) -> str:
    return _scaled(count, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"))


def in_time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def one_line(text: str, width: int = 100) -> str:
    """Free text on one line of bounded length."""
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."


def _scaled(count: float, units: Sequence[str]) -> str:
    power = sum(count >= 1000**step for step in range(1, len(units)))
    return f"{count / 1000**power:.{1 if power else 0}f} {units[power]}"
