"""Inputs as JSON, CSV and .safetensors, as people and their programs save them."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

TABLE = [[1.5, -2], [3, 1234.25]]


def values(cli, model, content, *more, given="data"):
    Path("data").write_bytes(content.encode() if isinstance(content, str) else content)
    return cli.json("run", model, "-i", given, *more)["outputs"]["y"]["values"]


def refusal(cli, model, content):
    Path("data").write_bytes(content.encode() if isinstance(content, str) else content)
    return cli.error("run", model, "-i", "data")


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2\n3,1234.25",
        "\ufeff1.5, -2\r\n\r\n3, 1234.25\r\n,\r\n",
        "1.5\t-2\r\n3\t1234.25\r\n".encode("utf-16"),
        "Höhe;Länge\r1,5;-2\r3;1.234,25\r".encode("cp1252"),
        "sep=;\n1,5;\N{MINUS SIGN}2\n3;1 234,25\n",
        "1.5|-2\n3|1'234.25\n",
        '"1,5","-2"\n"3","1234,25"\n',
        '"a, b","two\nlines"\n1.5,-2,\n3,"1,234.25",\n',
        "# saved by NumPy\n 1.500e+00  -2.0e+00\n 3.0e+00   1.23425e+03\n",
        "Measurements\n\nBMI,P1\n1.5,-2\n3,1234.25\n",
        ",0,1\n0,1.5,-2.0\n1,3.0,1234.25\n",
        '"","V1","V2"\n"1",1.5,-2\n"2",3,1234.25\n',
        ",,\n,a,b\n,1.5,-2\n,3,1234.25\n",
        "x,y\n1.5,-2\n3,1234.25\n",
        "[[1.5, -2], [3, 1234.25]]",
        '\ufeff{"x": [[1.5, -2], ["3", 1234.25]], "text": "hello", "none": null}',
        '{"other": [1.5, -2, 3, 1234.25]}'.encode("utf-16"),
        "[1.5, -2]\n\n[3, 1234.25]\n",
        '{"x": [1.5, -2], "id": "a"}\n{"x": [3, 1234.25]}\n',
        '[{"x": [1.5, -2]}, {"x": [3, 1234.25]}]',
        safetensors.numpy.save({"x": np.float64(TABLE), "other": np.int8([1])}),
    ],
    ids=lambda content: ascii(content[:24]),
)
def test_spellings_of_one_table(cli, echo, content):
    assert values(cli, echo([2, 2]), content) == TABLE


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5\n2\n", [1.5, 2]),
        ("1,2\n", [1, 2]),
        ("x\n1,5\n2,5\n", [1.5, 2.5]),
        ("2\n1,5\n", [2, 1.5]),
        ("1,5\n2\n", [1.5, 2]),
        ("1,05\n2,5\n", [1.05, 2.5]),
        ("1.234\n0.5\n", [1.234, 0.5]),
        ("1,234;0,5\n", [1.234, 0.5]),
        ("A long title\n\nx\n\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH FULL STOP}5\n2\n", [1.5, 2]),
        ("TRUE,false\n", [1, 0]),
        ("name,x\na,1\nb,2\n", [1, 2]),
    ],
)
def test_one_row_or_column_is_a_list(cli, echo, content, expected):
    assert values(cli, echo("[1, ?]"), content) == [pytest.approx(expected)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,2\n3,\n", "data:2: column 2 is empty"),
        ('1\n""\n2\n', "data:2: column 1 is empty"),
        ("1,2,3\n4,5\n6,7,8\n", "data:2: column 3 is empty"),
        ("1,2\n3,4,5\n", "data:2: this row has 3 cells, and line 1 has 2"),
        ("1,2\n#N/A,4\n", "data:2: column 1 holds '#N/A'"),
        ("x\nn/a\n1\n", "data:2: column 'x' holds 'n/a'"),
        ("#DIV/0!\n1\n", "data:1: column 1 holds '#DIV/0!'"),
        ("5%\n1\n", "data:1: column 1 holds '5%'"),
        ("1,2x\n3,4\n", "data:1: column 2 holds '2x'"),
        ("a,b\n1,2\nTotal,2\n", "data:3: column 'a' holds 'Total'"),
        ("1;2\n3;1,234\n", "data:2: '1,234' may be 1234 or 1.234"),
        ("1;1.234\n", "data:1: '1.234' may be 1.234 or 1234"),
        ("0.5;1\n0,5;1\n", "data:2: '0,5' has a decimal comma, but '0.5' on line 1"),
        ("0,1\n0.5,2.0\n", "data:1: '0 1' may be a row of numbers, or a header from pandas"),
        ("x,x\n1,2\n", "more than one column 'x'"),
        ("a,b\n", "data is not a .npy"),
        ("[1, 2,\n]", "data:2: this is not valid JSON"),
        ("[[1, 2], [3]]", "data: its rows differ in length"),
        ('{"x": [[1, null]]}', "data: 'x'[0][1]: null is not a number"),
        ('{"x": 1, "x": 2}', "data: 'x' is given twice"),
        ('[{"x": 1}, {"y": 2}]', "data: object 2: it has no 'x'"),
        ("[" * 40 + "]" * 40, "more than 32 axes"),
        ("[" * 100_000, "nests too deeply"),
        (safetensors.numpy.save({"x": np.ones(4)})[:-1], "damaged .safetensors file"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_doubt_or_a_fault_is_named_with_its_place(cli, echo, content, cause):
    assert cause in refusal(cli, echo("[?, ?]"), content)


def test_how_a_table_was_read_is_noted(cli, echo):
    Path("a.csv").write_text("Title\n;a;b\n0;1,5;2\n1;3;4\n")
    assert cli("run", echo([2, 2]), "-i", "a.csv").err.splitlines() == [
        "note: took line 1 of a.csv for its title.",
        "note: took line 2 of a.csv for its header.",
        "note: left out the first column of a.csv, which has no name.",
        "note: read a.csv with decimal commas.",
    ]
    Path("a.csv").write_text("1\n\n2\n")
    assert "passed over 1 line of a.csv" in cli("run", echo([2]), "-i", "a.csv").err
    Path("a.csv").write_text("1,5\n2,5\n")
    assert "as two columns of whole numbers" in cli("run", echo([2, 2]), "-i", "a.csv").err


def test_columns_go_to_inputs_by_name_or_by_choice(cli, scale):
    table = "label,b,t,a\nfirst,1,2,3\nsecond,4,5,6\n"
    streaming = "--stream", "--feedback=none"
    assert values(cli, scale, table, "-ix=data:a,b", *streaming) == [[[6, 2]], [[30, 20]]]
    assert "has no column 'c'. Its columns are 'label'," in cli.error("run", scale, "-ix=data:c")


def test_each_row_may_be_a_step(cli, echo):
    assert values(cli, echo([1, 1, 2]), "1,2\n3,4\n", "--stream") == [[[[1, 2]]], [[[3, 4]]]]


def test_json_gives_several_inputs_and_reads_what_run_prints(cli, scale):
    assert values(cli, scale, '{"x": ["NaN", Infinity], "t": -1}') == [["NaN", "-Infinity"]]


@pytest.mark.parametrize("content", ["16777217,1\n", "[16777217, 1.0]"])
def test_integers_stay_exact(cli, echo, content):
    assert values(cli, echo([2], "int32"), content) == [16777217, 1]


@pytest.mark.parametrize("header_bytes", [0x80, 0x0280, 0x4B50])  # a pickle's start, and a zip's
def test_a_safetensors_file_of_bfloat16_whatever_its_first_bytes(cli, echo, header_bytes):
    header = json.dumps({"x": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}})
    content = struct.pack("<Q", header_bytes) + header.ljust(header_bytes).encode()
    assert values(cli, echo([2]), content + struct.pack("<2H", 0x3FC0, 0xC000)) == [1.5, -2]


def test_outputs_may_be_recorded_as_safetensors(cli, echo):
    safetensors.numpy.save_file({"y": np.float32([1, 2])}, "y.safetensors")
    assert cli.json("compare", echo([2]), "y.safetensors", "-i", "[1,2]")["passed"]
    cli("compare", echo([2]), "y.safetensors", "-i", "[1,3]", status=1)
