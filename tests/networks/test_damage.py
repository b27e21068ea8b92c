"""Whatever is wrong with a network's files, the result is a run or one of offchip's own errors."""

import json
import random as rng
import shutil
from contextlib import suppress

import pytest
from networks.building import array, floats, layer, network, random, saved

import offchip
from offchip.errors import ModelError
from offchip.formats.coreml.legacy.network.control_flow import TRANSLATORS
from offchip.inputs.made_up import made_up
from offchip.model import behind

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]
ODD_NUMBERS = [0, 1, 1, 2, 2, 3, 4, 7, -1, -2, 2**31, 2**62]
ODD_VALUES = [*ODD_NUMBERS, 0.5, 1e300, 10**400, None, "", "x", [], {}, True]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def attempt(path):
    """Whether it runs. Any error but offchip's own gets out."""
    with suppress(offchip.OffchipError):
        model = offchip.load(path, cache=False, engine="onnxruntime")
        return bool(model.predict(made_up(behind(model).interface)))
    return False


def fill(message, dice, depth=0):
    """Sets fields at random."""
    for field in message.DESCRIPTOR.fields:
        own = getattr(message, field.name)
        is_list, count = hasattr(own, "extend"), dice.choice([1, 2, 2, 3, 4])
        if dice.random() < 0.4 or field.type == field.TYPE_STRING or depth > 2:
            continue
        with suppress(ValueError, TypeError):  # a value that the field cannot hold
            if field.message_type:
                for inner in [own.add() for _ in range(count)] if is_list else [own]:
                    inner.SetInParent()
                    fill(inner, dice, depth + 1)
            elif is_list:
                own.extend(dice.choices(ODD_NUMBERS, k=count))
            else:
                value = bytes(count) if field.type == field.TYPE_BYTES else dice.choice(ODD_NUMBERS)
                setattr(message, field.name, value)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_layer_of_each_type_with_random_parameters(tmp_path, seed):
    dice, runs = rng.Random(seed), 0
    for kind in sorted(TRANSLATORS) * 2:
        inputs = " ".join(["x"] * dice.choice([0, 1, 1, 1, 2, 2, 3]))
        shape = dice.choices([1, 2, 4], k=dice.randint(1, 5))
        model = network({"x": array(*shape)}, [layer(kind, inputs)], mapping=dice.randint(0, 1))
        fill(getattr(model.neuralNetwork.layers[0], kind), dice)
        runs += attempt(saved(model, tmp_path))
    assert runs > 40


@pytest.mark.parametrize("seed", SEEDS)
def test_a_network_with_bytes_changed(tmp_path, seed):
    window = {"kernelChannels": 1, "outputChannels": 2, "kernelSize": [1, 2], "same": {}}
    body = {"layers": [layer("add", "y", "y", alpha=1)]}
    layers = [
        layer("convolution", "x", "a", weights=floats(random(4)), **window),
        layer("reshapeStatic", "a", "y", targetShape=[2, -1]),
        layer("loop", "", "", maxLoopIterations=2, bodyNetwork=body),
    ]
    path, dice = saved(network({"x": array(1, 1, 3, 3)}, layers), tmp_path), rng.Random(seed)
    whole, runs = path.read_bytes(), []
    for _ in range(100):
        data = bytearray(whole)
        data[dice.randrange(len(data))] ^= 1 << dice.randrange(8)
        path.write_bytes(data)
        runs.append(attempt(path))
    assert set(runs) == {True, False}


@pytest.fixture
def bundle(shared, tmp_path):
    source = shared / "corpus/legacy/mnist-apple/MNISTClassifier.mlmodelc"
    return shutil.copytree(source, tmp_path / source.name, copy_function=shutil.copyfile)


def places(node):
    """Each container in a JSON document, with each of its keys."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("part", ["net", "shape"])
def test_a_bundle_with_a_field_changed(bundle, part, seed):
    path, dice = bundle / f"model.espresso.{part}", rng.Random(seed)
    whole, runs = path.read_text(), []
    for _ in range(40):
        document = json.loads(whole)
        node, key = dice.choice(list(places(document)))
        node[key] = dice.choice(ODD_VALUES)
        if dice.random() < 0.2:
            del node[key]
        path.write_text(json.dumps(document))
        runs.append(attempt(bundle))
    assert set(runs) == {True, False}


@pytest.mark.parametrize("part", ["net", "shape", "weights"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(LFS_POINTER), "is a Git LFS pointer"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "not valid JSON|is truncated"),
    ],
    ids=["missing", "lfs", "cut"],
)
def test_a_damaged_file_of_a_bundle_is_named(bundle, part, damage, cause):
    bundle.chmod(0o755)
    damage(path := bundle / f"model.espresso.{part}")
    with pytest.raises(ModelError, match=cause) as caught:
        offchip.load(bundle)
    assert caught.value.file == str(path)


@pytest.mark.parametrize(
    "only",
    [
        layer("fillStatic", "", targetShape=[2**20, 2**20]),
        layer("tile", reps=[2**20, 2**20]),
        layer("loadConstantND", "", shape=[2**20, 2**20], data=floats([1])),
    ],
)
def test_a_huge_tensor_is_refused_before_it_is_made(tmp_path, only):
    with pytest.raises(offchip.OffchipError, match="elements"):
        offchip.load(saved(network({"x": array(2)}, [only]), tmp_path))
