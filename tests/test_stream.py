import json
import re

import numpy as np
import onnx_ir as ir
import pytest
import soundfile

import offchip
from offchip.errors import InputError
from offchip.graph.ancestry import ancestry
from offchip.inputs.feedback import check_feedback, infer_feedback
from offchip.spec import Interface, Spec

SILERO = {"new_hidden_state": "hidden_state", "new_cell_state": "cell_state"}


@pytest.fixture
def program(tmp_path):
    """Load a model of float32 vectors, given as lines like `y = add(x = a, y = b)`."""

    def load(inputs, lines, outputs):
        vector = "tensor<fp32, [2]>"
        ops = (f"{vector} {line};" for line in lines)
        path = tmp_path / "model.mil"
        path.write_text(
            "program(1.3)\n{\n"
            f"func main<ios18>({', '.join(f'{vector} {name}' for name in inputs)}) {{\n"
            + "\n".join(ops)
            + f"\n}} -> ({', '.join(outputs)});\n}}\n"
        )
        return offchip.load(path)

    return load


@pytest.fixture
def accumulator(program):
    """Returns x times the sum of every x so far."""
    lines = ["new_total = add(x = total, y = x)", "y = mul(x = new_total, y = x)"]
    return program(["x", "total"], lines, ["y", "new_total"])


def ys(stream, *xs):
    return [stream.step({"x": np.full(2, x, np.float32)})["y"][0] for x in xs]


# Stepping


def test_state_starts_at_zero_and_is_carried(accumulator):
    stream = accumulator.stream()
    assert stream.feedback == {"new_total": "total"}
    assert ys(stream, 1, 2, 3) == [1, 6, 18]
    assert list(stream.step({"x": [0.0, 0.0]})) == ["y"]


def test_reset_goes_back_to_the_start(accumulator):
    stream = accumulator.stream()
    ys(stream, 5, 5)
    stream.reset()
    assert ys(stream, 1, 2) == [1, 6]


def test_streams_are_independent(accumulator):
    first, second = accumulator.stream(), accumulator.stream()
    assert ys(first, 1) + ys(second, 10) + ys(first, 1) == [1, 100, 2]


def test_a_step_may_replace_the_state(accumulator):
    stream = accumulator.stream()
    assert stream.step({"x": [1.0, 1.0], "total": [10.0, 20.0]})["y"].tolist() == [11, 21]
    assert ys(stream, 1) == [12]


@pytest.mark.parametrize(
    "bad", [{}, {"x": np.ones(3)}, {"x": np.ones(2), "total": np.ones(3)}, np.ones(2)]
)
def test_a_failed_step_leaves_the_state_alone(accumulator, bad):
    stream = accumulator.stream()
    ys(stream, 1)
    with pytest.raises(InputError):
        stream.step(bad)
    assert ys(stream, 2) == [6]


@pytest.mark.parametrize("feedback", [None, {"new_total": "total"}])
def test_an_input_returned_as_given_is_always_carried(program, feedback):
    lines = ["new_total = add(x = total, y = x)", "y = add(x = new_total, y = bias)"]
    model = program(["x", "total", "bias"], lines, ["y", "new_total", "bias"])
    stream = model.stream(feedback)
    assert stream.feedback == (feedback or {"new_total": "total", "bias": "bias"})
    assert ys(stream, 1) == [1]

    bias = np.full(2, 100, np.float32)
    assert list(stream.step({"x": [1.0, 1.0], "bias": bias})) == ["y"]
    bias[:] = 0  # the stream must hold its own copy
    assert ys(stream, 1) == [103]


def test_core_ml_state_is_carried_and_renewed(tmp_path):
    (tmp_path / "model.mil").write_text(
        """program(1.3)
        {
            func main<ios18>(state<tensor<fp16, [2]>> total, tensor<fp16, [2]> x) {
                tensor<fp16, [2]> old = read_state(input = total);
                tensor<fp16, [2]> y = add(x = old, y = x);
                write_state(data = y, input = total);
            } -> (y);
        }"""
    )
    model = offchip.load(tmp_path / "model.mil")
    stream = model.stream()
    assert stream.feedback == {}
    assert ys(stream, 1, 2) + ys(model.stream(), 7) + ys(stream, 3) == [1, 3, 7, 6]
    stream.reset()
    assert ys(stream, 4) == [4]


# Explicit feedback


def test_explicit_feedback_overrules_the_names(accumulator):
    stream = accumulator.stream({"y": "total"})
    totals = [stream.step({"x": [2.0, 2.0]})["new_total"][0] for _ in range(3)]
    assert totals == [2, 6, 14]


def test_empty_feedback_carries_nothing(accumulator):
    outputs = accumulator.stream({}).step({"x": [1.0, 1.0], "total": [2.0, 2.0]})
    assert list(outputs) == ["y", "new_total"]


@pytest.mark.parametrize(
    ("feedback", "message"),
    [
        ({"h_uot": "h_in"}, "no such output. Did you mean 'h_out'"),
        ({"h_out": "zzz"}, "no such input. Its inputs are .*'h_in'"),
        ({"h_in": "h_out"}, "maps outputs to inputs: write 'h_out': 'h_in'"),
        ({"decoder": "h_in"}, r"\[1, 640, 1\], so it cannot feed input 'h_in'.*\[1, 1, 640\]"),
        ({"h_out": "h_in", "c_out": "h_in"}, "'h_out' and 'c_out' both feed input 'h_in'"),
        (["h_out"], "must be a dict"),
        ({"h_out": 0}, "must be a dict"),
    ],
)
def test_wrong_feedback_is_explained(corpus, feedback, message):
    model = offchip.load(corpus / "parakeet-eou-small/decoder.mlmodelc", random_weights=True)
    with pytest.raises(InputError, match=message):
        model.stream(feedback)


def test_feedback_must_keep_the_kind_of_number():
    step, time = Spec("step", np.dtype("int32"), (1,)), Spec("time", np.dtype("float16"), (1,))
    with pytest.raises(InputError, match=r"'time' is float16 \[1\], so .* is int32 \[1\]"):
        check_feedback({"time": "step"}, Interface({"step": step}, {"time": time}))


# Inference on real models


def stream_mimi(model, shared, reference, latent="latent", frames=40):
    expected = np.load(shared / "models/mimi/expected.npz")
    stream = model.stream()
    steps = [stream.step({latent: row.reshape(1, 32)}) for row in expected["latent"][:frames]]
    audio = np.concatenate([a.ravel() for step in steps for a in step.values()])
    return stream.feedback, reference.snr_db(expected["var_724"][:frames].ravel(), audio)


@pytest.mark.parametrize(("precision", "decibels"), [("float32", 90), ("fast", 60)])
def test_mimi(shared, reference, reference_bundle, precision, decibels):
    model = offchip.load(reference_bundle("mimi"), precision=precision)
    feedback, snr = stream_mimi(model, shared, reference)
    assert {o: i for o, i in feedback.items() if o != i} == reference.MIMI_FEEDBACK
    assert len(feedback) == 24
    assert snr >= decibels


def test_mimi_with_meaningless_names(shared, reference, reference_bundle, tmp_path):
    bundle = reference_bundle("mimi")
    model = offchip.load(bundle)
    names = np.random.default_rng(0).permutation(sorted({*model.inputs, *model.outputs}))
    new = {str(name): f"q{number}" for number, name in enumerate(names)}
    text = re.sub(r"\w+", lambda m: new.get(m[0], m[0]), (bundle / "model.mil").read_text())
    renamed = tmp_path / "renamed.mlmodelc"
    (renamed / "weights").mkdir(parents=True)
    (renamed / "weights/weight.bin").hardlink_to(bundle / "weights/weight.bin")
    (renamed / "model.mil").write_text(text)

    feedback, snr = stream_mimi(offchip.load(renamed), shared, reference, new["latent"], frames=20)
    expected = {new[o]: new[i] for o, i in reference.MIMI_FEEDBACK.items()}
    assert {o: i for o, i in feedback.items() if o != i} == expected
    assert snr >= 60


def test_silero_matches_the_recording_from_a_mac(corpus):
    folder = corpus / "silero-recorded"
    samples, _ = soundfile.read(folder / "02_pyannote_sample.wav", dtype="float32")
    samples = np.pad(np.pad(samples, (0, -len(samples) % 4096), "edge"), (64, 0))
    stream = offchip.load(folder / "silero-256ms-v6.2.1.mlmodelc").stream()
    assert stream.feedback == SILERO

    chunks = (samples[None, i : i + 4160] for i in range(0, len(samples) - 64, 4096))
    actual = [stream.step({"audio_input": chunk})["vad_output"].item() for chunk in chunks]
    recorded = json.loads((folder / "02_pyannote_sample.json").read_text())["chunks"]
    errors = np.abs(np.subtract(actual, [chunk["probability"] for chunk in recorded]))
    assert errors.mean() < 0.002
    assert errors.max() < 0.06


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("silero-v6.0.0/silero-vad-unified-v6.0.0.mlpackage", SILERO),
        ("parakeet-eou-small/decoder.mlmodelc", {"h_out": "h_in", "c_out": "c_in"}),
        ("dtln-aec-128/DTLN_AEC_128_Part1.mlpackage", {"Identity_1": "states_in"}),
        (
            "deepfilternet3/DeepFilterNet3_Streaming.mlmodelc",
            {f"h_{part}_out": f"h_{part}_in" for part in ("enc", "erb", "df")},
        ),
        pytest.param(
            "parakeet-eou-encoder/streaming_encoder.mlmodelc",
            {
                f"new_{name}": name
                for name in (
                    "pre_cache",
                    "cache_last_channel",
                    "cache_last_time",
                    "cache_last_channel_len",
                )
            },
            marks=pytest.mark.slow,
        ),
    ],
)
def test_public_models(corpus, path, expected):
    model = offchip.load(corpus / path, random_weights=True)
    stream = model.stream()
    assert stream.feedback == expected
    free = (spec for name, spec in model.inputs.items() if name not in expected.values())
    inputs = {spec.name: np.ones(spec.default_shape or spec.shape, spec.dtype) for spec in free}
    for _ in range(2):
        assert stream.step(inputs).keys() == model.outputs.keys() - expected.keys()


def test_a_tie_lists_the_candidates(program):
    model = program(["a", "b"], ["p = add(x = a, y = b)", "q = mul(x = a, y = b)"], ["p", "q"])
    with pytest.raises(InputError, match=r"(?s)feedback=.*'p' .* could feed 'a', 'b'.*'q' "):
        model.stream()


def test_a_model_without_state_says_so(corpus):
    with pytest.raises(InputError, match=r"nothing can be fed back.*feedback="):
        offchip.load(corpus / "fluid-tiny-ops/Argmax.mlmodelc").stream()


# Inference on sketches of models


def infer(inputs, outputs):
    """Inputs are `name:size`. Outputs are `name:size`, then `input=distance` for each ancestor."""

    def specs(words):
        pairs = (word.split(":") for word in words)
        return {name: Spec(name, np.dtype("float32"), (int(size),)) for name, size in pairs}

    rows = [output.split() for output in outputs.split(",")]
    paths = {
        head.split(":")[0]: {name: int(d) for name, d in (path.split("=") for path in rest)}
        for head, *rest in rows
    }
    return infer_feedback(Interface(specs(inputs.split()), specs(row[0] for row in rows)), paths)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("k", "new_k"), ("v", "new_v")),
        (("k", "k_next"), ("v", "v_next")),
        (("h_in", "h_out"), ("c_in", "c_out")),
        (("in_a", "out_a"), ("in_b", "out_b")),
        (("prevKey", "nextKey"), ("prevValue", "nextValue")),
        (("past_key_values.0.key", "present.0.key"), ("past_key_values.1.key", "present.1.key")),
        (("r1i", "r1o"), ("r2i", "r2o")),
        (("audio_cache", "audio_cache_out"), ("states", "stateN")),
    ],
)
def test_names_settle_a_tie(first, second):
    paths = f"u=3 {first[0]}=2 {second[0]}=2"
    outputs = f"{second[1]}:4 {paths}, {first[1]}:4 {paths}, z:9 {paths}"
    feedback = infer(f"u:8 {first[0]}:4 {second[0]}:4", outputs)
    assert feedback == {first[1]: first[0], second[1]: second[0]}


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected"),
    [
        pytest.param(
            "audio_in:8 h_in:4 speaker:5",
            "audio_out:8 audio_in=1 h_in=3 speaker=4, h_out:4 audio_in=2 h_in=2 speaker=3, p:1",
            {"h_out": "h_in"},
            id="a signal by its name",
        ),
        pytest.param(
            "a:8 cache:4", "p:8 a=1 cache=3, q:4 a=2 cache=2", {"q": "cache"}, id="a last signal"
        ),
        pytest.param(
            "a:8 b:4 d:1",
            "p:7 a=5 b=4 d=4, q:4 a=2 b=1 d=3, r:1 d=1",
            {"q": "b", "r": "d"},
            id="nameless state and a counter",
        ),
        pytest.param(
            "a:8 k:4 in_length:1",
            "p:7 a=5 k=4, new_k:4 a=2 k=1, out_length:1 in_length=1",
            {"new_k": "k"},
            id="a length by its name",
        ),
        pytest.param(
            "in_0:8 in_1:4 in_2:4",
            "out_0:7 in_0=5 in_1=4 in_2=2, out_1:4 in_0=4 in_1=3 in_2=1, out_2:4 in_0=2 in_1=1",
            {"out_1": "in_2", "out_2": "in_1"},
            id="numbers are not names",
        ),
        pytest.param("a:8 cache:4", "p:8 a=2 cache=2, q:4 a=1", {"q": "cache"}, id="a delay line"),
    ],
)
def test_state_is_told_from_the_signal(inputs, outputs, expected):
    assert infer(inputs, outputs) == expected


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        pytest.param("a:8", "p:8 a=5", id="a filter"),
        pytest.param("audio_in:8", "audio_out:8 audio_in=5", id="a named filter"),
        pytest.param("a:8 b:4", "p:8 a=1 b=3, q:4 a=2 b=2", id="no input would be left"),
        pytest.param("a:8 b:5", "p:8 a=2 b=9", id="no output would be left"),
        pytest.param("hidden:8 b:5", "p:8 hidden=2 b=9", id="a signal named like state"),
        pytest.param(
            "a:8 b:4 g:1",
            "p:8 a=1 b=3 g=4, q:4 a=2 b=2 g=3, r:2 a=4 b=3 g=5",
            id="only a knob would be left",
        ),
        pytest.param(
            "a:8 b:4 e:5",
            "p:8 a=1 b=3 e=1, q:4 a=2 b=2, r:2 a=4 e=3",
            id="the rest would not drive the state",
        ),
        pytest.param(
            "a:8 k:4 e:5",
            "p:8 a=1 k=3 e=4, new_k:4 a=2 k=2 e=3, r:2 a=4 k=3 e=5",
            id="unnamed beside named state",
        ),
        pytest.param(
            "a:8 b:4 d:4", "p:7 a=5, q:4 a=4 b=2 d=3, r:4 a=5 b=3 d=4", id="one nearest to both"
        ),
        pytest.param(
            "a:8 b:4 d:1", "p:7 a=5 b=4 d=9, q:4 a=2 b=1, r:1 d=17", id="a length, not a counter"
        ),
        pytest.param("audio:8 tail:8", "p:8 audio=3 tail=1, q:8 audio=2", id="overlap and add"),
        pytest.param("a:8 style:4", "p:7 a=2 style=2, style:4 style=0", id="only returned"),
    ],
)
def test_doubt_asks_for_feedback(inputs, outputs):
    with pytest.raises(InputError, match="feedback="):
        infer(inputs, outputs)


# Ancestry


def test_ancestry_follows_values_through_branches_and_loops():
    graph = ir.from_onnx_text(
        """
        <ir_version: 10, opset_import: ["": 20]>
        g (float[2] a, float[2] b, bool flag, int64 turns)
            => (float[2] near, float[2] shaped, float[2] left, float[2] right, float[2] looped) {
            far = Relu(a)
            farther = Add(far, b)
            near = Add(farther, far)
            size = Shape(b)
            shaped = Reshape(a, size)
            left, right = If(flag) <
                then_branch = yes () => (float[2] y0, float[2] y1) { y0 = Neg(a) y1 = Neg(b) },
                else_branch = no () => (float[2] n0, float[2] n1) { n0 = Neg(far) n1 = Abs(b) }
            >
            looped = Loop(turns, "", a) <
                body = turn (int64 i, bool go, float[2] sum) => (bool more, float[2] next) {
                    more = Identity(go)
                    next = Add(sum, b)
                }
            >
        }
        """
    ).graph
    assert ancestry(graph) == [
        {"a": 2, "b": 2},
        {"a": 1},
        {"a": 2, "flag": 1},
        {"b": 2, "flag": 1},
        {"a": 1, "b": 2, "turns": 1},
    ]
