"""Measure the fused engine against ONNX Runtime and OpenVINO, on two threads.

    python benchmarks/speed.py [PART ...] [--pretrained FOLDER]

    peak        what the processor can do with its operands in registers
    mimi, supertonic, luxtts
                the yardstick: speed, first result and memory, each in a process of its own
    lengths     supertonic at new lengths, and from short to long
    pretrained  four well-known models, on each of offchip's engines

Contestants take turns, so that a change in the machine's load meets them all. reference/ builds
the three speech models, and examples/recipes.py converts the pretrained ones.
"""

import argparse
import ctypes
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
import reference
import yardstick
from contest import THREADS
from PIL import Image

import offchip
from offchip.engines.fused.llvm import jit
from offchip.engines.fused.llvm.assembly import Function, Variable
from offchip.engines.fused.targets.table import host
from offchip.formats.table import format_of
from offchip.graph.flops import count_flops

PARTS = ("peak", *reference.NAMES, "lengths", "pretrained")


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def peak_gflops():
    """Twelve chains of float32 multiply-adds on each thread."""
    target, f, turns = host(), Function("ptr"), 10**7
    (memory,) = f.parameters
    x = memory.load("float", target.lanes)
    sums = [Variable(x + i) for i in range(12)]
    with f.loop(0, turns):
        for total in sums:
            total.set(x.fma(x, total.get()))
    memory.store(sum((total.get() for total in sums), x))
    source = "\n".join([*f.declarations, f.text("spin")])
    library = jit.Library(jit.assemble(source, target.machine))
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("spin"))
    zeros = np.zeros((THREADS, 64), np.float32)
    with ThreadPoolExecutor(THREADS) as pool:
        best = min(
            timed(lambda: list(pool.map(spin, [z.ctypes.data for z in zeros]))) for _ in range(20)
        )
    return THREADS * turns * len(sums) * target.lanes * 2 / best / 1e9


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
    cli.add_argument("--work", type=Path, default=yardstick.WORK)
    cli.add_argument("--pretrained", type=Path, default=Path(tempfile.gettempdir(), "pretrained"))
    args = cli.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        cli.error(f"there is no part {', '.join(unknown)}")
    peak, target = peak_gflops(), host()
    print(
        f"{target.machine.cpu}, {target.name}, {THREADS} threads: float32 peak {peak:.0f} GFLOP/s"
    )
    for part in (part for part in args.parts or PARTS if part != "peak"):
        print(part, flush=True)
        if part == "lengths":
            lengths(args.work)
        elif part == "pretrained":
            pretrained(args.pretrained)
        else:
            options = "--work", args.work, "--peak", str(peak)
            subprocess.run([sys.executable, yardstick.__file__, part, *options], check=True)


if __name__ == "__main__":
    main()
