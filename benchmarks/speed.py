"""Measure the fused engine against ONNX Runtime and OpenVINO, on two threads.

    python benchmarks/speed.py [PART ...] [--pretrained FOLDER]

    peak        what the processor can do with its operands in registers
    mimi, supertonic, luxtts
                the yardstick: speed, first result and memory, each in a process of its own
    lengths     supertonic at new lengths, and from short to long
    pretrained  four well-known models, on each of offchip's engines

Contestants take turns, so that a change in the machine's load meets them all. The reference models
and the yardstick are in ../shared/tools; examples/recipes.py converts the pretrained ones.
"""

import argparse
import ctypes
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin

import numpy as np
from PIL import Image

import offchip
from offchip.engines.fused.codegen.emit import Function, Variable
from offchip.engines.fused.targets import native
from offchip.formats.table import format_of
from offchip.graph.flops import count_flops

TOOLS = Path(__file__).resolve().parents[2] / "shared" / "tools"
sys.path.append(str(TOOLS))

import reference_models as reference  # noqa: E402
import yardstick  # noqa: E402

THREADS, ROUNDS = yardstick.THREADS, 3
PARTS = ("peak", *reference.NAMES, "lengths", "pretrained")


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def peak_gflops():
    """Twelve chains of float32 multiply-adds on each thread."""
    target, f, turns = native.host(), Function("ptr"), 10**7
    (memory,) = f.parameters
    x = memory.load("float", target.lanes)
    sums = [Variable(x + i) for i in range(12)]
    with f.loop(0, turns):
        for total in sums:
            total.set(x.fma(x, total.get()))
    memory.store(sum((total.get() for total in sums), x))
    library = native.Library(native.assemble("\n".join([*f.declarations, f.text("spin")]), target))
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("spin"))
    zeros = np.zeros((THREADS, 64), np.float32)
    with ThreadPoolExecutor(THREADS) as pool:
        best = min(
            timed(lambda: list(pool.map(spin, [z.ctypes.data for z in zeros]))) for _ in range(20)
        )
    return THREADS * turns * len(sums) * target.lanes * 2 / best / 1e9


def contest(name, work, peak):
    yardstick.literal_path(name, work)
    peers = [peer for peer in ("onnxruntime", "openvino") if importlib.util.find_spec(peer)]
    runs = {engine: [] for engine in (*peers, "offchip")}
    with tempfile.TemporaryDirectory() as cache:  # so the first round starts with nothing
        for engine in [*runs] * ROUNDS:
            command = [sys.executable, yardstick.__file__, name, "--work", work, "--only", engine]
            printed = subprocess.check_output(command, env=os.environ | {"OFFCHIP_CACHE": cache})
            runs[engine].append(json.loads(printed.splitlines()[-1]))
    seconds = {engine: [median(run["seconds"]) for run in runs[engine]] for engine in runs}
    for engine, (first, *later) in runs.items():
        rate = yardstick.GFLOP[name] / median(seconds[engine])
        results = (np.load(work / f"{name}.{e}.npy") for e in ("onnxruntime", engine))
        print(
            f"  {engine:12}{median(seconds[engine]) * 1e3:8.1f} ms {rate:4.0f} GFLOP/s"
            f" ({rate / peak:4.0%} of peak)  first result {first['first']:4.1f} s,"
            f" again {min(run['first'] for run in later):5.2f} s  peak {later[-1]['mb']:5.0f} MB"
            f"  agrees to {min(reference.snr_db(*results), 140):.0f} dB"
        )
    ratios = [min(seconds[p][i] for p in peers) / seconds["offchip"][i] for i in range(ROUNDS)]
    print(f"  {median(ratios):.2f}x the fastest peer, of {', '.join(f'{r:.2f}' for r in ratios)}")


def lengths(work):
    bundle = reference.build("supertonic", work)
    model = offchip.load(bundle, engine="fused", threads=THREADS, cache=False)
    source = format_of(bundle).open()
    model.predict(reference.sample_inputs("supertonic"))
    ratios = []
    for n in range(49, 250, 14):
        feed = reference.sample_inputs("supertonic", latent=n, text=n)
        new, *repeats = (timed(model.predict, feed) for _ in range(4))
        ratios.append(new / median(repeats))
    print(f"  a new length over a repeat: median {median(ratios):.3f}, worst {max(ratios):.3f}")
    for n in (48, 128, 240, 480):
        feed = reference.sample_inputs("supertonic", latent=n)
        gflop = (
            count_flops(source.lower("fast", {k: x.shape for k, x in feed.items()}).graph).total
            / 1e9
        )
        seconds = median(timed(model.predict, feed) for _ in range(7))
        print(f"  length {n:3}: {seconds * 1e3:6.1f} ms {gflop / seconds:4.0f} GFLOP/s")


def pretrained(folder):
    rng = np.random.default_rng(0)
    feeds = {
        "resnet18": {"image": Image.fromarray(rng.integers(0, 256, (224, 224, 3), np.uint8))},
        "minilm": {
            "input_ids": rng.integers(0, 30000, (1, 32)),
            "attention_mask": np.ones((1, 32)),
        },
        "whisper_tiny_encoder": {"mel": rng.standard_normal((1, 80, 3000), np.float32)},
        "distilgpt2_int8": {"input_ids": [[464]], "causal_mask": np.zeros((1, 1, 1, 100))},
    }
    for name, feed in feeds.items():
        if not (path := folder / f"{name}.mlpackage").exists():
            print(f"  {name}: not in {folder}")
            continue
        models = [
            offchip.load(path, engine=e, threads=THREADS, cache=False)
            for e in ("onnxruntime", "fused")
        ]
        states = [model.make_state() for model in models]
        times = [[], []]
        for i in [0, 1] * 5:
            time.sleep(0.2)  # until the other engine's threads stop spinning
            stop = time.perf_counter() + 0.5
            while time.perf_counter() < stop:
                times[i].append(timed(models[i].predict, feed, states[i]))
        theirs, ours = map(median, times)
        last = [list(m.predict(feed, s).values())[-1] for m, s in zip(models, states, strict=True)]
        snr = reference.snr_db(
            *(np.array([*y.values()] if isinstance(y, dict) else y) for y in last)
        )
        print(
            f"  {name:21} onnxruntime {theirs * 1e3:6.1f} ms  fused {ours * 1e3:6.1f} ms"
            f"  {theirs / ours:.2f}x  agrees to {snr:.0f} dB"
        )


def main():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    cli.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "offchip-yardstick"))
    cli.add_argument("--pretrained", type=Path, default=Path(tempfile.gettempdir(), "pretrained"))
    args = cli.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        cli.error(f"there is no part {', '.join(unknown)}")
    peak, target = peak_gflops(), native.host()
    print(f"{target.cpu}, {target}, {THREADS} threads: float32 peak {peak:.0f} GFLOP/s")
    for part in (part for part in args.parts or PARTS if part != "peak"):
        print(part, flush=True)
        if part == "lengths":
            lengths(args.work)
        elif part == "pretrained":
            pretrained(args.pretrained)
        else:
            contest(part, args.work, peak)


if __name__ == "__main__":
    main()
