"""Chooses what a PyTorch module gets of an image: its pixels, or those scaled as in the model.

The module that was converted takes them scaled. But one that was written for comparing may scale
them itself. Nothing says which it is, so both are tried.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from offchip.checks.closeness import Tolerance, difference
from offchip.comparing.comparison import Comparison
from offchip.comparing.sides import TorchSide
from offchip.errors import OffchipError
from offchip.jobs.reading.steps import Feed, Steps

_CLEARLY_CLOSER_DB = 1
_UNRELATED_DB, _SAME_DB = 10, 120  # beyond these, which is closer is a matter of chance


def with_pixels_chosen(comparison: Comparison, samples: Iterable[Feed | Steps]) -> Comparison:
    """The first sample that tells the two apart decides. If none does, the pixels are scaled."""
    models, has_module = comparison.models, any(isinstance(s, TorchSide) for s in comparison.sides)
    specs = models[0].model.interface.inputs.values() if models and has_module else ()
    if not any(spec.image for spec in specs):
        return comparison
    from offchip.comparing.image_scaling import scalings_of

    if not (scalings := scalings_of(models[0].model.source())):
        return comparison
    scaled = replace(comparison, scalings=scalings)
    plain = replace(scaled, module_scales=True)
    for work in samples:
        lead = _closeness(plain, work) - _closeness(scaled, work)
        if abs(lead) >= _CLEARLY_CLOSER_DB:
            return plain if lead > 0 else scaled
    return scaled


def pixel_notes(comparison: Comparison) -> list[str]:
    scalings = comparison.scalings.items()
    if comparison.module_scales:
        return [
            f"PyTorch gets {name!r} from 0 to 255. It seems to apply the model's {scaling} itself."
            for name, scaling in scalings
        ]
    return [f"PyTorch gets {name!r} with the model's {each} applied." for name, each in scalings]


def _closeness(comparison: Comparison, work: Feed | Steps) -> float:
    """The mean SNR of the outputs. A module may also refuse values outside its range."""
    try:
        pairs = comparison.paired(*comparison(work))
    except OffchipError:
        return -math.inf
    found = [difference(y.name, y.actual, y.expected, Tolerance()) for y in pairs]
    ratios = [0.0 if y.non_finite or y.snr_db is None else y.snr_db for y in found]
    return float(np.clip(ratios, _UNRELATED_DB, _SAME_DB).mean())
