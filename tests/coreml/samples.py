"""Small Core ML files for the readers' tests, written without any of offchip's code."""

import struct
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from offchip.errors import ModelError
from offchip.formats.coreml.read import read
from offchip.formats.table import find

LFS_POINTER = (
    b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 882304\n"
)
HTML_PAGE = b'\n<!DOCTYPE html>\n<html lang="en"><body>Sign in</body></html>'
WEIGHT_PATH = "@model_path/weights/weight.bin"
WEIGHT = np.array([1.5, -2.0], np.float32)


def program(*statements, inputs="tensor<fp32, [2]> x", outputs="x", attributes=""):
    """A text whose statements start on line 4."""
    head = ["program(1.3)", "{", f"func main<ios18>({inputs}) {attributes} {{"]
    return "\n".join([*head, *statements, f"}} -> ({outputs});", "}"])


def weighted(path=WEIGHT_PATH):
    """y = x + w, with w in a weight file."""
    blob = f'BLOBFILE(path = string("{path}"), offset = uint64(64))'
    return program(
        f"tensor<fp32, [2]> w = const()[val = tensor<fp32, [2]>({blob})];",
        "tensor<fp32, [2]> y = add(x = x, y = w);",
        outputs="y",
    )


def weight_file(data=None, code=2):
    """One blob, whose record is at 64. The reserved bytes hold rubbish, as older writers left."""
    data = WEIGHT.tobytes() if data is None else data
    record = struct.pack("<IIQQ", 0xDEADBEEF, code, len(data), 128) + b"\xaa" * 40
    return struct.pack("<II56x", 1, 2) + record + data


def bundle_files(prefix=""):
    return {f"{prefix}model.mil": weighted(), f"{prefix}weights/weight.bin": weight_file()}


def coremldata(description, trailer=None, kind=502):
    def sized(data):
        return struct.pack("<Q", len(data)) + data

    head = struct.pack("<II20x", kind, 9) + sized(b"generic") + struct.pack("<I28x", 9)
    return head + sized(description.SerializeToString()) + (trailer or struct.pack("<I12x", kind))


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zipped(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        path.symlink_to(target, target_is_directory=Path(target).is_dir())
    if not path.is_symlink():  # Wine makes none, and does not say so
        pytest.skip("this system does not allow symbolic links")


def opened(path):
    return read(find(path))


def stored_weight(path):
    """The `w` of the model that `weighted` writes."""
    model = opened(path)
    literal = model.program.functions["main"].body.operations[0].attributes["val"]
    return model.weights.array(literal.value, literal.type, f"{model.origin}:4").tolist()


def refusal(action, *arguments, kind=ModelError):
    with pytest.raises(kind) as caught:
        action(*arguments)
    return str(caught.value).replace("\\", "/")


def comparable(value):
    """A program, or a part of one, as nested tuples that are equal if the contents are."""
    if isinstance(value, np.ndarray):
        data = value.tolist() if value.dtype == object else value.tobytes()
        return (value.dtype, value.shape, data)
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    if fields := getattr(value, "__dataclass_fields__", None):
        kept = [name for name in fields if name not in ("line", "lines")]
        return (type(value).__name__, *(comparable(getattr(value, name)) for name in kept))
    return value
