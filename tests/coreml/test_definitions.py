"""Our table of MIL's ops, held to coremltools."""

import numpy as np
import pytest

from offchip.errors import InputError
from offchip.formats.coreml.mil.definitions import TABLE, all_definitions, definition
from offchip.formats.coreml.mil.versions import parse_target
from tools.op_definitions import table


def test_the_table_is_what_the_installed_coremltools_defines():
    assert TABLE.read_text("utf-8") == table(), "run `python -m tools.op_definitions`"


def test_an_opset_has_the_newest_version_that_is_not_newer():
    assert definition("slice_update", 17) is None
    assert definition("no_such_op", 18) is None
    since = [definition("gather", opset).since for opset in range(15, 20)]
    assert since == [15, 16, 17, 17, 17]


@pytest.mark.parametrize(
    ("kind", "shapes", "settings"),
    [
        ("conv", {"x": (1, 2, 5, 5), "weight": (3, 2, 1, 1)}, {}),
        ("conv_transpose", {"x": (1, 2, 5), "weight": (2, 3, 1)}, {}),
        ("avg_pool", {"x": (1, 2, 4, 4, 4)}, {"kernel_sizes": [1, 1, 1], "pad_type": "valid"}),
        ("layer_norm", {"x": (2, 3, 4)}, {"axes": [2]}),
        ("linear", {"x": (2, 4), "weight": (3, 4)}, {}),
        ("crop_resize", {"x": (3, 1, 4, 4), "boxes": (2, 4)}, {}),
        ("topk", {"x": (4,)}, {}),
    ],
)
def test_the_defaults_are_those_that_coremltools_fills_in(kind, shapes, settings):
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import Function

    given = {name: np.ones(shape, np.float32) for name, shape in shapes.items()} | settings
    with Function({}, opset_version=ct.target.iOS18):
        results = getattr(mb, kind)(**given)
    op = (results[0] if isinstance(results, list | tuple) else results).op
    ours = definition(kind, 18).defaults({name: np.shape(x) for name, x in given.items()})
    assert set(ours) == set(op.inputs) - set(given)
    for name, value in ours.items():
        theirs = np.asarray(op.inputs[name].val)
        np.testing.assert_array_equal(np.asarray(value, theirs.dtype), theirs, strict=True)


def test_every_default_can_be_worked_out():
    for versions in all_definitions().values():
        for op in versions:
            given = {n: (1, 2, 3) for n, a in op.arguments.items() if a.presence == "required"}
            assert None not in op.defaults(given).values()


@pytest.mark.parametrize(
    ("target", "specification"),
    [
        ("ios17", 8),
        ("iOS 17.4", 8),
        ("macos14", 8),
        ("macOS10.15", 4),
        ("macos10.13.2", 2),
        ("watchos11", 9),
        ("visionos1", 8),
        ("ios27", 10),
    ],
)
def test_a_target_names_a_release(target, specification):
    assert parse_target(target).specification == specification


@pytest.mark.parametrize("target", ["17", "android14", "ios", "ios9", "macos10"])
def test_a_bad_target_is_refused(target):
    with pytest.raises(InputError, match=target):
        parse_target(target)
