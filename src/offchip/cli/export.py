from typing import Annotated

from typer import Argument

from offchip.base.files import writable_path
from offchip.base.wording import in_bytes
from offchip.cli import console, options
from offchip.errors import InputError
from offchip.formats.table import find, format_of


def export(
    model: options.ModelPath,
    out: Annotated[str, Argument(metavar="OUT.onnx", help="The file to write.")],
    function: options.Function = None,
    precision: options.Arithmetic = "float32",
    random_weights: options.RandomWeights = False,
    json: options.Json = False,
) -> None:
    """Write a model as standard ONNX."""
    path = writable_path(out)
    if path.suffix.lower() != ".onnx":  # most likely the arguments are the wrong way round
        raise InputError(f"cannot write {out}: its name must end in .onnx.")

    from offchip.formats.onnx.write import export_onnx

    found = find(model)
    if path.exists() and path.samefile(found):
        raise InputError(
            f"cannot write {out}: it is the model itself.", remedy="Name another file."
        )
    source = format_of(found).open(function, random_weights)
    sizes = {file: file.stat().st_size for file in export_onnx(source, path, precision)}
    for message in source.notes:
        console.warn(message)
    if json:
        facts = {"path": path, "files": list(sizes), "bytes": sum(sizes.values())}
        console.show_json(facts | {"precision": precision})
    else:
        for file, size in sizes.items():
            console.show(f"wrote {file} ({in_bytes(size)})")
