"""What the tests of `fix` ask of its result."""

import numpy as np
from packages import predict


def codes(done):
    return sorted({change.code for change in done.changes})


def decibels(expected, actual):
    expected = np.asarray(expected, float)
    noise = np.square(expected - actual).sum()
    return 10 * np.log10(np.square(expected).sum() / max(noise, 1e-30))


def accuracy(path, expected, **inputs):
    """Of the model's only output, when each op rounds as it is declared to."""
    (y,) = predict(path, inputs).values()
    with np.errstate(all="ignore"):
        return np.nan_to_num(decibels(expected, y), nan=-np.inf)


def normal(*shape, scale=1, seed=0):
    """Values that fp16 holds exactly, as float32."""
    x = np.random.default_rng(seed).normal(0, 1, shape).astype(np.float16)
    return x.astype(np.float32) * scale
