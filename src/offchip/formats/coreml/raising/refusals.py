"""Collects all that cannot be converted, so that the user hears of it at once."""

from collections import defaultdict

from offchip.base.origin import Origin
from offchip.errors import UnsupportedError, brief
from offchip.formats.coreml.raising.registry import RAISERS
from offchip.formats.onnx.read import all_nodes
from offchip.formats.onnx.replay import is_copied
from offchip.formats.onnx.source import OnnxSource
from offchip.graph.source import Source

_MOST_SHOWN = 40


def with_the_rest(error: UnsupportedError, source: Source) -> UnsupportedError:
    """A source that cannot be lowered is not walked, so its other faults are told by name alone."""
    if not isinstance(source, OnnxSource):
        return error
    kinds = {node.op_type for node in all_nodes(source.file.proto) if is_copied(node)}
    if not (lacking := sorted(kinds - RAISERS.keys())):
        return error
    cause = f"{error.statement} Nor can it convert {', '.join(lacking)}."
    return UnsupportedError(cause, remedy=error.remedy, file=error.file)


class Refusals:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._names)

    def add(self, origin: Origin, reason: str) -> None:
        self._names[origin.kind, reason.rstrip(".")][origin.name] = None

    def error(self, file: str) -> UnsupportedError:
        lines = []
        for (kind, reason), (first, *others) in self._names.items():
            more = f" and {len(others):,} more" if others else ""
            lines.append(f"  {kind} {brief(first)}{more}: {reason}.")
        if left_out := lines[_MOST_SHOWN:]:
            lines[_MOST_SHOWN:] = [f"  And {len(left_out):,} more."]
        heading = f"{file} cannot be converted to Core ML:"
        return UnsupportedError("\n".join([heading, *lines]), file=file)
