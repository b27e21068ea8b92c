"""Computes one panel of a product's right side: decoded, widened, gathered or transposed."""

from offchip.engines.fused.codegen.emit import Reg
from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.rows import Cursor, Row, first_lanes
from offchip.engines.fused.schedule.steps import Product
from offchip.engines.fused.schedule.tensors import View
from offchip.graph.sizes import Size, count, nominal


def fill_panel(k: Kernel, product: Product, index: Reg, columns: Reg, total: Size) -> Reg:
    """Panel `index`, as floats in scratch memory. It has `columns` of the `total` columns."""
    right, lead = product.right, product.batch + 1
    width, depth = nominal(right.shape[-1]), count(right.shape[lead:-1])
    panel = k.reserve((depth + k.target.lanes) * width * 4)
    strided = [view for view in right.views if view.strides[-1] not in (0, 1)]
    if product.ragged and strided and all(view.strides[lead] == 1 for view in strided):
        _by_columns(k, product, index, columns, panel)
    elif not product.ragged or (isinstance(total, int) and total % width == 0):
        _by_rows(k, product, index, None, panel)
    else:
        with k.when(columns.equals(width)):
            _by_rows(k, product, index, None, panel)
        with k.when(columns < width):
            _by_rows(k, product, index, columns, panel)
    return panel


def _by_rows(k: Kernel, product: Product, index: Reg, columns: Reg | None, panel: Reg) -> None:
    right, lead, lanes = product.right, product.batch + 1, k.target.lanes
    shape, width = right.shape, nominal(right.shape[-1])
    with k.loop(0, k.size(count(shape[lead:-1]))) as level:

        def start(view: View) -> Reg:
            down = k.distance(shape[lead:-1], view.strides[lead:-1], level) * item_bytes(view)
            return k.address(view, shape[:lead], view.strides[:lead], index) + down

        row = Row(k, [right.expr], start)
        for column in range(0, width, lanes):
            mask = columns and first_lanes(columns - column, lanes)
            x = row.value(right.expr, Cursor(k.integer(column), lanes, mask, {}))
            (panel + (level * width + column) * 4).store(x.spread(lanes))


def _by_columns(k: Kernel, product: Product, index: Reg, columns: Reg, panel: Reg) -> None:
    """Read along the depth, where elements are neighbours, and turn squares over in registers."""
    lead, lanes = product.batch + 1, k.target.lanes
    right = product.right.permuted([*range(lead), lead + 1, lead])
    width, depth = nominal(right.shape[-2]), right.shape[-1]
    square = k.reserve(lanes * lanes * 4)
    with k.loop(0, width, lanes) as first, k.loop(0, k.size(depth), lanes) as level:
        even = isinstance(depth, int) and depth % lanes == 0
        mask = None if even else first_lanes(k.size(depth) - level, lanes)
        with k.loop(0, lanes) as i:
            column = (first + i).at_most(columns - 1)  # the last column stands in for the padding

            def start(view: View) -> Reg:
                aside = column * k.size(view.strides[lead]) * item_bytes(view)
                return k.address(view, right.shape[:lead], view.strides[:lead], index) + aside

            x = Row(k, [right.expr], start).value(right.expr, Cursor(level, lanes, mask, {}))
            (square + i * (lanes * 4)).store(x.spread(lanes))
        vectors = [(square + i * lanes * 4).load("float", lanes) for i in range(lanes)]
        for row, x in enumerate(_transposed(vectors)):
            (panel + ((level + row) * width + first) * 4).store(x)


def _transposed(rows: list[Reg]) -> list[Reg]:
    """Exchange each bit of the row's number with that bit of the lane's."""
    lanes, bit = len(rows), 1
    while bit < lanes:
        low = [lanes + i - bit if i & bit else i for i in range(lanes)]
        high = [lanes + i if i & bit else i + bit for i in range(lanes)]
        rows = [
            rows[r & ~bit].shuffled(high if r & bit else low, rows[r | bit]) for r in range(lanes)
        ]
        bit *= 2
    return rows
