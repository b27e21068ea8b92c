"""Every command on a neuralnetwork and on its espresso bundle."""

import coremltools  # noqa: F401  (or each conversion would start a process to import it)
import numpy as np
import pytest
from networks.building import RANK5, array, layer, network, saved


@pytest.fixture(params=["", "c"], ids=["mlmodel", "espresso"])
def digits(shared, request):
    return shared / f"corpus/legacy/mnist-apple/MNISTClassifier.mlmodel{request.param}"


def test_inspect_lists_layers(cli, digits):
    facts = cli.json("inspect", digits)
    assert (facts["kind"], facts["layers"]["convolution"]) == ("neuralNetworkClassifier", 3)
    assert facts["weights"]["parameters"] == 98_442
    assert "Layers" in cli("inspect", digits).out


def test_run_check_compare_and_bench(cli, digits):
    seven = digits.with_name("digit-7.png")
    assert "classLabel" in cli("run", digits, "-i", seven).out
    assert cli.json("check", digits, "-i", seven)["findings"] == []
    cli("compare", digits, digits.with_suffix(".mlmodel"), "-i", seven)
    assert "drawing_" in cli("bench", digits, "--runs", "1", "--top", "9").out


def test_convert_to_fp16(cli, digits):
    seven = digits.with_name("digit-7.png")
    cli("convert", digits, "new.mlpackage", "--precision", "float16", "-i", seven)
    assert cli.json("inspect", "new.mlpackage")["kind"] == "mlProgram"
    cli("check", "new.mlpackage", "-i", seven)


def test_a_custom_layer_is_inspected_and_checked_but_not_run(cli, tmp_path):
    layers = [layer("tanh", "x", "a"), layer("custom", "a", className="Swish")]
    path = saved(network({"x": array(4)}, layers), tmp_path)
    facts = cli.json("inspect", path)
    assert (facts["layers"], facts["inputs"][0]["shape"]) == ({"tanh": 1, "custom": 1}, [4])
    assert "Swish" in cli("check", path).out
    for command in ("run", path, "-i", "x=1"), ("convert", path, "new.mlpackage"):
        assert "custom 'makes_y'" in cli.error(*command)


def test_a_sequence_is_run_and_converted(cli, tmp_path):
    turn = layer("permute", axis=[1, 0, 2, 3])
    path, x = saved(network({"x": array(2)}, [turn], mapping=RANK5), tmp_path), np.eye(3, 2)
    np.save("x.npy", x.reshape(3, 1, 2, 1, 1))
    cli("convert", path, "new.mlpackage", "--shape", "x=1..9,1,2,1,1")
    for model in path, "new.mlpackage":
        cli("run", model, "-i", "x=x.npy", "-o", "y.npz")
        np.testing.assert_equal(np.load("y.npz")["y"].squeeze(), x.T)


def test_fix_takes_samples_by_the_names_that_it_then_changes(cli, tmp_path):
    path = saved(network({"0": array(4)}, [layer("tanh", "0", "1")], "1"), tmp_path)
    done = cli("fix", path, "-o", "new.mlpackage", "--for", "neural-engine", "-i", "0=[1,2,3,4]")
    assert "verified on 1 sample" in done.out
    assert "'0' is 'v_0'" in done.err
