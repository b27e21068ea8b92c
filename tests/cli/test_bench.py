import numpy as np
import pytest

from offchip import InputError, Spec
from offchip.inputs.made_up import likely_shape, made_up
from offchip.spec import Interface


def interface(*specs):
    return Interface({spec.name: spec for spec in specs}, {})


def sequence(name, dtype=np.float32):
    return Spec(name, np.dtype(dtype), (1, None), (1, 24), ranges=((1, 1), (17, 512)))


def test_bench_reports_source_ops(cli, silero):
    facts = cli.json("bench", silero, "--runs", 3, "--top", 20, "-i", "hidden_state=0")
    assert sorted(facts["made_up"]) == ["audio_input", "cell_state"]
    assert (facts["runs"], len(facts["costliest"])) == (3, 20)
    latency = list(facts["latency_seconds"].values())
    assert latency == sorted(latency)
    assert facts["peak_memory_bytes"] > 10**7  # bytes, not kilobytes
    lines = (silero / "model.mil").read_text().split("\n")
    located = [cost for cost in facts["costliest"] if cost["line"]]  # not the engine's own work
    assert len(located) > 15
    for cost in located:
        assert f" = {cost['op']}(" in lines[cost["line"] - 1]


def test_random_weights_are_asked_for_and_announced(cli, corpus):
    model = corpus / "syn-blockwise-blob"
    assert "--random-weights" in cli.error("bench", model)
    outcome = cli("bench", model, "--random-weights", "--runs", 1)
    assert "random" in outcome.err
    assert "random stand-ins" in outcome.out


def test_shapes_are_checked_and_followed(cli, cases):
    arguments = "bench", cases / "enumerated-pairs.mlpackage", "--runs=1"
    assert cli.json(*arguments, "--shape", "a=[1, 32]")["shapes"] == {"a": [1, 32], "b": [1, 512]}
    assert "must be one of" in cli.error(*arguments, "--shape", "a=1,20")
    assert "cannot read --shape" in cli.error(*arguments, "--shape", "a=1,-1")
    assert "no input 'c'" in cli.error(*arguments, "--shape", "c=1")


def test_lengths_follow_inputs_of_a_like_name():
    model = interface(*map(sequence, ["text", "text_mask", "audio", "audioMask", "other"]))
    assert likely_shape(model, "other", {}) == (1, 24)
    assert likely_shape(model, "other", {"text": (1, 30)}) == (1, 30)
    known = {"text": (1, 30), "audio": (1, 99)}
    assert likely_shape(model, "text_mask", known) == (1, 30)
    assert likely_shape(model, "audioMask", known) == (1, 99)
    with pytest.raises(InputError, match="30 or 99"):
        likely_shape(model, "other", known)


def test_height_follows_height_and_width_follows_width():
    pictures = (Spec(name, np.dtype("f4"), (1, None, None)) for name in ("image", "mask"))
    assert likely_shape(interface(*pictures), "mask", {"image": (1, 30, 40)}) == (1, 30, 40)


def test_made_up_values_are_usable():
    integers = ["input_ids", "position_ids", "attention_mask", "padding_mask"]
    model = interface(
        *(sequence(name, np.int32) for name in integers),
        sequence("audio"),
        Spec("audio_length", np.dtype(np.int32), (1,)),
        Spec("steps", np.dtype(np.float16), ()),
        Spec("extra", np.dtype(np.float32), (1,), optional=True),
    )
    feed = made_up(model, {"audio": (1, 40)}, seed=1)
    assert "extra" not in feed
    assert (feed["audio"] > 0).all()
    assert (feed["audio_length"].tolist(), feed["steps"].tolist()) == ([40], 1)
    assert set(feed["input_ids"].flat) == {0, 1}
    assert feed["position_ids"].tolist() == [list(range(40))]
    assert feed["attention_mask"].all()
    assert not feed["padding_mask"].any()
    np.testing.assert_equal(made_up(model, {"audio": (1, 40)}, seed=1), feed)


@pytest.mark.parametrize(
    ("name", "needs_a_second_try"), [("cache_length", False), ("text_length", True)]
)
def test_a_length_that_the_model_uses_as_an_index(cli, program, name, needs_a_second_try):
    model = program(
        f"tensor<int32, [1]> {name}, tensor<fp32, [4]> keys",
        f"tensor<fp32, [1]> y = gather(x = keys, indices = {name});",
    )
    for command in ["bench", "--runs=1"], ["compare"]:
        notes = cli(command[0], model, *command[1:]).err
        assert (f"first values made up for '{name}'" in notes) == needs_a_second_try


def test_a_failure_names_the_inputs_that_were_made_up(cli, program):
    body = "tensor<fp32, [1]> y = gather(x = keys, indices = index);"
    model = program("tensor<int32, [1]> index, tensor<fp32, [4]> keys", body)
    assert "The values of 'keys' were made up" in cli.error("bench", model, "-i", "index=9")


def test_a_huge_input_is_not_made_up(cli, echo):
    assert "'x' [40000, 40000] is too large" in cli.error("bench", echo("[40000, 40000]"))


@pytest.mark.parametrize("command", [["bench"], ["export", "out.onnx"]])
def test_weights_past_the_disk_are_refused_before_they_are_made(cli, program, command):
    table = "tensor<fp16, [40000, 40000]>"
    blob = 'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64))'
    row = "tensor<fp16, [1, 40000]>"
    layers = [f"{row} h{i + 1} = linear(x = h{i}, weight = {table}({blob}));" for i in range(2000)]
    model = program(f"{row} h0", "\n".join(layers), "h2000")
    assert "GB, and the disk has" in cli.error(command[0], model, *command[1:], "--random-weights")
