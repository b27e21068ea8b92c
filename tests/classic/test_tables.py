"""CSV files and JSON Lines as data sets."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from classic import specs
from classic.specs import DOUBLE, STRING, array, optional, saved

HOUSES = "area,rooms,city\n1.5,2,Zürich\n1200,1,NA\n"
PRICES = [223, 2710]


@pytest.fixture(scope="module")
def houses(tmp_path_factory):
    return saved(specs.houses(), tmp_path_factory.mktemp("houses") / "houses.mlmodel")


@pytest.fixture(scope="module")
def vector(tmp_path_factory):
    """y = x[0] + 10 * x[1] + 100 * x[2]"""
    spec = specs.regressor({"x": array(3)}, [1, 10, 100])
    return saved(spec, tmp_path_factory.mktemp("vector") / "vector.mlmodel")


def table(content, name="rows"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def results(cli, model, content, *more, given="rows", output="y"):
    table(content)
    return cli.json("run", model, "-i", given, *more)["outputs"][output]["values"]


def written(name="out.csv"):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    "content",
    [
        HOUSES,
        "\ufeff" + HOUSES.replace("\n", "\r\n"),
        HOUSES.replace("\n", "\r").rstrip(),
        HOUSES.encode("cp1252"),
        HOUSES.replace("ü", "u\N{COMBINING DIAERESIS}"),
        HOUSES.replace(",", "\t").encode("utf-16"),
        HOUSES.replace(",", " | "),
        HOUSES.replace(",", "   "),
        "CITY;Rooms;Area\nZürich;2;1,5\n;;\n\nNA;1;1.200,0\n;;\n",
        "city;rooms;area\nZürich;2;1,5\nNA;1;1 200\n",
        'area,rooms,city\n"1,5",2,Zürich\n1200,1,NA\n',
        'area,rooms,city\n1.5,2,Zürich\n"1,200",1,NA\n',
        "sep=:\narea:rooms:city\n1.5:2:Zürich\n1200:1:NA\n",
        "Prices by city and area\nExported on 2024-01-02,,\n\n" + HOUSES + "# the end\n\x1a",
        ',note,area,rooms,city,\n0,"a;b|c\n""d""",1.5,2,Zürich,\n1,x;y,1200,1, NA ,\n',
        "1.5,2,Zürich\n1200,1,NA\n",
        '{"area": 1.5, "rooms": 2, "city": "Zürich"}\n\n{"city": "NA", "rooms": 1, "area": "1200"}',
        '[{"Area": 1.5, "Rooms": 2,\n "City": "Zürich"}, {"Area": 1200, "Rooms": 1, "City": "NA"}]',
        '[1.5, 2, "Zürich"]\r\n[1200, 1, "NA"]\r\n',
    ],
)
def test_spellings_of_one_table(cli, houses, content):
    assert results(cli, houses, content) == PRICES


@pytest.mark.parametrize(
    ("content", "given"),
    [
        ("1,2,3\n4,5,6\n", "rows"),
        ("a;b;c\n1;2;3\n4;5;6\n", "x=rows"),
        ("x,y,z\n1,2,3\n4,5,6\n", "rows"),
        (",0,1,2\n0,1,2,3\n1,4,5,6\n", "rows"),
        ("id,x[2],x[0],x[1]\nA,3,1,2\nB,6,4,5\n", "rows"),
        ("X1,X2,X3,label\n1,2,3,a\n4,5,6,b\n", "rows"),
        ('id,x\nA,"[1, 2, 3]"\nB,"[4, 5, 6]"\n', "rows"),
        ("c,kind,a,b\n3,p,1,2\n6,q,4,5\n", "rows:a,B,c"),
        ('{"x": [1, 2, 3], "id": 1, "more": 2}\n{"x": [4, 5, 6]}\n', "rows"),
        ("[[1, 2, 3], [4, 5, 6]]", "rows"),
    ],
)
def test_spellings_of_a_vector(cli, vector, content, given):
    assert results(cli, vector, content, given=given) == [321, 654]


@pytest.mark.parametrize("content", ["1\n2\n3\n", "[1, 2, 3]", '{"x": [1, 2, 3]}'])
def test_one_vector_is_no_data_set(cli, vector, content):
    assert results(cli, vector, content) == 321


@pytest.mark.parametrize(
    "content",
    [
        "id,Awful,great\n1,,3\n2,1,0\n",
        "text,awful,great\na great plot but an awful end,0,3\nbad,1,0\n",
        '{"great": 3, "unseen": 9}\n{"awful": 1}\n',
        '{"words": {"great": 3}}\n{"words": {"awful": 1, "unseen": 9}}\n',
        'words\n"{""great"": 3}"\n"{""awful"": 1}"\n',
    ],
)
def test_spellings_of_a_dictionary(cli, stored, content):
    found = results(cli, stored(specs.reviews()), content, output="p")
    np.testing.assert_allclose(np.array(found)[:, 1], 1 / (1 + np.exp([-3, 2])))


def test_the_columns_that_are_taken_for_keys_are_named_and_can_be_chosen(cli, stored):
    model, content = stored(specs.reviews()), "great,awful\n1,5\n"
    assert "took 'great', 'awful' in rows for keys" in cli("run", model, "-i", table(content)).err
    assert results(cli, model, content, given="rows:great", output="label") == ["good"]


def test_the_first_of_some_strings_is_not_taken_for_a_header(cli, stored):
    encoder = stored(specs.one_hot("city", ["Oslo", "Rome"]))
    assert "is named after an input ('city')" in cli.error(
        "run", encoder, "-i", table("Oslo\nRome")
    )
    assert results(cli, encoder, "town\nRome\n", given="rows:town", output="city_hot") == [[0, 1]]


def test_other_arguments_hold_for_every_row(cli, houses):
    assert results(cli, houses, "area,city\n1,Oslo\n2,Oslo\n", "-i", "rooms=1") == [112, 114]
    assert results(cli, houses, HOUSES, "-i", "city=Oslo") == [123, 2510]


def test_missing_values_follow_the_trees_or_a_default(cli, stored):
    trees = stored(specs.forest([(0, specs.ABOVE, 0, True, {0: 1}, {0: 2})], [0], 1))
    assert results(cli, trees, 'x\n-1\nNA\n""\n#N/A\n') == [[2], [1], [1], [1]]
    assert "rows:3: column 'x' has no value" in cli("run", trees, "-i", "rows").err
    fields = {"imputedStringValue": "none"}
    text = stored(specs.model("imputer", {"x": optional(STRING)}, {"y": STRING}, **fields))
    cli("run", text, "-i", table("id,x\n1,\n2,as it came\n"), "-o", "out.csv")
    assert written() == [["id", "y"], ["1", "none"], ["2", "as it came"]]
    assert "Write a .csv or .jsonl file" in cli.error("run", text, "-i", "rows", "-o", "out.npz")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("area,rooms,town\n1,2,Oslo\n", "rows has no column for 'city'."),
        ("aera,rooms,city\n1,2,Oslo\n", "Did you mean 'aera'?"),
        ("a,b,c\n1,2,Oslo\n", "no column of rows is named after an input"),
        ("1,2\n3,4\n", "the model takes 3 values, not 2"),
        ("area,rooms,city\n", "rows has no rows"),
        ("area,rooms,city,area\n1,2,Oslo,3\n", "more than one column for 'area'"),
        ("area;rooms;city\n1.234;2;Oslo\n", "rows:2: '1.234' may be 1.234 or 1234"),
        ("area;rooms;city\n1.5;2;Oslo\n1,5;2;Oslo\n", "rows:3: '1,5' has a decimal comma"),
        ('area,rooms,city\n1,2,Oslo\n1,2,"Oslo\n1,2,Oslo\n', "rows:3: this is not CSV: a quote"),
        ("area,rooms,city\n5%,2,Oslo\n", "rows:2: column 'area' holds '5%', which is not a number"),
        ("area,rooms,city\nx,2,Oslo\ny,2,Oslo\n", "no row of rows could be run"),
    ],
)
def test_a_fault_of_the_whole_table_writes_nothing(cli, houses, content, cause):
    assert cause in cli.error("run", houses, "-i", table(content), "-o", "out.csv")
    assert [path.name for path in Path().iterdir()] == ["rows"]


def test_a_bad_row_keeps_its_place_and_the_rest_go_on(cli, stored):
    strict = stored(specs.houses(strict=True))
    rows = ["1,1,Oslo"] * 300
    bad = {
        3: "x,1,Oslo",
        4: "1,1.5,Oslo",
        90: "1,,Oslo",
        91: "1,1,Rome",
        200: "1,1",
        299: "1,1,a,b",
    }
    table("area,rooms,city\n" + "\n".join(bad.get(i, row) for i, row in enumerate(rows)))
    report = json.loads(cli("run", strict, "-i", "rows", "-o", "out.csv", "--json", status=1).out)
    assert (report["rows"], report["done"]) == (300, 294)
    assert [int(each["sample"]) for each in report["bad_samples"]] == [i + 2 for i in bad]
    assert written()[1:] == [[""] if i in bad else ["112.0"] for i in range(300)]
    assert "cannot leave a row out" in cli.error("run", strict, "-i", "rows", "-o", "out.npz")


def test_a_bad_line_of_json_is_one_bad_row(cli, vector):
    lines = "[1, 2, 3]", "[1, 2, 3]", "[1, 2", "7", "[1, 2]", '[1, "x", 3]', "[4, 5, 6]"
    outcome = cli("run", vector, "-i", table("\n".join(lines)), "-o", "out.jsonl", status=1)
    found = [json.loads(line)["y"] for line in Path("out.jsonl").read_text().splitlines()]
    assert found == [321, 321, None, None, None, None, 654]
    assert "rows:3: this is not valid JSON" in outcome.err


def test_text_stays_text(cli, stored):
    labels = ["=1+1", "007"]
    model = stored(specs.linear_classifier({"x": DOUBLE}, [[1]], [0], labels))
    notes = ["=HYPERLINK(A1)", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", "0042", "-1.5", "1e5", 'a\n"b']
    with Path("rows").open("w", newline="") as file:
        csv.writer(file).writerows([["=id", "x", "label"], *([n, -50, "true"] for n in notes)])
    cli("run", model, "-i", "rows", "-o", "out.csv", "-o", "out.jsonl")
    header, *rows = written()
    assert header == ["'=id", "label (input)", "label", "p[=1+1]", "p[007]"]
    assert [row[0] for row in rows] == [*(f"'{note}" for note in notes[:5]), *notes[5:]]
    assert rows[0][1:4] == ["true", "'=1+1", "1.0"]
    assert '"0042"' in Path("out.csv").read_text()
    objects = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [(each["=id"], each["label"]) for each in objects] == [(note, "=1+1") for note in notes]


def test_the_table_of_inputs_is_not_overwritten(cli, houses):
    name = table(HOUSES, "rows.csv")
    assert "it is the table of inputs" in cli.error("run", houses, "-i", name, "-o", name)


def test_results_are_shown_or_saved_as_arrays(cli, houses):
    table("id," + HOUSES.replace("\n1", "\n\x7f[2J,1") + "x,1,1,Oslo\n" * 400)
    outcome = cli("run", houses, "-i", "rows")
    assert outcome.out.splitlines()[:2] == ["id       y", "\\x7f[2J  223"]
    assert "the start of 402 rows" in outcome.err
    cli("run", houses, "-i", "rows", "-o", "out.npz")
    assert np.load("out.npz")["y"].tolist() == PRICES + [112] * 400


def test_any_model_takes_rows_if_the_results_are_a_table(cli, scale):
    cli("run", scale, "-i", table("t,x_1,x_0\n2,3,4\n5,6,7\n"), "-o", "out.csv")
    assert written() == [["y[0]", "y[1]"], ["8.0", "6.0"], ["35.0", "30.0"]]
    cli("run", scale, "-i", "x=[1,2]", "-i", "t=3", "-o", "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text()) == {"y": [[3, 6]]}


def test_other_commands_take_a_table(cli, houses):
    np.savez("right.npz", y=np.float64(PRICES))
    np.savez("wrong.npz", y=np.float64([PRICES[0], 0]))
    assert cli.json("compare", houses, "right.npz", "-i", table(HOUSES))["passed"]
    cli("compare", houses, "wrong.npz", "-i", "rows", status=1)
    assert cli.json("convert", houses, "out.onnx", "-i", "rows")["verified"]
    assert cli.json("compare", houses, "out.onnx", "-i", "rows")["passed"]
    for command in ["check"], ["bench", "--runs", "1"]:
        assert "only the first of 2 rows" in cli(*command, houses, "-i", "rows").err
    assert cli.json("record", houses, "-i", "rows")["samples"] == ["row0001", "row0002"]
    assert cli("run", houses, "-i", "recording/inputs/row0002.npz").out == "y: 2710.0\n"
    Path("folder").mkdir()
    table(HOUSES, "folder/a.csv")
    cli("run", houses, "-i", "folder", "-o", "results")
    assert np.load("results/a.npz")["y"].tolist() == PRICES


@pytest.mark.slow
def test_memory_does_not_grow_with_the_table(cli, vector):
    def peak(rows):
        table("id,x0,x1,x2\n" + f"{'a' * 500},1,2,3\n" * rows)
        tracemalloc.start()
        cli("run", vector, "-i", "rows", "-o", "out.csv")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    cli("run", vector, "-i", table("1,2,3\n" * 300))  # which prepares the model
    assert peak(7200) < peak(2400) + 500_000
