"""What each rewrite gains on ONNX Runtime: the time without it over the time with all of them.

    python benchmarks/rewrites.py MODEL [--shape NAME=1,144,128 ...] [--rounds N] [RULE ...]

Both versions are loaded in one process and run alternately, on two threads.
"""

import argparse
import statistics
import time
from unittest import mock

import offchip
from offchip.graph import rewrites
from offchip.inputs.made_up import made_up

SECONDS_A_TURN = 0.1


def load_without(path, left_out):
    tables = {
        table: [rule for rule in getattr(rewrites, table) if rule not in left_out]
        for table in ("GENERAL", "FOR_CPU")
    }
    with mock.patch.multiple(rewrites, **tables):
        return offchip.load(path, engine="onnxruntime", threads=2, cache=False)


def seconds_a_call(model, feed):
    time.sleep(0.05)  # the other version's threads stop spinning
    times = []
    while sum(times) < SECONDS_A_TURN:
        started = time.perf_counter()
        model.predict(feed)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main():
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("model")
    cli.add_argument("rules", nargs="*")
    cli.add_argument("--shape", action="append", default=[])
    cli.add_argument("--rounds", type=int, default=9)
    args = cli.parse_args()
    pairs = (text.split("=") for text in args.shape)
    shapes = {name: tuple(map(int, sizes.split(","))) for name, sizes in pairs}

    rules = [*rewrites.GENERAL, *rewrites.FOR_CPU]
    trials = {rule.name: [rule] for rule in rules} | {"views": rewrites.views.RULES, "all": rules}
    tuned = load_without(args.model, [])
    feed = made_up(tuned._loaded.interface, shapes, 0)
    tuned.predict(feed)
    for name in args.rules or trials:
        without = load_without(args.model, trials[name])
        without.predict(feed)
        turns = [[seconds_a_call(m, feed) for m in (without, tuned)] for _ in range(args.rounds)]
        gain = statistics.median(a / b for a, b in turns)
        print(f"{name:28} {gain:5.2f}x   (all rules: {min(b for _, b in turns) * 1e3:.1f} ms)")


if __name__ == "__main__":
    main()
