"""Running on made-up inputs, which may not suit the model."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from offchip.errors import RunFailure, listed
from offchip.inputs.made_up import tamed
from offchip.jobs.listener import Note
from offchip.jobs.reading.steps import Feed
from offchip.spec import Array

T = TypeVar("T")


def try_made_up(run: Callable[[Feed], T], made_up: Mapping[str, Array], note: Note) -> T:
    """If the model fails on the made-up values, try once more with smaller integers."""
    try:
        return run(dict(made_up))
    except RunFailure as failure:
        if not made_up:
            raise
        smaller = tamed(made_up)
        if changed := [name for name in made_up if (smaller[name] != made_up[name]).any()]:
            with suppress(RunFailure):
                result = run(smaller)
                note(f"the model failed on the first values made up for {listed(changed)}.")
                return result
        raise RunFailure(
            failure.cause,
            remedy=f"The values of {listed(made_up)} were made up. Give real ones with -i.",
            file=failure.file,
            place=failure.place,
            op=failure.op,
        ) from failure
