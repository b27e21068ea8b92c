"""coremltools' own table of ops says what there is to lower."""

import pytest
from coremltools.converters.mil.mil.input_type import TupleInputType
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry

from offchip.formats.coreml.ops import registry
from offchip.graph.value import Value

VERSIONS = {
    (kind, int(target.name.removeprefix("iOS"))): definition
    for kind, versions in SSAOpRegistry.core_ops.items()
    for target, definition in versions.items()
    if target.name in ("iOS15", "iOS16", "iOS17", "iOS18") and not kind.startswith("_")
}


@pytest.fixture
def engine():
    """These tests run no model, so once is enough."""


def arguments():
    """Each argument that a file can hold, with its definition and the lowering's parameter."""
    for (kind, opset), definition in VERSIONS.items():
        if kind in registry.LOWERINGS:
            parameters = registry.find(kind, opset).parameters
            for name, spec in definition.input_spec.input_types.items():
                if not name.startswith("_"):  # the converter's own, such as Python functions
                    yield f"{kind}.{name} in iOS {opset}", spec, parameters.get(name)


def test_no_op_is_missing():
    kinds = {kind for kind, _ in VERSIONS}
    assert len(kinds) >= 167  # and `_const_symbolic`, which never reaches a file
    assert (kinds | {"write_state"}) - set(registry.LOWERINGS) == set()


def test_no_argument_is_missing():
    assert [name for name, _, parameter in arguments() if parameter is None] == []


@pytest.mark.parametrize(
    "is_wrong",
    [
        lambda spec, given: spec.optional and given.required,
        lambda spec, given: not spec.const and given.annotation not in (Value, list[Value]),
        lambda spec, given: isinstance(spec, TupleInputType) != (given.annotation == list[Value]),
    ],
    ids=["optional", "computed", "variadic"],
)
def test_each_argument_is_taken_in_every_form_that_it_may_have(is_wrong):
    assert [name for name, spec, given in arguments() if given and is_wrong(spec, given)] == []
