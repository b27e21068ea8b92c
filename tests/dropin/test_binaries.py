"""The stand-ins for coremltools' compiled libraries, held to the real ones where those exist."""

import importlib
import itertools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from offchip.formats.coreml.binaries import blobs, kmeans, package

RANGES = {
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (1, 2, 3, 4, 6, 8, 16, 32)},
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (4, 8, 16, 32)},
    "fp16": (0, 2**16 - 1),
    "float": (-(10**6), 10**6),
}
APPLE = "com.apple.CoreML"

# It runs as on a platform without the libraries, whether or not this one has them.
WITHOUT_BINARIES = """
import sys
for name in "torch", "sklearn", *(f"coremltools.{{n}}" for n in {missing}):
    sys.modules[name] = None
import offchip
{before}
import coremltools as ct, coremltools.optimize.coreml as cto, numpy as np
from coremltools.converters.mil import Builder as mb
{after}
weight = np.random.default_rng(0).normal(size=(128, 96)).astype(np.float32)
x = np.ones((1, 96), np.float32)

@mb.program(input_specs=[mb.TensorSpec((1, 96))], opset_version=ct.target.iOS18)
def program(x):
    return mb.linear(x=x, weight=weight, name="y")

def error(model):
    return np.abs(model.predict({{"x": x}})["y"] - x @ weight.T).mean() / np.sqrt(96)

for _ in range(2):  # the second replaces the first
    ct.convert(program, minimum_deployment_target=ct.target.iOS18).save("plain.mlpackage")
model = ct.models.MLModel("plain.mlpackage")
assert error(model) < 0.002
for name, compress, config, most in [
    ("int4", cto.linear_quantize_weights, cto.OpLinearQuantizerConfig(dtype="int4"), 0.15),
    ("palette", cto.palettize_weights, cto.OpPalettizerConfig(nbits=3), 0.2),
    ("pruned", cto.prune_weights, cto.OpMagnitudePrunerConfig(target_sparsity=0.25), 0.1),
]:
    compress(model, cto.OptimizationConfig(config)).save(f"{{name}}.mlpackage")
    assert 0.002 < error(ct.models.MLModel(f"{{name}}.mlpackage")) < most, name
"""
LIBRARIES = ("libmilstoragepython", "libmodelpackage", "_deps.kmeans1d")
PATCH = "offchip.patch_coremltools(force=True)"


def real(library):
    module = importlib.import_module(f"coremltools.{library}")
    if module.__name__.startswith("offchip"):
        pytest.skip(f"needs coremltools' own {library}")
    return module


def python(*arguments, cwd):
    cwd.mkdir(exist_ok=True)
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def samples(word):
    """Every remainder of a byte and of a record, with one tensor twice."""
    rng = np.random.default_rng(0)
    tensors = [rng.integers(*RANGES[word], size, endpoint=True) for size in (*range(10), 64, 257)]
    return [*tensors, np.array(RANGES[word]), tensors[5]]


def written(library, path, word):
    writer = library._BlobStorageWriter(str(path))
    return [getattr(writer, f"write_{word}_data")(values) for values in samples(word)]


@pytest.mark.parametrize("word", RANGES)
def test_a_weight_file_has_apples_bytes(word, tmp_path):
    apple = real("libmilstoragepython")
    offsets = written(apple, tmp_path / "theirs", word)
    assert written(blobs, tmp_path / "ours", word) == offsets
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    readers = [each._BlobStorageReader(str(tmp_path / "theirs")) for each in (blobs, apple)]
    for offset in offsets[1:]:  # Apple's cannot read the empty one
        ours, theirs = (getattr(reader, f"read_{word}_data")(offset) for reader in readers)
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.flags.writeable == theirs.flags.writeable


@pytest.mark.parametrize("word", RANGES)
def test_a_weight_file_reads_back(word, tmp_path):
    offsets = written(blobs, tmp_path / "w", word)
    read = getattr(blobs._BlobStorageReader(str(tmp_path / "w")), f"read_{word}_data")
    for offset, values in zip(offsets, samples(word), strict=True):
        np.testing.assert_array_equal(read(offset), values)


def test_the_stand_ins_have_every_method():
    for ours, library in (blobs, "libmilstoragepython"), (package, "libmodelpackage"):
        for name, theirs in vars(real(library)).items():
            if isinstance(theirs, type):
                public = {method for method in dir(theirs) if not method.startswith("_")}
                assert public <= set(dir(getattr(ours, name)))


def test_a_weight_file_is_continued_as_apple_does(tmp_path):
    for name, library in ("ours", blobs), ("theirs", real("libmilstoragepython")):
        for truncate in (True, True, False):
            writer = library._BlobStorageWriter(str(tmp_path / name), truncate_file=truncate)
            writer.write_uint3_data(np.uint8([1, 2, 7]))
            del writer
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


@pytest.mark.parametrize(
    ("name", "method", "offset", "cause"),
    [
        ("w", "read_int8_data", 64, "holds fp32 data"),
        ("w", "read_float_data", 0, "holds no blob"),
        ("w", "read_float_data", 6400, "is truncated"),
        ("absent", "read_float_data", 64, "is missing"),
    ],
)
def test_a_bad_read_names_its_cause(name, method, offset, cause, tmp_path):
    blobs._BlobStorageWriter(str(tmp_path / "w")).write_float_data(np.ones(3))
    with pytest.raises(RuntimeError, match=cause):
        getattr(blobs._BlobStorageReader(str(tmp_path / name)), method)(offset)


def filled(library, folder):
    """The package's files, with the identifiers numbered by the items' names."""
    (folder / "weights").mkdir(parents=True)
    (folder / "weights" / "weight.bin").write_bytes(b"weights")
    path = folder / "m.mlpackage"
    made = library.ModelPackage(str(path))
    with tempfile.NamedTemporaryFile() as spec:  # as coremltools does
        spec.write(b"model")
        spec.flush()
        made.setRootModel(spec.name, "old.mlmodel", APPLE, "Old")
        names = {made.replaceRootModel(spec.name, "model.mlmodel", APPLE, "Modèle"): "root"}
    names[made.addItem(str(folder / "weights"), "weights", APPLE, "Weights")] = "weights"
    del made
    text = (path / "Manifest.json").read_text("utf-8")
    manifest = json.loads(re.sub("|".join(names), lambda found: names[found[0]], text))
    files = {f.relative_to(path): f.read_bytes() for f in path.glob("Data/**/*.*") if f.is_file()}
    return manifest, len(text), files


def test_a_package_is_as_apple_makes_it(tmp_path):
    apple = real("libmodelpackage")
    assert filled(package, tmp_path / "ours") == filled(apple, tmp_path / "theirs")
    for name in ("ours", "theirs"):
        path = str(tmp_path / name / "m.mlpackage")
        ours, theirs = (each.ModelPackage(path) for each in (package, apple))
        assert ours.findItemByNameAuthor("weights", "nobody") is None
        for field in ("identifier", "path", "name", "author", "description"):
            assert getattr(ours.getRootModel(), field)() == getattr(theirs.getRootModel(), field)()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"1.0.0"', '"2.0.0"', "fileFormatVersion"),
        ('"author"', '"writer"', "must give each item"),
        (f"{APPLE}/weights", f"{APPLE}/gone", "is missing"),
        (f"{APPLE}/weights", "../../weights", "leaves the package"),
        ("{", "[", "not valid JSON"),
    ],
)
def test_a_damaged_manifest_is_refused(old, new, cause, tmp_path):
    filled(package, tmp_path)
    path = tmp_path / "m.mlpackage"
    assert package.ModelPackage.isValid(str(path))
    text = (path / "Manifest.json").read_text("utf-8")
    (path / "Manifest.json").write_text(text.replace(old, new), "utf-8")
    assert not package.ModelPackage.isValid(str(path))
    with pytest.raises(RuntimeError, match=cause):
        package.ModelPackage(str(path))


def test_a_refused_change_loses_nothing(tmp_path):
    filled(package, tmp_path)
    opened = package.ModelPackage(str(tmp_path / "m.mlpackage"))
    source = str(tmp_path / "weights" / "weight.bin")
    for change, arguments, cause in [
        (opened.setRootModel, (source, "other", APPLE), "already has a root model"),
        (opened.addItem, (source, "weights", APPLE), "already has an item"),
        (opened.addItem, (source, "x", "../.."), "outside the package"),
        (opened.replaceRootModel, (f"{source}.absent", "model.mlmodel", APPLE), "no such file"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            change(*arguments, "")
    again = package.ModelPackage(opened.path())
    assert Path(again.getRootModel().path()).read_bytes() == b"model"


@pytest.mark.parametrize("k", [1, 2, 3, 5])
def test_the_clusters_are_the_best_of_all(k):
    rng = np.random.default_rng(k)
    values, weights = np.sort(rng.normal(size=11)), rng.uniform(0.1, 5, 11)

    def error(cuts):
        runs = zip(np.split(values, cuts), np.split(weights, cuts), strict=True)
        return sum(w @ (x - np.average(x, weights=w)) ** 2 for x, w in runs)

    clusters, centroids = kmeans.cluster(values, k, weights=weights)
    best = min(map(error, itertools.combinations(range(1, 11), k - 1)))
    assert weights @ (values - np.take(centroids, clusters)) ** 2 == pytest.approx(best)


@pytest.mark.parametrize(("count", "k"), [(1, 4), (7, 7), (1000, 16), (3000, 256)])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_clusters_are_apples(count, k, weighted):
    rng = np.random.default_rng(count)
    values, weights = rng.normal(size=count), rng.integers(1, 9, count) if weighted else None
    ours, theirs = (
        each.cluster(values, k, weights=weights) for each in (kmeans, real("_deps.kmeans1d"))
    )
    assert ours.clusters == theirs.clusters
    np.testing.assert_allclose(ours.centroids, theirs.centroids, atol=1e-12)


def test_repeated_values_and_zero_weights_are_clustered():
    assert kmeans.cluster([2, 1, 2, 1], 3) == ([1, 0, 1, 0], [1, 2, 2])
    clusters, centroids = kmeans.cluster([0, 1, 5, 9], 2, weights=[0, 1, 0, 1])
    assert np.take(centroids, clusters)[[1, 3]].tolist() == [1, 9]


def converted(folder, missing=LIBRARIES, *, before="", after=""):
    script = WITHOUT_BINARIES.format(missing=missing, before=before, after=after)
    done = python("-c", script, cwd=folder)
    files = {file.relative_to(folder): file.read_bytes() for file in folder.rglob("weight.bin")}
    assert len(files) == 4
    return files, done.stderr


def test_coremltools_converts_and_compresses_after_its_import(tmp_path):
    converted(tmp_path, after=PATCH)
    assert b"@model_path/weights/weight.bin" in next(tmp_path.rglob("*.mlmodel")).read_bytes()


@pytest.mark.slow
def test_before_its_import_it_is_quiet_and_writes_the_same_weights(tmp_path):
    ours, said = converted(tmp_path / "ours", before=PATCH)
    assert "Fail" not in said
    for library in LIBRARIES:
        real(library)
    assert converted(tmp_path / "theirs", (), before=PATCH)[0] == ours


@pytest.mark.slow
def test_apples_own_tests_of_its_libraries_pass(tmp_path):
    script = f"""
import os, sys, pytest
from offchip.formats.coreml.binaries.supply import supply_binaries
sys.modules.update(dict.fromkeys(f"coremltools.{{name}}" for name in {LIBRARIES}))
supply_binaries()
import coremltools
root = os.path.dirname(coremltools.__file__)
tests = [f"{{root}}/test/blob", f"{{root}}/test/modelpackage/test_modelpackage.py"]
sys.exit(pytest.main([*tests, "-q", "-c", os.devnull, "--rootdir", root, "-p", "no:cacheprovider"]))
"""
    print(python("-c", script, cwd=tmp_path).stdout.splitlines()[-1])
