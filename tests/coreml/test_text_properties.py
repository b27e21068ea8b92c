"""Random programs survive printing and parsing, and damaged files raise only OffchipError."""

from contextlib import suppress

import numpy as np
import pytest
from coreml.samples import bundle_files, comparable, opened, write, zipped
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from offchip.errors import OffchipError
from offchip.formats.coreml.mil import program as mil
from offchip.formats.coreml.mil.text import parse
from offchip.formats.coreml.mil.walk import blobs


def seeded(examples):
    quiet = list(HealthCheck)
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=quiet,
    )


def few(elements, least=0):
    return st.lists(elements, min_size=least, max_size=2).map(tuple)


names = st.sampled_from(["x", "var_1", "_a@b", "tensor", "fp32", "func", "state", "true", "inf"])
dtypes = st.sampled_from(sorted(mil.DTYPES))
tensor_types = st.builds(mil.TensorType, dtypes, few(st.integers(0, 3)))
value_types = st.recursive(
    tensor_types,
    lambda inner: (
        st.builds(mil.ListType, inner, st.none() | st.integers(0, 2))
        | st.builds(mil.TupleType, few(inner))
        | st.builds(mil.DictType, st.just(mil.TensorType("string")), inner)
    ),
    max_leaves=3,
)
flexible_types = st.builds(mil.TensorType, dtypes, few(st.none() | st.integers(0, 60_000)))
types = value_types | flexible_types | st.builds(mil.StateType, tensor_types)
variables = st.builds(mil.Variable, names, types)


def elements(dtype):
    if dtype == "string":
        return st.text(max_size=4)
    if dtype == "bool":
        return st.booleans()
    if "int" in dtype:
        size = 2 ** int(dtype.partition("int")[2])
        low = 0 if dtype.startswith("u") else -size // 2
        return st.integers(low, low + size - 1)
    if dtype in ("fp16", "fp32", "fp64"):
        return st.floats(allow_nan=False, width=int(dtype[2:]))
    return st.sampled_from([0.0, -0.0, 1.5, -0.125, 448.0])


def payloads(type):
    match type:
        case mil.ListType(element, length):
            size = 1 if length is None else length
            return st.lists(payloads(element), min_size=size, max_size=size)
        case mil.TupleType(members):
            return st.tuples(*map(payloads, members)).map(list)
        case mil.DictType(_, value):
            return st.dictionaries(elements("string"), payloads(value), max_size=2)
    count = int(np.prod(type.shape))
    values = st.lists(elements(type.dtype), min_size=count, max_size=count)
    arrays = values.map(lambda flat: np.array(flat, mil.DTYPES[type.dtype]).reshape(type.shape))
    return arrays | st.builds(mil.Blob, elements("string"), elements("uint64"))


literals = value_types.flatmap(lambda type: st.builds(mil.Literal, st.just(type), payloads(type)))
attributes = st.dictionaries(names, literals, max_size=1)
arguments = st.dictionaries(names, few(names | literals), max_size=2)


def blocks(depth):
    inner = few(blocks(depth - 1)) if depth else st.just(())
    operations = st.builds(mil.Operation, names, few(variables), arguments, attributes, inner)
    return st.builds(mil.Block, few(variables), few(operations, least=depth), few(names))


functions = st.builds(mil.Function, names, st.integers(15, 26), blocks(1), attributes)
programs = st.builds(
    mil.Program, few(functions, least=1).map(lambda fs: {f.name: f for f in fs}), attributes
)


class Printer:
    def __init__(self, version):
        self.version = version

    def type(self, type):
        match type:
            case mil.TensorType(dtype, ()) if self.version == "1.3":
                return dtype
            case mil.TensorType(dtype, shape):
                return f"tensor<{dtype}, {list(shape)}>".replace("None", "?")
            case mil.StateType(wrapped):
                return f"state<{self.type(wrapped)}>"
            case mil.ListType(element, length):
                return f"list<{self.type(element)}, {length}>".replace("None", "?")
            case mil.TupleType(members):
                return f"tuple<{', '.join(map(self.type, members))}>"
        return f"dict<{self.type(type.key)}, {self.type(type.value)}>"

    def payload(self, type, value):
        match value:
            case mil.Blob(path, offset):
                string, uint64 = (self.type(mil.TensorType(name)) for name in ("string", "uint64"))
                return f"BLOBFILE(path = {string}({self.plain(path)}), offset = {uint64}({offset}))"
            case np.ndarray():
                return self.plain(value.tolist())
            case dict():
                pairs = [(self.plain(k), self.payload(type.value, v)) for k, v in value.items()]
                return "{" + ", ".join(f"{{{key}, {item}}}" for key, item in pairs) + "}"
        if isinstance(type, mil.TupleType):
            return f"({', '.join(map(self.payload, type.elements, value))})"
        return f"[{', '.join(self.payload(type.element, item) for item in value)}]"

    def plain(self, value):
        if isinstance(value, list):
            return f"[{', '.join(map(self.plain, value))}]"
        if isinstance(value, str):
            return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return value.hex() if isinstance(value, float) else str(value).lower()

    def operand(self, operand):
        if isinstance(operand, str):
            return operand
        if isinstance(operand, tuple):
            inside = ", ".join(map(self.operand, operand))
            return inside if len(operand) == 1 else f"({inside})"
        return f"{self.type(operand.type)}({self.payload(operand.type, operand.value)})"

    def named(self, values):
        return ", ".join(f"{name} = {self.operand(value)}" for name, value in values.items())

    def attributes(self, values):
        return f"[{self.named(values)}]" if values else ""

    def declarations(self, variables):
        return ", ".join(f"{self.type(each.type)} {each.name}" for each in variables)

    def operation(self, op):
        text = f"{self.declarations(op.outputs)} = " if op.outputs else ""
        text += f"{op.kind}({self.named(op.arguments)}){self.attributes(op.attributes)}"
        for block in op.blocks:
            inputs = f"({self.declarations(block.inputs)}) " if block.inputs else ""
            text += f"\n{inputs}{self.body(block)}"
        return f"{text};\n"

    def body(self, block):
        statements = "".join(map(self.operation, block.operations))
        return f"{{\n{statements}}} -> ({', '.join(block.outputs)})"

    def program(self, program):
        text = f"program({self.version})\n{self.attributes(program.attributes)}\n{{\n"
        for f in program.functions.values():
            text += f"func {f.name}<ios{f.opset}>({self.declarations(f.body.inputs)}) "
            text += f"{self.attributes(f.attributes)} {self.body(f.body)};\n"
        return f"{text}}}"


@seeded(100)
@given(programs, st.sampled_from(["1.0", "1.3"]))
def test_round_trip(program, version):
    assert comparable(parse(Printer(version).program(program))) == comparable(program)


SPLICES = [
    *(bytes([character]) for character in b'()[]{}<>,;="?|\\-\0\xff\n'),
    *b"-1 0 99999999999 1e999 nan tensor string bool list< null [] {} ../ BLOBFILE".split(),
]
edits = st.lists(
    st.tuples(
        st.integers(0, 10**6),
        st.integers(0, 6),
        st.sampled_from(SPLICES) | st.binary(max_size=2),
    ),
    min_size=1,
    max_size=3,
)


def edited(data, edits):
    for place, removed, inserted in edits:
        start = place * 7919 % len(data)  # small numbers, which are drawn most, spread out too
        data = data[:start] + inserted + data[start + removed :]
    return data


def use(path):
    with suppress(OffchipError):
        model = opened(path)
        for blob, type, _ in blobs(model.program):
            assert model.weights.array(blob, type, "here").shape == type.shape


@pytest.mark.parametrize(
    "pattern",
    [
        "syn-enumerated-13/*/model.mil",
        "syn-multifunction/*/model.mil",
        "syn-blockwise-blob/*/model.mil",
        "ct-add-model/*/coremldata.bin",
        "parakeet-eou-small/*preprocessor*/metadata.json",
        "dtln-aec-128/*/Manifest.json",
        "dtln-aec-128/*/Data/*/model.mlmodel",
    ],
)
def test_a_damaged_file_raises_only_offchip_errors(pattern, corpus, tmp_path):
    (source,) = corpus.glob(pattern)
    if source.name in ("coremldata.bin", "metadata.json"):
        write(tmp_path, {"model.mil": (source.parent / "model.mil").read_bytes()})
    if source.name == "Manifest.json":
        (tmp_path / "Data").mkdir()

    @seeded(150)
    @given(edits)
    def check(edits):
        use(write(tmp_path, {source.name: edited(source.read_bytes(), edits)}))

    check()


@seeded(200)
@given(edits=edits)
def test_damaged_zips_and_weights_raise_only_offchip_errors(edits, tmp_path):
    files = bundle_files()
    archive = zipped(tmp_path / "m.zip", files)
    archive.write_bytes(edited(archive.read_bytes(), edits))
    use(archive)
    files["weights/weight.bin"] = edited(files["weights/weight.bin"], edits)
    use(zipped(archive, files))
