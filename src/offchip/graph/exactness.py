"""Which results need no rounding, because their op only chooses among its operands' elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from offchip.graph.folding import MOVES
from offchip.graph.value import Value

_FIRST, _ALL = slice(0, 1), slice(None)
# The operands whose elements reach the result unchanged.
_SOURCES = {
    **dict.fromkeys(MOVES, _FIRST),
    **dict.fromkeys(("Compress", "DepthToSpace", "GatherElements", "GatherND"), _FIRST),
    **dict.fromkeys(("Relu", "SpaceToDepth", "Trilu"), _FIRST),
    **dict.fromkeys(("Clip", "Concat", "Max", "Min"), _ALL),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Where": slice(1, 3),
}


def inherited_fit(
    op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any]
) -> np.dtype[Any] | None:
    """A narrow type that holds every element of the node's result exactly, if one is known."""
    if op_type not in _SOURCES or attributes.get("reduction") in ("add", "mul"):
        return None
    sources = [x for x in inputs[_SOURCES[op_type]] if x is not None]
    narrow = (x.fits for x in sources if x.fits is not None and x.fits.itemsize < 4)
    dtype = next(narrow, None)
    return dtype if dtype is not None and all(_holds(dtype, x) for x in sources) else None


def _holds(dtype: np.dtype[Any], x: Value) -> bool:
    if x.fits is not None and x.fits == dtype:
        return True
    with np.errstate(all="ignore"):
        return (known := x.known) is not None and np.array_equal(known.astype(dtype), known)
