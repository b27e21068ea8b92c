"""A Core ML model that is written as a package keeps what it had."""

import subprocess
import sys

import converted
import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from packages import ops_of, predict, spec_of, weight_bytes

import offchip
from offchip.editing.convert import converted as try_to_convert
from offchip.formats.coreml.converting import Wishes
from offchip.jobs.listener import Keeper

X = np.linspace(-1, 1, 16, dtype=np.float32)[None]
LARGE = np.random.default_rng(1).normal(size=(64, 64)).astype(np.float32)

DESCRIBED = {
    "classifier": converted.colour_classifier,
    "integer labels": lambda: converted.colour_classifier([7, 8, 9], ct.colorlayout.BGR),
    "image output": lambda: converted.negative(ct.colorlayout.GRAYSCALE),
    "optional input": converted.optional_bias,
    "range": lambda: converted.doubler((1, ct.RangeDim(2, 9, default=4))),
    "list": lambda: converted.doubler(ct.EnumeratedShapes([(1, 2), (1, 5)], default=(1, 5))),
    "state": converted.accumulator,
}


@pytest.mark.parametrize("kind", DESCRIBED)
def test_the_description_is_the_one_that_coremltools_wrote(kind, convert, tmp_path):
    model = DESCRIBED[kind]()
    model.author, model.short_description = "Ann Other", "It is small."
    model.user_defined_metadata["colour"] = "blü"
    source = converted.saved(model, tmp_path)
    done = convert(source)
    assert done.verified
    assert spec_of(done.path).description == spec_of(source).description
    assert spec_of(done.path).specificationVersion == spec_of(source).specificationVersion


def test_weights_come_through(convert, tmp_path):
    done = convert(converted.saved(converted.linear(), tmp_path))
    (linear,) = ops_of(done.path)
    np.testing.assert_array_equal(linear.weight.val, converted.WEIGHT)
    assert done.bytes == sum(f.stat().st_size for f in done.path.rglob("*") if f.is_file())


@pytest.mark.parametrize(
    ("compress", "config"),
    [
        (
            cto.linear_quantize_weights,
            cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block"),
        ),
        (cto.palettize_weights, cto.OpPalettizerConfig(mode="uniform", nbits=3)),
        (cto.prune_weights, cto.OpMagnitudePrunerConfig(target_sparsity=0.7)),
    ],
)
def test_compressed_weights_stay_compressed(compress, config, convert, tmp_path):
    dense = converted.convert(lambda x: mb.linear(x=x, weight=LARGE), (1, 64), fp16=True)
    source = converted.saved(compress(dense, cto.OptimizationConfig(config)), tmp_path)
    done = convert(source)
    assert 0 < weight_bytes(done.path) <= weight_bytes(source)
    (old,), (new,) = (ops_of(path, "linear") for path in (source, done.path))
    np.testing.assert_array_equal(
        new.weight.op.materialized_val_inference(), old.weight.op.materialized_val_inference()
    )


def test_every_function_is_kept_or_one_is_chosen(convert, tmp_path):
    source = converted.two_functions(tmp_path)
    both = spec_of(convert(source).path).description
    assert ([f.name for f in both.functions], both.defaultFunctionName) == (
        ["ones", "tens"],
        "tens",
    )

    one = convert(source, function="ones").path
    assert list(spec_of(one).mlProgram.functions) == ["main"]
    model = offchip.load(one)
    assert model.predict({"x": [1, 2]}, model.make_state())["y"].tolist() == [1, 2]
    with pytest.raises(offchip.InputError, match="Choose it with --function"):
        convert(source, shapes={"x": (2,)})


@pytest.mark.parametrize("precision", [None, "float16"])
def test_a_pipeline_keeps_its_stages(precision, convert, tmp_path):
    source = converted.saved(converted.detector(6, 2), tmp_path)
    done = convert(source, precision=precision)
    old, new = spec_of(source), spec_of(done.path)
    assert new.description == old.description
    assert new.pipeline.models[0].HasField("mlProgram")
    assert new.pipeline.models[1] == old.pipeline.models[1]
    table = np.zeros((6, 6), np.float32)
    table[3] = 0, 1.5, 1, 1, 0.5, 0.5
    assert predict(done.path, {"table": table})["confidence"].tolist() == [[0, 0.75]]


def test_each_stage_has_its_own_weights(convert, tmp_path):
    first = converted.linear()
    second = converted.convert(
        lambda y: mb.linear(x=y, weight=-converted.WEIGHT, name="z"), (1, 16)
    )
    done = convert(converted.saved(ct.utils.make_pipeline(first, second), tmp_path))
    expected = X @ converted.WEIGHT.T @ -converted.WEIGHT.T
    np.testing.assert_allclose(predict(done.path, {"x": X})["z"], expected, rtol=1e-4)


def _converts_exactly(bundle, destination):
    done = try_to_convert(bundle, destination, Wishes(random_weights=True), None, Keeper())
    assert done.verified, (bundle, done.verification)
    outputs = [y for function in done.verification.functions for y in function.outputs]
    assert not any(y.max_error for y in outputs), bundle
    if not any("missing" in note for note in done.notes):
        assert weight_bytes(destination) <= weight_bytes(bundle), bundle


@pytest.mark.parametrize(
    "pattern",
    ["syn-*", "silero-palette-2bit", "fluid-*", pytest.param("*", marks=pytest.mark.slow)],
)
def test_the_bundles_of_the_corpus_go_to_packages(pattern, corpus, tmp_path):
    programs = sorted(corpus.glob(f"{pattern}/*.mlmodelc/model.mil"))
    assert programs
    for program in programs:
        _converts_exactly(program.parent, tmp_path / "model.mlpackage")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mimi", "supertonic", "luxtts"])
def test_the_reference_models_go_to_packages(name, reference_bundle, tmp_path):
    _converts_exactly(reference_bundle(name), tmp_path / "model.mlpackage")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of peak memory")
def test_memory_stays_under_twice_the_size_of_a_large_model(reference_bundle, tmp_path):
    bundle = reference_bundle("luxtts")
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "offchip", "convert", bundle, tmp_path / "model.mlpackage"]
    said = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, check=True)
    assert int(said.stdout.split()[-1]) * 1024 < 2 * weight_bytes(bundle)
