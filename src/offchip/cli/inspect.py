from functools import partial

from offchip.cli import console, options
from offchip.formats.base import DescribeRequest
from offchip.formats.table import find, format_of


def inspect(
    model: options.ModelPath,
    function: options.Function = None,
    shapes: options.Shapes = None,
    json: options.Json = False,
) -> None:
    """Show a model's interface, ops, weights and FLOPs.

    The weights need not be there.
    """
    request = DescribeRequest(function, partial(options.parse_shapes, shapes), console.warn)
    description = format_of(find(model)).describe(request)
    if json:
        console.show_json(description.facts)
    else:
        for table in description.tables:
            console.show_table(*table)
