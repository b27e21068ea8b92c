"""Compiling, against what Apple's compiler wrote for the same packages."""

import re

import numpy as np
import pytest

import offchip
from offchip.formats.coreml.compiler import compile_model
from offchip.formats.coreml.mil.printer import program_text
from offchip.formats.coreml.mil.text import parse
from offchip.formats.coreml.read import read
from offchip.inputs.made_up import made_up


def lines(text):
    return [line.rstrip() for line in text.strip().splitlines()]


def test_apples_texts_print_as_they_were(corpus):
    texts = sorted(corpus.rglob("model.mil"))
    assert len(texts) > 20
    for path in texts:
        text = path.read_text()
        if "CoreML_InputDefaultValues" in text or re.search(r"program\(1.3\)[^$]*<ios17>", text):
            continue  # decimal floats, and the newer dialect for an older opset
        assert lines(program_text(parse(text))) == lines(text), path


def test_a_package_compiles_to_apples_bundle(corpus, tmp_path):
    (package,), (apples,) = (
        corpus.glob(f"silero-int8/*.{kind}") for kind in ("mlpackage", "mlmodelc")
    )
    compile_model(package, tmp_path)
    ours, theirs = (lines((each / "model.mil").read_text()) for each in (tmp_path, apples))
    assert ours[ours.index("{") :] == theirs[2:]  # the line before names the compiler
    assert (tmp_path / "weights/weight.bin").read_bytes() == (
        apples / "weights/weight.bin"
    ).read_bytes()
    ours, theirs = ((each / "coremldata.bin").read_bytes() for each in (tmp_path, apples))
    assert (ours[:83], len(ours), ours[-16:]) == (theirs[:83], len(theirs), theirs[-16:])
    assert read(tmp_path).interfaces == read(apples).interfaces


def test_loops_and_lists_round_trip(corpus, tmp_path):
    (package,) = corpus.glob("dtln-aec-128/*.mlpackage")
    compile_model(package, tmp_path)
    original, compiled = offchip.load(package), offchip.load(tmp_path)
    inputs = made_up(original._loaded.interface)
    np.testing.assert_equal(compiled.predict(inputs), original.predict(inputs))


@pytest.mark.parametrize(
    "value",
    [
        "tensor<fp32, [6]>([inf, -inf, nan, -0x0p+0, 0x1p-149, 0x1.fffffep+127])",
        "tensor<bf16, [1]>([0x1.02p+3])",
        "tensor<bool, [1, 2]>([[true, false]])",
        "tensor<int32, [2, 0]>([])",
        r'string("a \"b\" \\ \n\r\u0000 é")',
    ],
)
def test_awkward_values_print_as_they_parse(value):
    text = f"program(1.3)\n[a = {value}]\n{{ func main<ios18>(fp32 x) {{ }} -> (x); }}"
    assert lines(program_text(parse(text)))[1] == f"[a = {value}]"


def test_a_package_without_its_weights_is_refused(corpus, tmp_path):
    with pytest.raises(offchip.ModelError, match=r"weight\.bin is missing"):
        compile_model(next(corpus.glob("kokoro-duration/*.mlpackage")), tmp_path)
