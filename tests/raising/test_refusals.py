"""What cannot be converted is listed at once, and nothing is ignored."""

import inspect

import onnx
import pytest
from raising.graphs import form, model_of

from offchip.errors import UnsupportedError
from offchip.formats.coreml.raising import ops  # noqa: F401 (fills the table)
from offchip.formats.coreml.raising.registry import RAISERS
from offchip.graph.schemas import OPSET


def refusal(converted, model, **options):
    with pytest.raises(UnsupportedError) as raised:
        converted(model, **options)
    return str(raised.value)


def test_every_cause_is_listed_at_once(converted, tmp_path):
    nodes = """
        first = Det(x)
        second = Det(x)
        summed = ReduceSum(x, axes)
        huge = Mul(axes, 5000000000)
        branch = If<
            then_branch = a () => (float t) {
                t = Det(x)
            },
            else_branch = b () => (float e) {
                e = Identity(first)
            }
        >(flag)
    """
    outputs = "float second, float[?,?] summed, int64[1] huge, float branch"
    text = refusal(
        converted, model_of(f"(float[3,3] x, int64[1] axes, bool flag) => ({outputs})", nodes)
    )
    assert "Det 'first' and 2 more: offchip cannot convert this op." in text
    assert "ReduceSum 'summed': offchip cannot convert this op with axes known only at run" in text
    assert "Mul 'huge': offchip cannot convert the integer 5,000,000,000" in text
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_ops_that_cannot_even_be_run_do_not_hide_the_others(converted):
    text = refusal(converted, form("x[3,3]", "a = com.microsoft.Tokenizer(x)\n y = Det(a)"))
    assert "com.microsoft.Tokenizer" in text
    assert "Det" in text


def test_a_target_that_is_too_old_is_named(converted):
    model = model_of(
        "(float[2,3] x, int64[2,1] i) => (float[2] y)", "y = GatherND<batch_dims=1>(x, i)"
    )
    assert "for a target before ios16" in refusal(converted, model, target="ios15")


def test_a_sequence_of_flexible_length(converted):
    nodes = "parts = SplitToSequence(x)\n y = SequenceAt(parts, 0)"
    text = refusal(converted, form("x[N,3]", nodes))
    assert "SplitToSequence 'parts': offchip cannot convert a sequence whose tensors" in text


def test_an_output_of_six_axes(converted):
    text = refusal(converted, form("x[2,2,2,2,2]", "y = Unsqueeze(x, [0])"))
    assert "output 'y' has 6 axes, and Core ML allows 5" in text


def test_an_attribute_that_a_raiser_does_not_take_is_refused():
    with pytest.raises(NotImplementedError, match="the attribute 'gamma'"):
        RAISERS["Elu"].check({"alpha": 1.0, "gamma": 2.0})


@pytest.mark.parametrize("op_type", RAISERS)
def test_a_raiser_takes_every_attribute_with_the_default_of_onnx(op_type):
    schema = onnx.defs.get_schema(op_type, OPSET)
    RAISERS[op_type].check(schema.attributes)
    for name, parameter in RAISERS[op_type].signature.parameters.items():
        if name in schema.attributes and schema.attributes[name].default_value.name:
            wanted = onnx.helper.get_attribute_value(schema.attributes[name].default_value)
            if name in ("activations", "dtype") or parameter.default is inspect.Parameter.empty:
                continue  # one raiser serves several ops, whose defaults differ
            wanted = wanted.decode() if isinstance(wanted, bytes) else pytest.approx(wanted)
            assert parameter.default == wanted
