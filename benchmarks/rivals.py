"""Time offchip against the runtime that a user would otherwise pick for the same model.

    pip install ".[benchmarks]"
    python benchmarks/rivals.py CASE

offchip runs the Core ML conversion, or for piper and kokoro the ONNX file itself. Each rival gets
its own form of the model, in every set-up that may be its fastest. All must agree with PyTorch, or
for piper and kokoro with ONNX Runtime. Models are downloaded and converted on first use. The last
line is the fastest rival's median time over offchip's, or zero if offchip fails.

Some cases need more:

    llm*   `llama-bench` on the PATH, which build_llama_cpp.sh builds
    vad    `pip install --no-deps silero-vad==6.0.0`, and Silero's Core ML model: see --silero
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import contest
import llama_cpp
import numpy as np
import runtimes
from contest import THREADS, Array, Feed, Round, Standing, Step
from rival_cases import CASES, Case

WORK = Path(tempfile.gettempdir(), "offchip-rivals")
_SHARED = Path(__file__).resolve().parents[2] / "shared"
_SILERO = _SHARED / "corpus/coreml/silero-v6.0.0/silero-vad-unified-v6.0.0.mlpackage"


def main() -> int:
    options = _parser().parse_args()
    case = CASES[options.case]
    folder = built(case.model, options.work, options.silero)
    standings = contest.hold(dict(_contestants(options.case, folder)), options.rounds)
    expected = np.load(folder / f"{options.case}.npy")
    for name, standing in standings.items():
        print(f"{name:26} {_judged(standing, case, expected)}")

    *rivals, ours = standings.values()
    if any(rival.fault for rival in rivals):
        sys.exit(f"{options.case}: no ratio, since a rival fails or disagrees")
    ratio = 0 if ours.fault else min(rival.seconds for rival in rivals) / ours.seconds
    print(f"{options.case}: {ratio:.2f} x the fastest rival")
    return 1 if ours.fault else 0


def built(model: str, work: Path, silero: Path = _SILERO) -> Path:
    """The model's folder. It is made once, with the right outputs for each of its cases."""
    folder, unfinished = work / model, work / f"{model}.partial"
    if folder.exists():
        return folder
    import rival_models

    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    cases = {name: case for name, case in CASES.items() if case.model == model}
    example = next(next(iter(cases.values())).feeds())
    reference = rival_models.build(model, unfinished, example, silero)
    for name, case in cases.items():
        outputs = [np.array(reference(feed)) for feed in islice(case.feeds(), case.checked)]
        np.save(unfinished / f"{name}.npy", _joined(outputs))
    return unfinished.rename(folder)


def _contestants(name: str, folder: Path) -> Iterator[tuple[str, Callable[[], Round]]]:
    """The rivals, and last offchip."""
    for path in sorted(folder.iterdir()):
        if path.suffix == ".onnx":
            yield f"onnxruntime {path.stem}", partial(_play, name, _in_onnxruntime, path)
        elif path.suffix == ".xml":
            yield f"openvino {path.stem}", partial(_play, name, _in_openvino, path)
        elif path.suffix == ".gguf":
            yield "libllama", partial(_play, name, llama_cpp.in_library, path)
            decodes = name.endswith("decode")
            yield "llama-bench", partial(llama_cpp.own_round, path, CASES[name].calls, decodes)
    yield "offchip", partial(_play, name, _in_offchip, our_model(folder))


def our_model(folder: Path) -> Path:
    return next(folder.glob("*.mlpackage"), folder / "published.onnx")


def _play(name: str, load: Callable[[Path], Step], path: Path) -> Round:
    case = CASES[name]
    return contest.timed_round(partial(load, path), case.feeds(), range(case.checked))


def _judged(standing: Standing, case: Case, expected: Array) -> str:
    """A contestant's figures. If its outputs are wrong, that becomes its fault."""
    if standing.fault:
        return f"fails: {standing.fault}"
    figures = f"{standing.seconds * 1e3:9.3f} ms"
    if not (outputs := standing.rounds[-1].outputs):
        return figures
    decibels = case.agreement(expected, _joined(outputs))
    if not decibels >= case.least_decibels:
        standing.fault = "it disagrees"
    return f"{figures}  {standing.start_and_memory}  agrees to {decibels:.0f} dB"


def _joined(outputs: list[Array]) -> Array:
    return np.concatenate([output.ravel() for output in outputs], dtype=np.float64)


def _in_offchip(path: Path) -> Step:
    import offchip
    from offchip.model import behind

    model = offchip.load(path, threads=THREADS)
    if (loaded := behind(model)).engine.name != "fused":
        print(f"offchip falls back to ONNX Runtime: {loaded.engine_reason}")
    if _is_silero(path):
        stream = model.stream()
        return lambda feed: stream.step(feed)["vad_output"]
    state, output = model.make_state() if model.states else None, next(iter(model.outputs))
    return lambda feed: model.predict(feed, state)[output]


def _in_onnxruntime(path: Path) -> Step:
    threads = 1 if "one-thread" in path.name else THREADS
    return _step(path, runtimes.in_onnxruntime(path, threads=threads))


def _in_openvino(path: Path) -> Step:
    return _step(path, runtimes.in_openvino(path, tuned=True))


def _step(path: Path, loaded: runtimes.Loaded) -> Step:
    if not _is_silero(path):
        return lambda feed: loaded.run(feed)[0]
    # Silero's own files have other names for their inputs, and one tensor of state.
    carried = {"state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
    carried = {name: x for name, x in carried.items() if name in loaded.inputs}

    def step(feed: Feed) -> Array:
        result, carried["state"] = loaded.run({"input": feed["audio_input"], **carried})
        return result

    return step


def _is_silero(path: Path) -> bool:
    return path.parent.name == "vad"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=CASES, help="llm has 4-bit weights, and llm8 has 8-bit")
    parser.add_argument("--work", type=Path, default=WORK, help="where the models are built, once")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--silero",
        type=Path,
        default=_SILERO,
        help=f"{_SILERO.name}, from the repository FluidInference/mobius on GitHub",
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())
