"""How a program's ops are joined, with the types that the file declares."""

from collections.abc import Iterable

from offchip.base.origin import Origin
from offchip.checks.wiring import Wiring
from offchip.formats.coreml.checks.sites import Site, Tensor, is_constant
from offchip.formats.coreml.mil.program import TensorType
from offchip.formats.coreml.mil.tensors import show_tensor
from offchip.formats.coreml.scope import origin


def program_wiring(program: Iterable[Site]) -> Wiring:
    """Each result of an op stands by itself, as it does in a trace."""
    wiring = Wiring()
    for site in program:
        if is_constant(site.operation):
            continue
        operands = [x for x in site.operands if not x.is_constant]
        for x in (*operands, *site.results):
            wiring.results[_origin(x)] = (
                show_tensor(x.type) if isinstance(x.type, TensorType) else ""
            )
        wiring.results.setdefault(site.origin, "")
        for reader in dict.fromkeys([site.origin, *map(_origin, site.results)]):
            for x in operands:
                wiring.connect(_origin(x), reader)
    return wiring


def _origin(x: Tensor) -> Origin:
    if x.producer is None:
        return Origin("input", x.name)
    return x.producer.origin or origin(x.producer)._replace(name=x.name)
