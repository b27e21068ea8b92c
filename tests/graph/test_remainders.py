import mil
import numpy as np
import pytest


@pytest.mark.parametrize(("divisor", "factor"), [(4, 4), (8, 8), (4, 3)])
def test_a_scatter_skips_its_guard_only_for_a_true_remainder(divisor, factor):
    ints = "tensor<int32, [3]>"
    body = f"""
        {ints} q = floor_div(x = at, y = int32({divisor}));
        {ints} m = mul(x = q, y = int32({factor}));
        {ints} r = sub(x = at, y = m);
        tensor<fp32, [4]> y = scatter_along_axis(data = {mil.literal([0.0] * 4)}, indices = r,
            updates = {mil.literal([1.0] * 3)}, axis = int32(0), mode = string("add"));
    """
    at = np.array([-3, 2, 15])
    places = at - at // divisor * factor
    expected = np.bincount(places[(places >= 0) & (places < 4)], minlength=4)
    y = mil.load(mil.program(f"{ints} at", body)).predict({"at": at})["y"]
    np.testing.assert_array_equal(y, expected)
