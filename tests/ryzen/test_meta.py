import copy
import json
from fractions import Fraction

import pytest

from offchip.errors import ModelError, UnsupportedError
from offchip.formats.ryzen import buffers, meta
from offchip.formats.ryzen.expressions import evaluate


def test_real_metas_are_written_back_as_they_were(front_meta, real_metas, tmp_path):
    for path in front_meta, *real_metas.values():
        meta.write(meta.read(path), copied := tmp_path / "copy.json")
        # Dumped again, so that the order of the keys counts too.
        assert json.dumps(json.loads(copied.read_text())) == json.dumps(
            json.loads(path.read_text())
        )


def test_unknown_fields_survive_at_every_level_of_a_combined_meta(front_meta):
    document = json.loads(front_meta.read_text())
    op = document["op_list"][0]
    tensor = next(iter(document["tensor_map"].values()))
    for part in document, op, op["attrs"]["group"], tensor, document["fused_tensors"]["in"]:
        part["later"] = {"nested": [1, None]}
    document["aux_info"] = None
    combined = {"first": document, "second": copy.deepcopy(document)}
    assert meta.to_json(meta.from_json(combined, "meta.json")) == combined


def test_offsets_are_recomputed_from_scratch(front_meta):
    blank = meta.read(front_meta)
    for tensor in blank.tensor_map.values():
        tensor.offset = 1
    for buffer in blank.fused_tensors.values():
        buffer.buffer_size = 1
    buffers.lay_out(blank)
    assert meta.to_json(blank) == json.loads(front_meta.read_text())


@pytest.mark.parametrize(
    ("row", "sizes"),
    [
        (0, [3417088, 6291456, 19709952, 12582912, 16000000]),
        (3, [13640704, 25165824, 78692352, 50331648, 63972352]),
    ],
)
def test_the_plan_is_that_of_amds_allocator(front_meta, row, sizes):
    front = meta.read(front_meta)
    assert list(vars(buffers.plan(front, front.rows[row])).values())[:5] == sizes


def test_scratch_offsets_are_those_of_amds_allocator(front_meta):
    front = meta.read(front_meta)
    offsets = [3145728, 9708544, 0, 6144, 0, 6144, 12288, 6144, 12288, 18432, 0, 3557376]
    scratch = buffers.plan(front, front.rows[0]).scratch
    assert [placement.offset for placement in scratch] == offsets
    assert (scratch[1].first, scratch[1].last) == (1, 9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.pop("tensor_map"), "tensor_map is missing"),
        (lambda m: m["op_list"].append(3), r"op_list\[13\] must be an object"),
        (lambda m: m["op_list"][2].update(in_args=[1]), r"op_list\[2\].in_args must be a list"),
        (lambda m: m["op_list"][0]["attrs"]["pads"].update(type="tensor"), "not 'tensor'"),
        (lambda m: m["fused_tensors"]["in"].update(buffer_size=-1), "not negative"),
        (lambda m: m["dynamic_shape_list"][4].update(h="64"), r"list\[4\] must hold only sizes"),
        (lambda m: m.update(aux_info={"offchip": 1}), "offchip must be an object"),
    ],
)
def test_a_malformed_meta_is_refused_with_the_place(front_meta, change, message):
    change(document := json.loads(front_meta.read_text()))
    with pytest.raises(ModelError, match=f"^m.json: .*{message}"):
        meta.from_json(document, "m.json")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dd_meta_major_version": 2}, "version 2"),
        ({"aux_info": {"offchip": {"format_version": 2}}}, "newer offchip.*Upgrade"),
    ],
)
def test_later_formats_are_refused(front_meta, fields, message):
    with pytest.raises(UnsupportedError, match=message):
        meta.from_json(json.loads(front_meta.read_text()) | fields, "m.json")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("floor(w/2)*floor(h/2)", 6),
        ("Min(w, h) - -1", 6),
        ("w/2", Fraction(5, 2)),
        *((text, None) for text in ("x", "w/0", "w**w", "w.real", "open('f')", "(", "1" * 300)),
    ],
)
def test_expressions_are_arithmetic_and_nothing_else(expression, value):
    assert evaluate(expression, {"w": 5, "h": 6}) == value
