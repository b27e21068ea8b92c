"""Which elements of an axis stand for a place between them, or past its ends."""

from offchip.formats.coreml.raising.integers import NATURAL, promise
from offchip.formats.coreml.raising.shapes import real
from offchip.graph.builder import Builder
from offchip.graph.value import Value


def shares(g: Builder, t: Value, mode: str, a: float = -0.75) -> dict[int, Value]:
    """For a place that lies `t` past an element: the share of each neighbour, by steps from that.

    `a` is the coefficient of the cubic.
    """
    if mode == "nearest":
        return {0: real(g, 1)}
    if mode == "linear":
        return {0: 1 - t, 1: t}
    if mode != "cubic":
        raise ValueError(f"there is no mode {mode!r}")

    def near(distance: Value) -> Value:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1

    def far(distance: Value) -> Value:
        return (((distance - 5) * distance + 8) * distance - 4) * a

    return {-1: far(1 + t), 0: near(t), 1: near(1 - t), 2: far(2 - t)}


def continued(g: Builder, places: Value, size: Value, mode: str) -> Value:
    """The element that each place repeats. In any mode but these three, it is the nearest."""
    if mode == "wrap":
        found = g.Mod(places, size)
    elif mode == "reflection":  # about the outermost elements
        found = (size - 1) - g.Abs(g.Mod(places, g.Max(2 * size - 2, 1)) - (size - 1))
    elif mode == "symmetric":  # about their outer edges
        turned = g.Mod(places, 2 * size)
        found = g.Min(turned, 2 * size - 1 - turned)
    else:
        found = g.Min(g.Max(places, 0), size - 1)
    return promise(found, NATURAL)
