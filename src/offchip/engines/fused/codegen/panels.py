"""Makes one panel of a right side that is no weight: computed, gathered or transposed."""

from typing import NamedTuple

from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.rows import Row
from offchip.engines.fused.codegen.spans import Span, first_lanes
from offchip.engines.fused.llvm.assembly import Reg
from offchip.engines.fused.primitives.gemm import Gemm
from offchip.engines.fused.schedule.tensors import View
from offchip.graph.sizes import Size, count


class Columns(NamedTuple):
    """Those of one panel of B."""

    panel: Reg  # counted over the whole batch
    number: Reg


def panel_bytes(f: Kernel, gemm: Gemm) -> Size:
    """As floats, with room for the rows past K that a transposition writes."""
    rows = count(gemm.panels.shape[gemm.batch_axes + 1 : -1]) + f.target.lanes
    return rows * gemm.panel_width * 4


def fill_panel(f: Kernel, gemm: Gemm, wanted: Columns, panel: Reg) -> None:
    """Write these columns to `panel`, as floats."""
    k_axis, width = gemm.batch_axes + 1, gemm.panel_width
    index, columns = wanted
    strided = [view for view in gemm.panels.views if view.strides[-1] not in (0, 1)]
    if strided and all(view.strides[k_axis] == 1 for view in strided):
        _by_columns(f, gemm, index, columns, panel)
    elif isinstance(gemm.n, int) and gemm.n % width == 0:
        _by_rows(f, gemm, index, None, panel)
    else:
        with f.when(columns.equals(width)):
            _by_rows(f, gemm, index, None, panel)
        with f.when(columns < width):
            _by_rows(f, gemm, index, columns, panel)


def _by_rows(f: Kernel, gemm: Gemm, index: Reg, columns: Reg | None, panel: Reg) -> None:
    """Without `columns`, the whole width may be read."""
    b, k_axis, width, lanes = gemm.panels, gemm.batch_axes + 1, gemm.panel_width, f.target.lanes
    k_shape = b.shape[k_axis:-1]
    with f.loop(0, f.size(count(k_shape))) as k:

        def start(view: View) -> Reg:
            down = f.distance(k_shape, view.strides[k_axis:-1], k) * item_bytes(view)
            return f.address(view, b.shape[:k_axis], view.strides[:k_axis], index) + down

        row = Row(f, [b.expr], start)
        for column in range(0, width, lanes):
            mask = None if columns is None else first_lanes(columns - column, lanes)
            x = row.evaluate(b.expr, Span(f.integer(column), lanes, mask))
            (panel + (k * width + column) * 4).store(x)


def _by_columns(f: Kernel, gemm: Gemm, index: Reg, columns: Reg, panel: Reg) -> None:
    """Read along K, where elements are neighbours, and turn squares over in registers."""
    outer, width, lanes = gemm.batch_axes + 1, gemm.panel_width, f.target.lanes
    b = gemm.panels.permuted([*range(outer), outer + 1, outer])  # (*batch, panel, column, K)
    whole_vectors = isinstance(gemm.k, int) and gemm.k % lanes == 0
    square = f.reserve(lanes * lanes * 4)
    with f.loop(0, width, lanes) as first, f.loop(0, f.size(gemm.k), lanes) as k:
        mask = None if whole_vectors else first_lanes(f.size(gemm.k) - k, lanes)
        with f.loop(0, lanes) as i:
            column = (first + i).at_most(columns - 1)  # the last column stands in for the padding

            def start(view: View) -> Reg:
                aside = column * f.size(view.strides[outer]) * item_bytes(view)
                return f.address(view, b.shape[:outer], view.strides[:outer], index) + aside

            x = Row(f, [b.expr], start).evaluate(b.expr, Span(k, lanes, mask))
            (square + i * (lanes * 4)).store(x)
        vectors = [(square + i * lanes * 4).load("float", lanes) for i in range(lanes)]
        for row, x in enumerate(_transposed(vectors)):
            (panel + ((k + row) * width + first) * 4).store(x)


def _transposed(rows: list[Reg]) -> list[Reg]:
    """Exchange each bit of the row's number with that bit of the lane's."""
    lanes, bit = len(rows), 1
    while bit < lanes:
        # Of two rows that differ in this bit, the lanes that each takes from both.
        to_first = [lanes + i - bit if i & bit else i for i in range(lanes)]
        to_second = [lanes + i if i & bit else i + bit for i in range(lanes)]
        exchanged = []
        for number in range(lanes):
            first, second = rows[number & ~bit], rows[number | bit]
            exchanged.append(first.shuffled(to_second if number & bit else to_first, second))
        rows, bit = exchanged, 2 * bit
    return rows
