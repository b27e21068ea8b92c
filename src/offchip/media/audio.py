"""Sound as a model's input, and a model's output as sound. Nothing here resamples."""

import io
from dataclasses import dataclass
from typing import IO

import numpy as np

from offchip.errors import InputError
from offchip.inputs.made_up import is_flexible
from offchip.media import Note
from offchip.spec import Array, Spec, show_shape, usual_shape

_UNRECOGNISED_FORMAT = 1  # libsndfile's SF_ERR_UNRECOGNISED_FORMAT
_FEWEST_SAMPLES = 16  # an output that is shorter is not taken for sound


@dataclass(frozen=True)
class Sound:
    samples: Array  # [frames, channels], from -1 to 1
    rate: int
    label: str


class _Bytes(io.BytesIO):
    """Has no name for soundfile to guess a format from, and never raises inside its C callbacks."""

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return super().seek(max(offset, 0) if whence == io.SEEK_SET else offset, whence)


def read_sound(file: IO[bytes], label: str) -> Sound | None:
    """The sound in a file, or None if the file is not sound."""
    import soundfile

    try:
        samples, rate = soundfile.read(_Bytes(file.read()), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNISED_FORMAT:
            return None
        raise InputError(f"cannot read the audio file {label}: {error.error_string}") from error
    except (ValueError, MemoryError) as error:
        raise InputError(
            f"the audio file {label} claims more samples than fit in memory."
        ) from error
    if not samples.size:
        raise InputError(f"the audio file {label} holds no samples.")
    return Sound(samples, rate, label)


def fit_sound(sound: Sound, spec: Spec, shape: tuple[int, ...] | None, note: Note) -> Array:
    """A whole clip as one input, with silence after it if it is too short."""
    time, frames = _time_axis(sound, spec), len(sound.samples)
    if shape is not None:
        lengths = [shape[time]]
    elif spec.enumerated:
        lengths = sorted(allowed[time] for allowed in spec.enumerated)
    elif is_flexible(spec, time):
        low, high = spec.ranges[time] if spec.ranges else (1, None)
        lengths = [min(max(frames, low), high or max(frames, low))]
    else:
        lengths = [usual_shape(spec)[time]]
    if frames > lengths[-1]:
        raise InputError(
            f"{sound.label} has {frames} samples, but input {spec.name!r} takes at most"
            f" {lengths[-1]}.",
            remedy="Add --stream to feed it in chunks.",
        )
    length = next(length for length in lengths if length >= frames)
    (whole,) = _chunks(sound, spec, length, 0, note)
    return whole


def cut_sound(
    sound: Sound, spec: Spec, shape: tuple[int, ...] | None, overlap: int, note: Note
) -> list[Array]:
    """A clip as one input a step. Each starts with the last `overlap` samples of the one before."""
    time = _time_axis(sound, spec)
    length = (shape or usual_shape(spec))[time]
    if shape is None and length == 1 and is_flexible(spec, time):
        raise InputError(
            f"input {spec.name!r} {show_shape(spec.shape)} does not say how many samples make a"
            " step.",
            remedy="Give the shape of one chunk with --shape.",
        )
    if overlap >= length:
        raise InputError(
            f"--overlap {overlap} leaves no room for new samples: input {spec.name!r} takes "
            f"{length} a step."
        )
    return _chunks(sound, spec, length, overlap, note)


def holds_sound(shape: tuple[int, ...]) -> bool:
    sizes = sorted(size for size in shape if size != 1)
    return sizes[:-1] in ([], [2]) and max(shape, default=0) >= _FEWEST_SAMPLES


def as_frames(array: Array) -> Array:
    """A mono or stereo tensor as [frames, channels]."""
    array = array.squeeze()
    if array.ndim < 2:
        return array.reshape(-1, 1)
    return array.T if array.shape[0] == 2 else array


def write_wav(file: IO[bytes], frames: Array, rate: int) -> None:
    """Floats are kept as floats, so that nothing is clipped. Integers are 16-bit samples."""
    import soundfile

    if frames.dtype.kind in "iu":
        frames = frames / 32768
    soundfile.write(file, frames.astype(np.float32), rate, format="WAV", subtype="FLOAT")


def _time_axis(sound: Sound, spec: Spec) -> int:
    usual = usual_shape(spec)
    axes = range(len(usual))
    time = max(axes, key=lambda a: (usual[a] > 2, is_flexible(spec, a), a), default=None)
    others = [size for axis, size in enumerate(usual) if axis != time and size != 1]
    if time is None or others not in ([], [2]) or spec.image:
        raise InputError(
            f"{sound.label} is audio, but input {spec.name!r} has shape {show_shape(spec.shape)},"
            " which is not a waveform.",
            remedy="Give it a .npy file.",
        )
    return time


def _chunks(sound: Sound, spec: Spec, length: int, overlap: int, note: Note) -> list[Array]:
    time, shape = _time_axis(sound, spec), list(usual_shape(spec))
    shape[time] = 1
    stereo_axis = shape.index(2) if 2 in shape else None
    shape[time] = length

    samples = sound.samples
    frames, channels = samples.shape
    changes = [f"fed {sound.label} to input {spec.name!r} at its own {sound.rate} Hz"]
    if channels != (1 if stereo_axis is None else 2):
        if channels > 1:
            changes.append(f"its {channels} channels mixed to one")
        samples = samples.mean(axis=1, keepdims=True).repeat(1 if stereo_axis is None else 2, 1)
    if spec.dtype.kind in "iu":
        changes.append("as 16-bit integers")
        samples = (samples * 32768).round().clip(-32768, 32767).astype(np.int16)
    hop = length - overlap
    if silence := -frames % hop:
        changes.append(f"with {silence} samples of silence after it")
    note(", ".join(changes) + ".")

    samples = np.pad(samples, ((overlap, silence), (0, 0)))
    windows = (samples[start : start + length] for start in range(0, frames, hop))
    time_last = stereo_axis is not None and stereo_axis < time
    return [(window.T if time_last else window).reshape(shape) for window in windows]
