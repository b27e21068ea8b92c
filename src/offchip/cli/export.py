from typing import Annotated

from typer import Argument

from offchip.cli import console, options
from offchip.errors import InputError
from offchip.files import writable_path
from offchip.locate import locate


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

    from offchip.export import export_onnx
    from offchip.formats import open_source

    source = open_source(locate(model), function, random_weights)
    export_onnx(source, path, precision)
    for message in source.notes:
        console.warn(message)
    size = path.stat().st_size
    if json:
        console.show_json({"path": path, "bytes": size, "precision": precision})
    else:
        console.show(f"wrote {path} ({console.in_bytes(size)})")
