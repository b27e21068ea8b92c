"""Time offchip beside its peers on a reference model, and check that they agree.

    python benchmarks/yardstick.py mimi|supertonic|luxtts

The peers are ONNX Runtime and, if it is installed, OpenVINO. Each gets a literal translation of the
graph. The last line is the fastest peer's median time over offchip's. reference/__init__.py says
where the graphs come from.
"""

import argparse
import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import contest
import numpy as np
import reference
import runtimes
from contest import THREADS, Array, Feed, Round, Step

WORK = Path(tempfile.gettempdir(), "offchip-yardstick")
_CALLS = {"mimi": 200, "supertonic": 8, "luxtts": 3}
_GFLOP = {"mimi": 0.54, "supertonic": 32.7, "luxtts": 163.9}  # a multiply-add counts as two
_OUTPUT = {"mimi": "var_724", "supertonic": "denoised_latent", "luxtts": "v"}
_PEERS: dict[str, Callable[[Path, Sequence[str]], runtimes.Loaded]] = {
    "onnxruntime": runtimes.in_onnxruntime,
    "openvino": runtimes.in_openvino,
}
_LEAST_DB = 60


def compare(name: str, work: Path, rounds: int, peak_gflops: float | None) -> None:
    """Print each contestant's figures, and then the ratio."""
    _write_literal(reference.build(name, work))
    peers = [peer for peer in _PEERS if importlib.util.find_spec(peer)]
    contestants = {each: partial(_play, each, name, work) for each in (*peers, "offchip")}
    standings = contest.hold(contestants, rounds)
    for contestant, standing in standings.items():
        if standing.fault:
            sys.exit(f"{contestant} fails: {standing.fault}")

    (expected,) = standings["onnxruntime"].rounds[-1].outputs
    agreement = {}
    for contestant, standing in standings.items():
        agreement[contestant] = reference.snr_db(expected, standing.rounds[-1].outputs[0])
        rate = _GFLOP[name] / standing.seconds
        share = f" ({rate / peak_gflops:4.0%} of peak)" if peak_gflops else ""
        print(
            f"{contestant:12}{standing.seconds * 1e3:8.1f} ms {rate:4.0f} GFLOP/s{share}"
            f"  {standing.start_and_memory}  agrees to {min(agreement[contestant], 140):.0f} dB"
        )
    if not agreement["offchip"] >= _LEAST_DB:
        sys.exit(f"offchip agrees to only {agreement['offchip']:.0f} dB")
    fastest = min(standings[peer].seconds for peer in peers)
    print(f"{name}: {fastest / standings['offchip'].seconds:.2f} x the fastest peer")


def _write_literal(bundle: Path) -> None:
    path = bundle.with_suffix(".onnx")
    if not path.exists():
        from reference.literal_onnx import translate

        unfinished = path.with_suffix(".partial")
        unfinished.write_bytes(translate(bundle).SerializeToString())
        unfinished.rename(path)


def _play(contestant: str, name: str, work: Path) -> Round:
    load = partial(_peer, contestant) if contestant in _PEERS else _offchip
    return contest.timed_round(partial(load, name, work), feeds(name), checked=[_CALLS[name]])


def feeds(name: str) -> Iterator[Feed]:
    """Every call gets fresh values, so nothing can be reused."""
    feed, rng = reference.sample_inputs(name), np.random.RandomState(1)
    varied = ["latent"] if name == "mimi" else [key for key, x in feed.items() if x.size > 1024]
    yield feed
    for _ in range(_CALLS[name]):
        yield feed | {key: rng.standard_normal(feed[key].shape).astype("f4") for key in varied}


def _peer(peer: str, name: str, work: Path) -> Step:
    feedback = reference.MIMI_FEEDBACK if name == "mimi" else {}
    outputs = [f"out_{output}" for output in (_OUTPUT[name], *feedback)]
    run = _PEERS[peer](work / f"{name}.onnx", outputs).run
    state: Feed = {}

    def step(feed: Feed) -> Array:
        result, *carried = run(feed | state)
        state.update(zip(feedback.values(), carried, strict=True))
        return result

    return step


def _offchip(name: str, work: Path) -> Step:
    import offchip

    model = offchip.load(work / f"{name}.mlmodelc", threads=THREADS)
    if name == "mimi":
        stream = model.stream()
        return lambda feed: stream.step({"latent": feed["latent"]})[_OUTPUT[name]]
    return lambda feed: model.predict(feed)[_OUTPUT[name]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=reference.NAMES)
    parser.add_argument("--work", type=Path, default=WORK, help="where the models are built, once")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peak", type=float, metavar="GFLOPS", help="show each share of this")
    options = parser.parse_args()
    compare(options.name, options.work, options.rounds, options.peak)
