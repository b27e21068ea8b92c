"""The kernel for a matrix product and whatever has been fused after it.

A unit of work is one block of rows times one panel. The block stays in the second-level cache
while the panels pass, and each tile of sums goes through the step's expressions while it is still
in the first.
"""

from offchip.engines.fused.codegen import tiles
from offchip.engines.fused.codegen.emit import Reg
from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.panels import fill_panel
from offchip.engines.fused.codegen.rows import Row
from offchip.engines.fused.runtime.program import LINE
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import View
from offchip.graph.sizes import Size, ceil_divide, count, maximum, minimum, nominal
from offchip.graph.views import runs

_BLOCK_BYTES = 192 * 1024
_BLOCK_ROWS = 48, 128  # the least and the most


class ProductKernel:
    def __init__(self, k: Kernel, step: Step) -> None:
        assert step.product and step.product.left.view
        self.k, self.step, self.product = k, step, step.product
        self.left, self.right = step.product.left.view, step.product.right
        self.outer, self.columns = step.shape[:-1], step.shape[-1]
        self.batch = step.shape[: step.product.batch]
        self.rows = count(self.outer[len(self.batch) :])
        self.width = nominal(self.right.shape[-1])
        self.depth = count(self.right.shape[len(self.batch) + 1 : -1])
        self.pairs = item_bytes(self.left) == 2
        packed = self.right.view.buffer if self.product.packed and self.right.view else None
        format = "pairs" if self.pairs else packed.dtype.name if packed else "float32"
        vectors = self.width // k.target.lanes
        self.tile = tiles.Tile(tiles.most_rows(k.target, vectors), vectors, format)
        self.step_bytes = self.tile.step_bytes(k.target.lanes)
        self.sums = k.reserve(self.tile.rows * self.width * 4)

    def emit(self) -> None:
        k, height = self.k, self.tile.rows
        panels, block = self.right.shape[len(self.batch)], self._block_rows()
        blocks = ceil_divide(self.rows, block)
        k.units = count(self.batch) * blocks * panels
        k.work = count(self.outer) * panels * self.tile.vectors * (self.depth + 16)
        if not self.product.packed:
            k.work += k.units * self.tile.vectors * self.depth * 4
        with k.loop(k.begin, k.end) as unit:
            panel, rest = unit % k.size(panels), unit // k.size(panels)
            batch, first = rest // k.size(blocks), rest % k.size(blocks) * k.size(block)
            rows = (k.size(self.rows) - first).at_most(k.size(block))
            first += batch * k.size(self.rows)
            columns = (k.size(self.columns) - panel * self.width).at_most(self.width)
            index = batch * k.size(panels) + panel
            weights = self._panel(index, columns)
            # The tiles of this block share out the prefetching of the next panel.
            steps = k.size(self.depth) // (2 if self.pairs else 1)
            pace = k.integer(self.step_bytes) // ((rows + (height - 1)) // height)
            pace = (pace + 1).at_most(self.step_bytes // 2) if self.product.packed else k.integer(0)
            following = weights + steps * self.step_bytes if self.product.packed else weights
            with k.loop(0, rows, height) as done:
                row, count_here = first + done, (rows - done).at_most(height)
                with k.loop(row, row + count_here) as each:
                    self._prefetch_operands(each, panel)
                ahead = following + done // height * steps * pace
                self._multiply(row, count_here, weights, ahead, pace)
                with k.loop(0, count_here) as i:
                    self._finish(row + i, panel, columns, self.sums + i * (self.width * 4))

    def _block_rows(self) -> Size:
        """Blocks are alike in size, and even in number, so that threads can take whole ones."""
        fitting = _BLOCK_BYTES // (max(nominal(self.depth), 1) * item_bytes(self.left))
        most = min(max(fitting, _BLOCK_ROWS[0]), _BLOCK_ROWS[1]) * (1 if self.product.packed else 2)
        blocks = minimum(ceil_divide(self.rows, 2 * most) * 2, ceil_divide(self.rows, most) * 2 - 1)
        return (
            maximum(ceil_divide(self.rows, maximum(blocks, 1) * self.tile.rows), 1) * self.tile.rows
        )

    def _panel(self, index: Reg, columns: Reg) -> Reg:
        if not self.product.packed:
            return fill_panel(self.k, self.product, index, columns, self.columns)
        view, lead = self.right.view, len(self.batch) + 1
        assert view
        return self.k.address(view, self.right.shape[:lead], view.strides[:lead], index)

    def _multiply(self, row: Reg, rows: Reg, panel: Reg, ahead: Reg, pace: Reg) -> None:
        """Sum over the depth, in as many runs as the left side has it in."""
        k, lead, most = self.k, len(self.outer), self.tile.rows
        strides = self.left.strides
        starts = [k.address(self.left, self.outer, strides[:lead], row + i) for i in range(most)]
        parts = runs(self.product.left.shape[lead:], strides[lead:])
        length = parts.pop()[0] if parts and parts[-1][1] == 1 else 1
        shape, spacing = tuple(n for n, _ in parts), tuple(stride for _, stride in parts)
        steps = k.size(length) // (2 if self.pairs else 1)
        chunk = k.integer(tiles.MOST_PAIRS if self.pairs else tiles.MOST_FLOATS)
        heights = {most, self.rows % most} if isinstance(self.rows, int) else range(most + 1)
        with k.loop(0, k.size(count(shape))) as part, k.loop(0, steps, chunk) as skipped:
            done = part * steps + skipped
            moved = (k.distance(shape, spacing, part) + skipped) * 4
            shared = [self.sums, done > 0, (steps - skipped).at_most(chunk)]
            shared += [panel + done * self.step_bytes, ahead + done * pace, pace]
            for height in sorted(heights):
                if height and (not isinstance(self.rows, int) or height <= self.rows):
                    tile = self.tile._replace(rows=height)
                    k.tiles.add(tile)
                    with k.when(rows.equals(height)):
                        k.call(tile.name, "void", 1, shared + [x + moved for x in starts[:height]])

    def _start(self, view: View, row: Reg, panel: Reg) -> Reg:
        skipped = panel * self.width * self.k.size(view.strides[-1]) * item_bytes(view)
        return self.k.address(view, self.outer, view.strides[:-1], row) + skipped

    def _prefetch_operands(self, row: Reg, panel: Reg) -> None:
        """What `_finish` reads and writes lies in short pieces, which hardware does not foresee."""
        for node in self.step.nodes:
            view = node.view
            if view and view.buffer and view.strides[-1] == 1 and any(view.strides[:-1]):
                for line in range(0, self.width * item_bytes(view), LINE):
                    (self._start(view, row, panel) + line).prefetch(write=node.op == "store")

    def _finish(self, row: Reg, panel: Reg, columns: Reg, sums: Reg) -> None:
        finishing = Row(self.k, self.step.stores, lambda view: self._start(view, row, panel))
        together = 1 if self.tile.vectors % 2 else 2  # two vectors hide each other's latency
        finishing.run(columns, together * self.k.target.lanes, self.columns, sums)
