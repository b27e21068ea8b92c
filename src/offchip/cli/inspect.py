from functools import partial
from typing import Annotated

from typer import Option

from offchip.cli import console, options
from offchip.formats.base import DescribeRequest, Format
from offchip.formats.description import Description, Table
from offchip.formats.table import find, format_of
from offchip.spec import show_shape


def inspect(
    model: options.ModelPath,
    function: options.Function = None,
    shapes: options.Shapes = None,
    tensors: Annotated[
        bool, Option("--tensors", help="List the tensors that `run -o NAME=FILE` can read.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show a model's interface, ops, weights and FLOPs.

    The weights need not be there.
    """
    request = DescribeRequest(function, partial(options.parse_shapes, shapes), console.warn)
    found = format_of(find(model))
    description = _tensors(found, function) if tensors else found.describe(request)
    if json:
        console.show_json(description.facts)
    else:
        for table in description.tables:
            console.show_table(*table)


def _tensors(found: Format, function: str | None) -> Description:
    known = found.open(function, random_weights=True).intermediates()
    computed = {name: op for name, op in known.origins.items() if known[name].weight is None}
    facts = [
        {"name": name, "shape": known.spec(name).shape, "op": op._asdict()}
        for name, op in computed.items()
    ]
    rows = [(name, show_shape(known.spec(name).shape), op) for name, op in computed.items()]
    return Description({"tensors": facts}, [Table([("tensor", "shape", "op"), *rows])])
