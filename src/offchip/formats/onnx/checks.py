"""What can be found wrong with an ONNX file without running it."""

from collections.abc import Callable, Iterator

from offchip.checks.findings import Finding
from offchip.errors import ModelError, UnsupportedError
from offchip.formats.onnx.read import OnnxFile
from offchip.formats.onnx.source import STAND_IN_NOTE
from offchip.graph.source import Source

COPY_AGAIN = "Copy or download the whole model."


def lowering_findings(open_source: Callable[[], Source], where: str) -> Iterator[Finding]:
    """Lowering tries each op on its operands."""
    try:
        source = open_source()
        source.lower("float32")
    except UnsupportedError as error:
        yield Finding("unsupported-op", "note", str(error), where)
    except ModelError as error:
        yield Finding("invalid-op", "error", str(error), where)
    else:
        guesses = (note for note in source.notes if note != STAND_IN_NOTE)
        yield from (Finding("assumption", "note", note, where) for note in guesses)


def missing_data(file: OnnxFile) -> Iterator[Finding]:
    for path in file.data_files:
        if not path.is_file():
            message = f"{path.name} is missing."
            yield Finding("missing-file", "warning", message, str(file.path), COPY_AGAIN)
