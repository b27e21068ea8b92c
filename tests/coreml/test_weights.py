import numpy as np
import pytest
from coreml.samples import (
    HTML_PAGE,
    LFS_POINTER,
    WEIGHT,
    WEIGHT_PATH,
    bundle_files,
    link,
    opened,
    program,
    refusal,
    stored_weight,
    weight_file,
    weighted,
    write,
)

from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.program import DTYPES, SUB_BYTE_BITS, Blob, TensorType

BLOB = Blob(WEIGHT_PATH, 64)


def decoded(folder, dtype, shape, offset=64):
    return Weights.in_folder(folder).array(Blob(WEIGHT_PATH, offset), TensorType(dtype, shape), "")


@pytest.mark.parametrize(
    "dtype", ["fp16", "fp32", "int8", "uint8", "int16", "uint16", "int32", "uint32", *SUB_BYTE_BITS]
)
def test_blobs_from_apples_writer(dtype, tmp_path):
    storage = pytest.importorskip("coremltools.libmilstoragepython")
    random = np.random.default_rng(0)
    bits = SUB_BYTE_BITS.get(dtype, 8 * DTYPES[dtype].itemsize)
    low = 0 if dtype.startswith("u") else -(2**bits) // 2
    shapes = [*((count,) for count in range(1, 18)), (7, 3, 11)]
    arrays = [random.integers(low, low + 2**bits, shape).astype(DTYPES[dtype]) for shape in shapes]

    writer = storage._BlobStorageWriter(str(tmp_path / "weight.bin"))
    put = getattr(writer, f"write_{'float' if dtype == 'fp32' else dtype}_data")
    offsets = [put(a.ravel().view(np.uint16 if dtype == "fp16" else a.dtype)) for a in arrays]
    del writer, put

    for array, offset in zip(arrays, offsets, strict=True):
        actual = decoded(tmp_path, dtype, array.shape, offset)
        np.testing.assert_array_equal(actual, array, strict=True)
        assert not actual.flags.writeable


@pytest.mark.parametrize(
    ("dtype", "code", "data", "expected"),
    [
        ("uint3", 12, "b100", [1, 6, 2]),
        ("int4", 8, "2d05", [-3, 2, 5]),
        ("bf16", 5, "803f20c0", [1, -2.5]),
        ("fp8e4m3fn", 16, "387eb0", [1, 448, -0.5]),
        ("fp8e5m2", 17, "3c7bfc", [1, 57344, -np.inf]),
        ("uint6", 13, "", []),
    ],
)
def test_blobs_from_known_bytes(dtype, code, data, expected, tmp_path):
    write(tmp_path, {"weight.bin": weight_file(bytes.fromhex(data), code)})
    assert decoded(tmp_path, dtype, (len(expected),)).tolist() == expected


def test_a_tensor_outlives_its_file(tmp_path):
    tensor = decoded(write(tmp_path, {"weight.bin": weight_file()}), "fp32", (2,))
    before = tensor.tolist()
    (tmp_path / "weight.bin").write_bytes(b"")
    assert tensor.tolist() == before


@pytest.mark.parametrize(
    ("content", "present", "causes"),
    [
        (None, False, ["is missing", "model.mil:4", "--random-weights", "random_weights=True"]),
        (LFS_POINTER, False, [f"Git LFS pointer ({len(LFS_POINTER)} bytes)", "git lfs pull"]),
        (HTML_PAGE, True, ["is an HTML page"]),
        (b"", True, ["is empty"]),
        (weight_file()[:100], True, ["truncated: it has 100 bytes", "model.mil:4 needs 128"]),
        (weight_file()[:-1], True, ["truncated: it has 135 bytes", "model.mil:4 needs 136"]),
        (bytes(200), True, ["model.mil:4 declares fp32 [2]", "at offset 64", "no blob"]),
        (weight_file(code=1), True, ["declares fp32 [2]", "holds fp16 data"]),
        (weight_file(code=99), True, ["unknown type 99"]),
        (weight_file(bytes(12)), True, ["12 bytes instead of 8"]),
    ],
    ids=range(10),
)
def test_bad_weights(content, present, causes, tmp_path):
    write(tmp_path, {"model.mil": weighted()})
    if content is not None:
        write(tmp_path, {"weights/weight.bin": content})
    weights = opened(tmp_path).weights
    message = refusal(weights.check, BLOB, TensorType("fp32", (2,)), "model.mil:4")
    assert weights.present(BLOB) == present
    for cause in ["weights/weight.bin", *causes]:
        assert cause in message


def test_files_are_those_that_any_operation_refers_to(tmp_path):
    def blob(path):
        return f'BLOBFILE(path = string("@model_path/{path}"), offset = uint64(64))'

    text = program(
        f"f(a = fp32({blob('b.bin')}), b = fp32({blob('weights/../b.bin')}))",
        f"{{ g()[c = list<fp32, 1>([{blob('weights/a.bin')}])]; }} -> ();",
    )
    model = opened(write(tmp_path, {"model.mil": text}))
    assert model.weights.files(model.program) == [tmp_path / "b.bin", tmp_path / "weights/a.bin"]


@pytest.mark.parametrize(
    "path",
    [
        "@model_path/../outside.bin",
        "@model_path/weights/../../outside.bin",
        "@model_path/.. /outside.bin",
        "../outside.bin",
        "{outside}",
        "@model_path/{outside}",
        "file://{outside}",
        r"@model_path/..\\outside.bin",
        r"\\\\server\\share\\outside.bin",
        "C:/outside.bin",
        "@model_path/a/../C:outside.bin",
        r"@model_path/a\x00b",
    ],
)
def test_a_path_that_leaves_the_bundle(path, tmp_path):
    write(tmp_path, {"outside.bin": weight_file()})
    text = weighted(path.format(outside=(tmp_path / "outside.bin").as_posix()))
    message = refusal(opened, write(tmp_path / "m.mlmodelc", {"model.mil": text}))
    assert "model.mil:4: the weight path" in message
    assert "leaves the bundle" in message


def test_dots_do_not_climb_out_through_a_linked_folder(tmp_path):
    write(tmp_path, {"elsewhere/inner/keep": b"", "elsewhere/weight.bin": weight_file()})
    bundle = write(tmp_path / "m", {"model.mil": weighted("@model_path/weights/../weight.bin")})
    link(bundle / "weights", tmp_path / "elsewhere" / "inner")
    assert "m/weight.bin is missing" in refusal(stored_weight, bundle)


def test_links_as_in_the_hub_cache(tmp_path):
    bundle = tmp_path / "snapshots" / "rev" / "M"
    for number, (name, content) in enumerate(bundle_files().items()):
        write(tmp_path, {f"blobs/{number}": content})
        link(bundle / name, "../" * (3 + name.count("/")) + f"blobs/{number}")
    for path in bundle, bundle.parent, bundle / "model.mil":
        assert stored_weight(path) == WEIGHT.tolist()


def test_a_shortcut_to_a_program_finds_the_weights_beside_it(tmp_path):
    link(tmp_path / "shortcut", write(tmp_path / "M", bundle_files()) / "model.mil")
    assert stored_weight(tmp_path / "shortcut") == WEIGHT.tolist()
