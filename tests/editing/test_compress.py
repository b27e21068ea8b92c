"""The search, on small networks whose results NumPy gives."""

import converted
import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from packages import ops_of, predict, spec_of

import offchip
from offchip.checks.measures import Score
from offchip.editing.compression.bench import Accuracy
from offchip.editing.compression.goals import Goal

RNG = np.random.default_rng(0)
LOUD, QUIET = RNG.normal(size=(2, 128, 128)).astype(np.float32)
SAMPLES, UNSEEN = ([{"x": x} for x in RNG.normal(size=(8, 16, 128))] for _ in range(2))


def two_layers(x):
    """One matters 40 dB less than the other."""
    quiet = mb.relu(x=mb.linear(x=x, weight=QUIET, name="quiet"))
    return mb.add(x=mb.linear(x=x, weight=LOUD, name="loud"), y=mb.mul(x=quiet, y=0.01), name="y")


def expected(x):
    return x @ LOUD.T + 0.01 * np.maximum(x @ QUIET.T, 0)


def snr_db(path, feed):
    y = expected(feed["x"])
    return 10 * np.log10(np.square(y).sum() / np.square(predict(path, feed)["y"] - y).sum())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    model = converted.convert(two_layers, (16, 128), target=ct.target.iOS17, fp16=True)
    return converted.saved(model, tmp_path_factory.mktemp("source"))


@pytest.fixture
def compress(source, tmp_path):
    def compressed(model=source, name="small", samples=SAMPLES, **options):
        return offchip.compress(model, tmp_path / f"{name}.mlpackage", samples=samples, **options)

    return compressed


def test_bits_go_where_they_matter(compress):
    done = compress(snr=28)
    bits = {
        op.name: op.weight.op.lut.val.size.bit_length() - 1 for op in ops_of(done.path, "linear")
    }
    assert bits == {"loud_cast_fp16": 6, "quiet_cast_fp16": 2}
    assert (done.verified, done.target) == (True, "ios17")
    assert min(snr_db(done.path, feed) for feed in UNSEEN[:2]) > 28

    (chosen,) = (each for each in done.candidates if each.chosen)
    assert (chosen.scheme, chosen.bytes) == ("mixed", done.bytes)
    assert chosen.snr_db == pytest.approx(snr_db(done.path, SAMPLES[0]), abs=1)
    assert done.bytes == min(each.bytes for each in done.candidates if each.meets_goal)


def test_a_size_is_kept_to_and_used(compress):
    done = compress(size=0.026, target="ios18")
    assert 20_000 < done.bytes <= 26_000
    assert snr_db(done.path, UNSEEN[0]) > 38  # 8 bits for one layer; 4 for both would give 20
    with pytest.raises(offchip.InputError, match="cannot be made smaller than"):
        compress(size=0.005)


def test_a_compressed_model_can_be_compressed_further(compress):
    first = compress(snr=38)
    second = compress(first.path, "smaller", snr=15)
    assert second.bytes < 0.7 * first.bytes
    assert snr_db(second.path, UNSEEN[0]) > 15


def test_a_bound_that_no_scheme_meets_changes_no_weight(compress):
    done = compress(snr=100)
    assert set(done.layers.values()) == {"unchanged"}
    assert any("No weight was compressed" in note for note in done.notes)


@pytest.mark.parametrize(
    ("snrs", "is_safe"),
    [([20, 21, 22], True), ([19.9, 20, 20], False), ([21, 30, 40], False), ([24, 60, 90], True)],
)
def test_samples_that_differ_much_need_a_margin(snrs, is_safe):
    assert Goal(snr_db=20).is_safely_met(Accuracy(snrs, Score(1, 3), [])) == is_safe


def test_decisions_are_kept_for_a_model_that_gives_only_integers(compress, tmp_path):
    model = converted.convert(lambda x: mb.reduce_argmax(x=two_layers(x), name="best"), (16, 128))
    source = converted.saved(model, tmp_path)
    done = compress(source, agreement=90)
    found = [predict(done.path, feed)["best"] == expected(feed["x"]).argmax(1) for feed in SAMPLES]
    assert np.mean(found) >= 0.9
    assert done.bytes < 0.3 * done.candidates[0].bytes
    with pytest.raises(offchip.InputError, match="Use --agreement"):
        compress(source, snr=20)


def test_a_branch_that_no_sample_takes_is_left_alone(compress, tmp_path):
    def either(x):
        is_huge = mb.greater(x=mb.reduce_max(x=x), y=1e3)
        return mb.cond(
            pred=is_huge,
            _true_fn=lambda: mb.linear(x=x, weight=QUIET),
            _false_fn=lambda: mb.linear(x=x, weight=LOUD),
        )

    done = compress(converted.saved(converted.convert(either, (16, 128)), tmp_path), snr=15)
    taken, other = (
        block.operations[-1].weight for block in ops_of(done.path, "cond")[0].blocks[::-1]
    )
    assert taken.op.op_type.startswith("constexpr_")
    np.testing.assert_array_equal(other.val, QUIET)
    assert any("No sample depends on" in note for note in done.notes)


def test_functions_go_on_sharing_their_weights(compress, source, tmp_path):
    descriptor = ct.utils.MultiFunctionDescriptor()
    for name in ("first", "second"):
        descriptor.add_function(str(source), "main", name)
    descriptor.default_function_name = "first"
    ct.utils.save_multifunction(descriptor, str(both := tmp_path / "both.mlpackage"))
    done = compress(both, snr=28, function="second")
    assert done.bytes < 0.35 * done.candidates[0].bytes
    first, second = (predict(done.path, UNSEEN[0], function=f)["y"] for f in ("first", "second"))
    np.testing.assert_array_equal(first, second)
    assert "In function 'first'" in done.verification.gaps[0]


def test_a_model_with_a_state_is_measured_on_its_second_step(compress, tmp_path):
    def delayed(x, memory):
        y = mb.linear(x=mb.read_state(input=memory), weight=LOUD.astype(np.float16), name="y")
        mb.coreml_update_state(state=memory, value=x)
        return y

    specs = mb.TensorSpec((16, 128), types.fp16), mb.StateTensorSpec((16, 128), types.fp16)
    done = compress(converted.saved(converted.convert(delayed, *specs), tmp_path), snr=28)
    assert list(done.layers.values()) == ["palette6"]  # the first step gives only zeros


def test_a_model_without_large_weights_is_written_as_it_is(compress, doubling):
    done = compress(doubling, snr=20)
    assert (done.verified, done.layers) == (True, {})


def test_onnx_is_converted_on_the_way(compress, source, tmp_path):
    done = compress(offchip.convert(source, tmp_path / "model.onnx").path, snr=28)
    assert spec_of(done.path).specificationVersion == ct.target.iOS16
    assert done.bytes < 25_000
    assert snr_db(done.path, UNSEEN[0]) > 28


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "give one goal"),
        ({"snr": 20, "size": 1}, "give one goal"),
        ({"snr": float("nan")}, "snr must be a number above 0"),
        ({"agreement": 101}, "up to 100"),
        ({"size": "big"}, "size must be a number"),
        ({"snr": 20, "target": "ios15"}, "came with iOS 16"),
        ({"snr": 20, "samples": None}, "samples must be"),
        ({"snr": 20, "samples": [SAMPLES[0], {"x": [1.0]}]}, "sample 2: input 'x'"),
        ({"snr": 20, "samples": {"x": np.full((16, 128), np.nan)}}, "the source gives NaN"),
    ],
)
def test_what_cannot_work_is_refused(options, cause, compress, tmp_path):
    with pytest.raises(offchip.InputError, match=cause):
        compress(**options)
    assert not list(tmp_path.iterdir())
