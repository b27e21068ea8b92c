"""Picture files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from offchip.errors import InputError
from offchip.media.input_file import InputFile
from offchip.spec import Array

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows many more, some of which start other programs or match almost any bytes.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BITS_TAG, _PHOTOMETRIC_TAG, _SAMPLE_FORMAT_TAG = 258, 262, 339
_WHITE_IS_ZERO, _UNSIGNED = 0, 1


@dataclass(frozen=True)
class Picture:
    image: Image
    label: str


def read_picture(file: InputFile) -> Picture | None:
    """The picture in a file, upright, or None if the file is not a picture."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    Image.init()
    readable = [name for name in _FORMATS if name in Image.OPEN]  # an older Pillow lacks AVIF
    with file.open() as opened:
        is_tiff = opened.read(4) in _TIFF_MAGIC
        try:
            stored = Image.open(opened, formats=readable)
            tags = dict(getattr(stored, "tag_v2", {}))
            return Picture(_as_meant(ImageOps.exif_transpose(stored), tags), file.label)
        except UnidentifiedImageError:
            if not is_tiff:
                return None
            raise InputError(
                f"{file.label} is a damaged TIFF, or one that Pillow cannot read, as when it has"
                " floats in colour, or of 16 or 64 bits.",
                remedy="Save its pixels with numpy.save.",
                file=file.label,
            ) from None
        except Exception as error:  # each of Pillow's decoders fails in its own way
            cause = f"cannot read the image {file.label}: {str(error).rstrip('.')}."
            raise InputError(cause, file=file.label) from error


def write_png(file: IO[bytes], pixels: Array, span: tuple[float, float]) -> None:
    """Draw the values in `span` from black to white."""
    from PIL import Image

    low, high = span
    levels = np.nan_to_num((pixels.astype(np.float64) - low) * 255 / ((high - low) or 1))
    Image.fromarray(levels.clip(0, 255).round().astype(np.uint8)).save(file, "PNG")


def _as_meant(image: Image, tiff_tags: dict[int, Any]) -> Image:
    """Pillow leaves grey integers of over 8 bits as they are stored, whatever their file says."""
    from PIL.Image import fromarray

    if not image.mode.startswith("I"):
        return image
    values, bits = np.asarray(image), tiff_tags.get(_BITS_TAG, [16])[0]
    if tiff_tags.get(_SAMPLE_FORMAT_TAG, [_UNSIGNED])[0] != _UNSIGNED:
        return image
    if bits == 32:  # which Pillow takes for signed
        return fromarray(values.view(np.uint32).astype(np.float32))
    levels = np.rint(values * (65_535 / (2**bits - 1))).astype(np.uint16)
    return fromarray(~levels if tiff_tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO else levels)
