"""Sound as a model's input. Nothing here resamples."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from offchip.errors import InputError
from offchip.inputs.made_up import is_flexible
from offchip.jobs.listener import Note
from offchip.jobs.reading.steps import Series
from offchip.media.audio import BLOCK_FRAMES, Sound
from offchip.spec import Array, Spec, show_shape, usual_shape


def fit_sound(sound: Sound, spec: Spec, shape: tuple[int, ...] | None, note: Note) -> Array:
    """A whole clip as one input, with silence after it if it is too short."""
    time, frames = _time_axis(sound, spec), sound.frames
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
    (whole,) = _chunks(sound, spec, length, 0, note).read()
    return whole


def cut_sound(
    sound: Sound, spec: Spec, shape: tuple[int, ...] | None, overlap: int, note: Note
) -> Series:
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


def _chunks(sound: Sound, spec: Spec, length: int, overlap: int, note: Note) -> Series:
    time, shape = _time_axis(sound, spec), list(usual_shape(spec))
    shape[time] = length
    stereo_axis = next((a for a, size in enumerate(shape) if a != time and size == 2), None)
    channels, is_integer = 1 if stereo_axis is None else 2, spec.dtype.kind in "iu"
    hop = length - overlap
    silence = -sound.frames % hop

    changes = [f"fed {sound.label} to input {spec.name!r} at its own {sound.rate} Hz"]
    if sound.channels not in (1, channels):
        changes.append(f"its {sound.channels} channels mixed to one")
    if is_integer:
        changes.append("as 16-bit integers")
    if silence:
        changes.append(f"with {silence} samples of silence after it")
    note(", ".join(changes) + ".")

    def read() -> Iterator[Array]:
        before, after = (np.zeros((count, channels), np.float32) for count in (overlap, silence))
        blocks = (_mixed(block, channels) for block in sound.blocks(max(hop, BLOCK_FRAMES)))
        for window in _windows(chain([before], blocks, [after]), length, hop):
            samples = _as_integers(window) if is_integer else window
            is_time_last = stereo_axis is not None and stereo_axis < time
            yield (samples.T if is_time_last else samples).reshape(shape)

    return Series((sound.frames + silence) // hop, tuple(shape), read)


def _windows(blocks: Iterator[Array], length: int, hop: int) -> Iterator[Array]:
    pending = next(blocks)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) >= length:
            yield pending[:length]
            pending = pending[hop:]


def _mixed(block: Array, channels: int) -> Array:
    if block.shape[1] == channels:
        return block
    return np.repeat(block.mean(axis=1, keepdims=True), channels, axis=1)


def _as_integers(samples: Array) -> Array:
    return (samples * 32768).round().clip(-32768, 32767).astype(np.int16)
