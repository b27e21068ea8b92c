"""Sound files, a block at a time."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

from offchip.errors import InputError
from offchip.media.input_file import InputFile
from offchip.spec import Array

BLOCK_FRAMES = 2**16
_UNRECOGNISED_FORMAT = 1  # libsndfile's SF_ERR_UNRECOGNISED_FORMAT
_FLOAT_FORMAT, _SAMPLE_BYTES = 3, 4  # WAV's WAVE_FORMAT_IEEE_FLOAT
_MOST_RIFF_BYTES = 2**32 - 1


@dataclass(frozen=True)
class Sound:
    """A clip that is still in its file. A frame has one sample for each channel."""

    file: InputFile
    rate: int
    channels: int
    frames: int

    @property
    def label(self) -> str:
        return self.file.label

    def blocks(self, frames: int) -> Iterator[Array]:
        """The clip in parts of [frames, channels], from -1 to 1."""
        with _decoder(self.file) as decoder:
            for start in range(0, self.frames, frames):
                count = min(frames, self.frames - start)
                block = decoder.read(count, "float32", always_2d=True)
                if block.shape != (count, self.channels):
                    raise self.file.changed()
                yield block


def read_sound(file: InputFile) -> Sound | None:
    """None if the file is not sound."""
    try:
        with _decoder(file) as decoder:
            # Counted, because a header may only estimate the length, or leave it out.
            frames = 0
            while count := len(decoder.read(BLOCK_FRAMES, "float32")):
                frames += count
            sound = Sound(file, decoder.samplerate, decoder.channels, frames)
    except _NotSound:
        return None
    if not frames:
        raise InputError(f"the audio file {file.label} holds no samples.", file=file.label)
    return sound


class WavWriter:
    """Writes a known number of frames as 32-bit floats, so that nothing is clipped.

    libsndfile would hide the cause of a failed write, and Python's `wave` has no floats.
    """

    def __init__(self, file: IO[bytes], frames: int, channels: int, rate: int) -> None:
        self._file = file
        file.write(_wav_header(frames, channels, rate))

    def write(self, frames: Array) -> None:
        """As [frames, channels]. Integers are 16-bit samples."""
        if frames.dtype.kind in "iu":
            frames = frames / 32768
        self._file.write(frames.astype("<f4").tobytes())


def _wav_header(frames: int, channels: int, rate: int) -> bytes:
    def chunk(name: bytes, layout: str, *fields: int) -> bytes:
        return name + struct.pack(f"<I{layout}", struct.calcsize(f"<{layout}"), *fields)

    def size(count: int) -> bytes:
        return struct.pack("<I", min(count, _MOST_RIFF_BYTES))

    frame_bytes = channels * _SAMPLE_BYTES
    data_bytes, byte_rate = frames * frame_bytes, min(rate * frame_bytes, _MOST_RIFF_BYTES)
    form = _FLOAT_FORMAT, channels, rate, byte_rate, frame_bytes, 8 * _SAMPLE_BYTES, 0
    chunks = chunk(b"fmt ", "HHIIHHH", *form) + chunk(b"fact", "I", min(frames, _MOST_RIFF_BYTES))
    total = len(b"WAVE" + chunks + b"data" + size(0)) + data_bytes
    if total <= _MOST_RIFF_BYTES:
        return b"RIFF" + size(total) + b"WAVE" + chunks + b"data" + size(data_bytes)
    # Past 4 GiB the file is RF64, whose sizes are in a chunk of their own.
    total += len(chunk(b"ds64", "QQQI", 0, 0, 0, 0))
    chunks = chunk(b"ds64", "QQQI", total, data_bytes, frames, 0) + chunks
    return b"RF64" + size(total) + b"WAVE" + chunks + b"data" + size(total)


class _NotSound(InputError):
    pass


@contextmanager
def _decoder(file: InputFile) -> Iterator[Any]:
    import soundfile

    # By descriptor: a name would suggest a format, and a file object's callbacks lose Ctrl-C.
    try:
        with file.open() as opened, _forward_only()(opened.fileno(), closefd=False) as decoder:
            yield decoder
    except soundfile.LibsndfileError as error:
        kind = _NotSound if error.code == _UNRECOGNISED_FORMAT else InputError
        cause = f"cannot read the audio file {file.label}: {error.error_string}"
        raise kind(cause, file=file.label) from error


@cache
def _forward_only() -> Any:
    import soundfile

    class ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            return False  # or it seeks after each read, which fails in a FLAC of unknown length

    return ForwardOnly
