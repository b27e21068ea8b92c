"""Writes a partitioned model, so that it appears only when it is whole."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import onnx_ir as ir

from offchip.base.interrupts import uninterrupted
from offchip.errors import InputError, ModelError, OffchipError
from offchip.formats.onnx.read import read
from offchip.formats.onnx.write import INLINE_BYTES
from offchip.formats.ryzen.bfp import Rounding
from offchip.formats.ryzen.bundle import DOMAIN
from offchip.formats.ryzen.partition.metas import ConstantFile
from offchip.locate.layout import RYZEN_WRAPPER

REPORT = "onnx_report.txt"
_DATA = f"{RYZEN_WRAPPER}.data"
_OWN_NAMES = (RYZEN_WRAPPER, _DATA, "cache", REPORT)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a folder whose files then take the place of any earlier partition in `folder`."""
    is_new = not folder.exists()
    try:
        _refuse_to_overwrite(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".offchip-", dir=folder) as scratch:
            Path(scratch, "cache").mkdir()
            yield Path(scratch)
            _swap(Path(scratch), folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}.") from error
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # if nothing came of it


def write_wrapper(model: ir.Model, folder: Path) -> None:
    weights = (x.const_value for x in model.graph.initializers.values())
    large = sum(weight.nbytes for weight in weights if weight is not None) > INLINE_BYTES
    ir.save(model, folder / RYZEN_WRAPPER, external_data=_DATA if large else None)


def write_constant(content: ConstantFile, folder: Path, rounding: Rounding) -> None:
    with (folder / content.file_name).open("wb") as file:
        for piece in content.constant.pieces:
            try:
                file.write(piece.part.pack(piece.weight(), piece.bias, rounding).data)
            except ValueError as error:
                raise ModelError(f"cannot pack {content.tensor_name!r}: {error}.") from None


@uninterrupted()
def _swap(scratch: Path, folder: Path) -> None:
    """The wrapper goes first and comes last, so a mixture never looks like a model."""
    for name in _OWN_NAMES:
        with suppress(FileNotFoundError):
            shutil.move(folder / name, scratch / f"old {name}")
    for name in reversed(_OWN_NAMES):
        with suppress(FileNotFoundError):
            (scratch / name).replace(folder / name)


def _refuse_to_overwrite(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write {folder}: it is a file.", remedy="Name a folder.")
    if present := [name for name in _OWN_NAMES if (folder / name).exists()]:
        with suppress(OffchipError):
            proto = read(folder / RYZEN_WRAPPER).proto
            if proto.producer_name == "offchip" and any(
                o.domain == DOMAIN for o in proto.opset_import
            ):
                return
        raise InputError(
            f"{folder / present[0]} exists, and is not of a partition that offchip wrote.",
            remedy="Remove it, or name another folder.",
        )
