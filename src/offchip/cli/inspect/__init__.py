"""The `inspect` command. Each kind of model has a module here, with `describe` and `show`."""

from importlib import import_module

from offchip.cli import console, options
from offchip.locate.paths import format_of, locate

_MODULES = {"coreml": "coreml", "meta": "ryzen", "onnx": "ryzen", "report": "report"}


def inspect(
    model: options.ModelPath,
    function: options.Function = None,
    shapes: options.Shapes = None,
    json: options.Json = False,
) -> None:
    """Show a model's interface, ops, weights and FLOPs.

    The weights need not be there.
    """
    path = locate(model)
    kind = import_module(f"{__name__}.{_MODULES[format_of(path)]}")
    facts = kind.describe(path, function, shapes)
    if json:
        console.show_json(facts)
    else:
        kind.show(facts)
