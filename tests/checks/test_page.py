from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

H = "tensor<fp16, [4]>"
HOSTILE = '"><script>alert(1)</script><img src=x onerror=alert(1)>\x1b[31m\u202e[bold]'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + "\n"

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_sections(command, cases):
    model = cases / "square-overflow.mlpackage", "-i", cases / "square-overflow.npz"
    command("check", *model, "--suggest-fp32", "--html", "check.html")
    command("compare", *model, "--html", "compare.html")
    check, compare = Page("check.html"), Page("compare.html")
    for heading in ("Outputs", "Error along the graph", "Value range along", "Neural Engine"):
        assert heading in check.text
        assert heading in compare.text
    assert "error overflow" in check.text
    assert "KEEP_FLOAT32" in check.text
    targets = {f"#{row['id']}" for row in check.all("tr") if "id" in row}
    assert {link["href"] for link in check.all("a")} <= targets


def test_names_stay_text(command, tmp_path):
    from onnx import TensorProto, helper, save

    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT16, [2, 2]) for n in ("x", HOSTILE))
    node = helper.make_node("MatMul", ["x", "x"], [HOSTILE], HOSTILE)
    graph, opset = helper.make_graph([node], "g", [x], [y]), helper.make_opsetid("", 19)
    save(helper.make_model(graph, opset_imports=[opset]), tmp_path / "m.onnx")
    for verb in ("check", "compare"):
        status, out, err = command(verb, "m.onnx", "-i", "300", "--html", "page.html")
        assert status == 1
        page = Page("page.html")
        assert not page.all("script") + page.all("img")
        for text in (out, page.text):
            assert "<script>alert(1)</script>" in text
        assert not {"\x1b", "\u202e"} & set(out + err + page.text)


@pytest.mark.parametrize("count", [700, pytest.param(7000, marks=pytest.mark.slow)])
def test_one_fault_among_many_ops_is_seen(command, bundle, count):
    kinds = ["abs(x = v{0})"] * count
    kinds[count // 2 : count // 2 + 2] = "mul(x = v{0}, y = v{0})", "tanh(x = v{0})"
    ops = [f"{H} v{i + 1} = {kind.format(i)}" for i, kind in enumerate(kinds)]
    np.save("x.npy", [1, 2, 3, 300])
    command(
        "check", bundle(f"{H} v0", *ops, outputs=f"v{count}"), "-i", "x.npy", "--html", "p.html"
    )
    page = Page("p.html")
    bars = [rect for rect in page.all("rect") if rect["class"] != "target"]
    assert min(float(bar["width"]) for bar in bars) >= 3
    assert sum(bar["class"] == "error" for bar in bars) == 2  # one in each chart
    assert sum("id" in row for row in page.all("tr")) == count + 1


def test_buffer_map(command, shared):
    from offchip.formats.ryzen import meta

    path = shared / "models" / "sd3-front" / "pos_embedprojConv_meta.json"
    command("check", path, "--html", "p.html")
    boxes = [rect for rect in Page("p.html").all("rect") if "tensor" in rect["class"]]
    assert len(boxes) == len(meta.read(path).names_in("scratch")) > 0


@pytest.mark.parametrize("inputs", [(), ("-i", "1")])
def test_a_finding_shows_the_graph_around_its_op(command, bundle, inputs):
    """It reaches two steps each way, so of a chain of nine it has five."""
    kinds = ["abs(x = v{0})"] * 9
    kinds[4] = "mul(x = v{0}, y = fp16(inf))"
    ops = [f"{H} v{i + 1} = {kind.format(i)}" for i, kind in enumerate(kinds)]
    command("check", bundle(f"{H} v0", *ops, outputs="v9"), *inputs, "--html", "p.html")
    page = Page("p.html")
    boxes = [rect["class"] for rect in page.all("rect") if rect["class"].startswith("op ")]
    assert ["subject" in box for box in boxes] == [False, False, True, False, False]
    assert len(page.all("path")) == 4
    assert [f"\nv{i}\n" in page.text for i in (2, 3, 7, 8)] == [False, True, True, False]
    assert "fp16 [4]" in page.text
