from pathlib import Path

import coremltools  # noqa: F401  (or each conversion would start a process to import it)
from packages import spec_of


def test_it_says_what_it_wrote_and_how_it_compares(cli, examples):
    said = cli(
        "convert", examples / "digits.mlpackage", "new.mlpackage", "-i", examples / "seven.png"
    )
    assert "against the source, on 1 sample" in said.out
    assert said.out.endswith("for ios16 and later), verified\n")
    assert "writing the package" in said.err


def test_json_has_the_verification(cli, echo):
    report = cli.json(
        "convert", echo("[1, ?]"), "new.mlpackage", "--shape", "x=1,8", "--target", "ios18"
    )
    assert (report["written"], report["verified"], report["target"]) == (True, True, "ios18")
    assert report["functions"][0]["outputs"][0]["shape"] == [1, 8]
    assert spec_of("new.mlpackage").specificationVersion == 9


def test_a_failed_verification_exits_with_one(cli, program):
    one = "tensor<fp32, [1]>"
    body = f"{one} large = mul(x = x, y = fp32(1000));\n{one} y = square(x = large);"
    model = program(f"{one} x", body)
    said = cli("convert", model, "new.mlpackage", "--precision", "float16", status=1)
    assert "--precision float32" in said.err
    assert "was not written" in said.err
    assert not Path("new.mlpackage").exists()


def test_options_that_onnx_lacks_are_refused(cli, scale):
    assert "has none" in cli.error("convert", scale, "new.onnx", "--target", "ios17")
    assert "float32 only" in cli.error("convert", scale, "new.onnx", "--precision", "float16")
