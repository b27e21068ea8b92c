"""The `inspect` command. Each kind of model has a module here, with `describe` and `show`."""

from offchip.cli import console, options
from offchip.locate import locate


def inspect(
    model: options.ModelPath,
    function: options.Function = None,
    shapes: options.Shapes = None,
    json: options.Json = False,
) -> None:
    """Show a model's interface, ops, weights and FLOPs.

    The weights need not be there.
    """
    from offchip.cli.inspect import coreml as kind

    facts = kind.describe(locate(model), function, shapes)
    if json:
        console.show_json(facts)
    else:
        kind.show(facts)
