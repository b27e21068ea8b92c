"""How attention's operands are made: scaled, transposed, and with heads that are repeated."""

from typing import NamedTuple, Self

from offchip.graph.nodes import permutation
from offchip.graph.rewrites.ops import AnyReshape, Expand, Gather, Reshape, Tile, Transpose
from offchip.graph.rewrites.patterns import Ints, Number, Var, once
from offchip.graph.rewrites.recognisers.recogniser import Nodes
from offchip.graph.value import Value


class Heads(NamedTuple):
    """A tensor whose axes, taken in the order `perm`, are [..., heads, tokens, width]."""

    x: Value
    perm: tuple[int, ...]

    @classmethod
    def of(cls, x: Value, *, swapped: bool = False) -> Self:
        """`swapped` says that `x` is [..., width, tokens]."""
        *batch, rows, columns = range(x.rank)
        return cls(x, (*batch, columns, rows) if swapped else (*batch, rows, columns))

    @property
    def is_in_order(self) -> bool:
        return self.perm == tuple(range(self.x.rank))


x = Var("x")
_SCALED = once(x * Number("scale"))
_TRANSPOSED = Transpose(x, ...)
# PyTorch transposes keys with their batch and heads joined.
_TRANSPOSED_FLAT = Reshape(Transpose(AnyReshape(x, ...).named("flat"), perm=[0, 2, 1]), ...)
_COPIED = Reshape((Expand | Tile)(AnyReshape(x, ...).named("single"), ...).named("copies"), ...)
_GATHERED = Gather(x, Ints("chosen"), axis=Var("axis"))


def unscaled(heads: Heads) -> tuple[Heads, float, Nodes]:
    """The operand before its scale, and before its transposes until its axes are in order."""
    scale, nodes = 1.0, Nodes()
    while True:
        if match := _SCALED.match(heads.x):
            heads, scale, passed = heads._replace(x=match["x"]), scale * match["scale"], match.nodes
        elif not heads.is_in_order and (earlier := _untransposed(heads)):
            heads, passed = earlier
        else:
            return heads, scale, nodes
        nodes = (*passed, *nodes)


def ungrouped(heads: Heads) -> tuple[Heads, int]:
    """The operand before each of its heads was repeated in place, and how many times each was."""
    fewest, repeats = heads, 1
    while len(heads.perm) > 2:
        if fewer := _unrepeated(heads):
            heads = fewest = fewer[0]
            repeats *= fewer[1]
        elif earlier := _untransposed(heads):
            heads = earlier[0]
        else:
            break
    return fewest, repeats


def _untransposed(heads: Heads) -> tuple[Heads, Nodes] | None:
    y = heads.x
    if match := _TRANSPOSED.match(y):
        order = tuple(permutation(match.nodes[0]))
    elif (match := _TRANSPOSED_FLAT.match(y)) and _swaps_last_two(match["x"], match["flat"], y):
        order = Heads.of(y, swapped=True).perm
    else:
        return None
    return Heads(match["x"], tuple(order[axis] for axis in heads.perm)), match.nodes


def _swaps_last_two(x: Value, flat: Value, y: Value) -> bool:
    batch, matrix = x.dims[:-2], x.dims[-2:]
    return flat.dims[1:] == matrix and y.dims == (*batch, *reversed(matrix))


def _unrepeated(heads: Heads) -> tuple[Heads, int] | None:
    y, axis, count = heads.x, heads.perm[-3], None
    if match := _COPIED.match(y):
        count = _copies(match["x"], match["single"], match["copies"], y, axis)
    elif (match := _GATHERED.match(y)) and match["axis"] % match["x"].rank == axis:
        count = _runs(match["chosen"], match["x"], y, axis)
    return (heads._replace(x=match["x"]), count) if match and count else None


def _copies(x: Value, single: Value, copies: Value, y: Value, axis: int) -> int | None:
    """n, if [a, h, b] becomes [a, h, 1, b], then [a, h, n, b], and then [a, h * n, b]."""
    if not x.rank == y.rank == copies.rank - 1:
        return None
    before, size, after = x.dims[:axis], x.dims[axis], x.dims[axis + 1 :]
    if not isinstance(count := copies.dims[axis + 1], int):
        return None
    fits = (
        single.dims == (*before, size, 1, *after)
        and copies.dims == (*before, size, count, *after)
        and y.dims == (*before, y.dims[axis], *after)
    )
    return count if fits else None


def _runs(chosen: list[int], x: Value, y: Value, axis: int) -> int | None:
    """n, if the heads that are chosen are 0, 1, 2 and so on, each n times."""
    if x.rank != y.rank or not isinstance(size := x.dims[axis], int) or not size:
        return None
    count = len(chosen) // size
    return count if chosen == [head for head in range(size) for _ in range(count)] else None
