"""ONNX's own test cases for its ops, each of which is a model with inputs and outputs."""

import re
import warnings

import numpy as np
import onnx
import pytest

import offchip
from offchip.errors import UnsupportedError

# Cases that ONNX Runtime's own kernels miss, or that no engine can repeat.
_LEFT_OUT = re.compile(
    "training|bernoulli"  # random
    "|attention.*(bf|fp)16|dft|stft|geglu_tanh|small_lo"  # their last digits differ
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    "|convinteger_with_padding|maxunpool_export_4d|reduce_max_empty_set_bool"  # refused as they run
    "|groupedmatmul.*(empty|zero)"  # their definition reshapes to 0 without allowzero
)


def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@pytest.mark.slow
def test_each_case_is_right_or_refused_as_unsupported(tmp_path):
    right, wrong = 0, {}
    for case in cases():
        if _LEFT_OUT.search(case.name):
            continue
        onnx.save(case.model, path := tmp_path / "case.onnx")
        ((inputs, outputs), *_) = case.data_sets
        try:
            model = offchip.load(path, precision="declared", cache=False, threads=1)
            results = model.predict(dict(zip(model.inputs, map(plain, inputs), strict=True)))
            for actual, expected in zip(results.values(), map(plain, outputs), strict=True):
                assert np.shape(actual) == np.shape(expected)
                np.testing.assert_allclose(
                    *(np.asarray(x, float) for x in (actual, expected)), case.rtol, case.atol
                )
            right += 1
        except UnsupportedError:
            pass
        except Exception as error:
            wrong[case.name] = repr(error)[:300]
    assert wrong == {}
    assert right > 1500
