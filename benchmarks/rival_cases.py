"""The work that rivals.py times: for each case, its model and the inputs of each call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from contest import Array, Feed
from numpy.random import RandomState

PROMPT_TOKENS = 128  # that are prefilled
DECODING_DEPTH = 240  # the tokens before the first that is decoded

# Each voice's numbers for the sounds of "The quick brown fox jumps".
_PIPER_SOUNDS = [
    41, 59, 3, 23, 35, 120, 74, 23, 3, 15, 88, 120, 14, 100, 26, 3,
    19, 120, 51, 122, 23, 31, 3, 17, 108, 120, 102, 25, 28, 31, 10,
]  # fmt: skip
_KOKORO_SOUNDS = [
    81, 83, 16, 53, 65, 156, 102, 53, 16, 44, 123, 156, 43, 135, 56, 16,
    48, 156, 69, 158, 53, 61, 16, 46, 147, 156, 138, 55, 58, 61, 4,
]  # fmt: skip


def _waveform_agreement(expected: Array, actual: Array) -> float:
    """In dB. With more axes than one, that of the median row."""
    noise = np.sum((expected - actual) ** 2, -1) / np.sum(expected**2, -1)
    return float(-10 * np.log10(np.median(noise) + 1e-14))


def _spectrum_agreement(expected: Array, actual: Array) -> float:
    """A weak check: a change of 1e-6 in Kokoro's style leaves 14 dB here, and none of the wave."""

    def spectra(sound: Array) -> Array:
        return np.abs(np.fft.rfft(sound.reshape(-1, 600) * np.hanning(600)))

    return _waveform_agreement(spectra(expected), spectra(actual))


@dataclass(frozen=True)
class Case:
    model: str
    calls: int  # that are timed, after the first
    feed: Callable[[RandomState, int], Feed]  # for the call of that number
    checked: int = 1  # how many calls' outputs are held to the reference
    agreement: Callable[[Array, Array], float] = _waveform_agreement
    least_decibels: float = 30  # llama.cpp rounds activations to 8 bits

    def feeds(self) -> Iterator[Feed]:
        """All are fresh, so nothing can be reused."""
        rng = RandomState(1)
        return (self.feed(rng, call) for call in range(1 + self.calls))


def _normal(rng: RandomState, *shape: int) -> Array:
    return rng.standard_normal(shape).astype(np.float32)


def _tokens(rng: RandomState, count: int) -> Array:
    return rng.randint(1000, 30000, (1, count), np.int32)


def _causal(rng: RandomState, new: int, total: int) -> Feed:
    mask = np.triu(np.full((1, 1, new, total), -1e4, np.float32), total - new + 1)
    return {"input_ids": _tokens(rng, new), "causal_mask": mask}


def _prompt(rng: RandomState, call: int) -> Feed:
    return _causal(rng, PROMPT_TOKENS, PROMPT_TOKENS)


def _next_token(rng: RandomState, call: int) -> Feed:
    return _causal(rng, 1 if call else DECODING_DEPTH, DECODING_DEPTH + call)


def _sentence(rng: RandomState, call: int) -> Feed:
    return {"input_ids": _tokens(rng, 128), "mask": np.array([np.arange(128) < 120], np.int32)}


def _picture(rng: RandomState, call: int) -> Feed:
    return {"x": _normal(rng, 1, 3, 224, 224)}


def _spectrogram(rng: RandomState, call: int) -> Feed:
    return {"x": _normal(rng, 1, 80, 3000)}


def _buzz(rng: RandomState, call: int) -> Feed:
    """It comes and goes."""
    time = (512 * call + np.arange(576, dtype=np.float32)[None]) / 16000
    buzz = np.sin(900 * time + 40 * np.sin(9 * time)).clip(0.5) - 0.5
    return {"audio_input": buzz * np.sin(5 * time).clip(0) + 0.003 * _normal(rng, 1, 576)}


def _piper_phrase(rng: RandomState, call: int) -> Feed:
    """Without noise, so that results can be compared."""
    ids = np.array([[1, 0, *(each for sound in _PIPER_SOUNDS for each in (sound, 0)), 2]])
    scales = np.array([0, 1 + call / 100, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def _kokoro_phrase(rng: RandomState, call: int) -> Feed:
    ids, style = np.array([[0, *_KOKORO_SOUNDS, 0]]), 0.1 * _normal(rng, 1, 256)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


CASES = {
    "llm-decode": Case("llm", 32, _next_token, checked=4),
    "llm-prefill": Case("llm", 3, _prompt),
    "llm8-decode": Case("llm8", 32, _next_token, checked=4),
    "llm8-prefill": Case("llm8", 3, _prompt),
    "whisper-encoder": Case("whisper-encoder", 4, _spectrogram),
    "vit": Case("vit", 8, _picture),
    "bert": Case("bert", 40, _sentence),
    "resnet": Case("resnet", 12, _picture),
    "mobilenet": Case("mobilenet", 100, _picture),
    "vad": Case("vad", 3000, _buzz, checked=300),
    "piper": Case("piper", 5, _piper_phrase),
    "kokoro": Case("kokoro", 2, _kokoro_phrase, agreement=_spectrum_agreement, least_decibels=8),
}
