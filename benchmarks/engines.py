"""Time engine="auto" beside engine="onnxruntime".

    python benchmarks/engines.py NAME...

The ratio is ONNX Runtime's median time over that of "auto". The status is 1 if "auto" is over a
tenth slower on any model.
"""

import sys
from functools import partial
from itertools import islice

import contest
import subjects
from subjects import Subject

import offchip
from offchip.loading.options import EngineName
from offchip.model import behind

_ENGINES: tuple[EngineName, ...] = ("onnxruntime", "auto")
_ROUNDS, _MOST_CALLS = 2, 200


def ratio(subject: Subject) -> float:
    if behind(_loaded(subject, "auto")).engine.name == "onnxruntime":
        print(f'{subject.name}: "auto" is ONNX Runtime')
        return 1
    standings = contest.hold({name: partial(_play, subject, name) for name in _ENGINES}, _ROUNDS)
    if faults := [standing.fault for standing in standings.values() if standing.fault]:
        sys.exit(f"{subject.name} fails: {faults[0]}")
    theirs, ours = (standing.seconds for standing in standings.values())
    print(f"{subject.name}: {theirs * 1e3:.3f} ms over {ours * 1e3:.3f} ms is {theirs / ours:.2f}")
    return theirs / ours


def _loaded(subject: Subject, engine: EngineName) -> offchip.Model:
    return offchip.load(subject.path, engine=engine, threads=contest.THREADS, random_weights=True)


def _play(subject: Subject, engine: EngineName) -> contest.Round:
    model = _loaded(subject, engine)
    step = partial(model.predict, state=model.make_state() if model.states else None)
    return contest.timed_round(lambda: step, islice(subject.feeds(model), _MOST_CALLS), checked=[])


if __name__ == "__main__":
    sys.exit(int(min(map(ratio, subjects.from_arguments(__doc__))) < 1 / 1.1))
