"""Arrays as native code sees them."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from offchip.engines.fused.runtime.executable import LINE
from offchip.spec import Array

_first_byte: Callable[[Any], ctypes.c_char] = ctypes.c_char.from_buffer


def address(x: Array) -> int:
    try:
        return ctypes.addressof(_first_byte(x))  # a third of the time of `x.ctypes`
    except (TypeError, ValueError):  # it is read-only or empty
        return int(x.ctypes.data)


def aligned(size: int) -> Array:
    """Bytes that start on a cache line."""
    spacious = np.empty(size + LINE, np.uint8)
    start = -address(spacious) % LINE
    return spacious[start : start + size]
