import numpy as np
import pytest
from mil import Const, check, run

from offchip import OffchipError


@pytest.mark.parametrize("value", [True, 2**24 + 1, -np.inf])
def test_fill(value):
    check("fill", np.full((2, 3), value), shape=np.array([2, 3]), value=value)
    check("fill", np.full((2, 0), value), shape=[2, 0], value=value)
    check("fill_like", np.full((3, 1), value), ref_tensor=np.ones((3, 1), int), value=value)


@pytest.mark.parametrize("given", [Const, np.asarray])
@pytest.mark.parametrize("bounds", [(0, 7, 2), (5, -1, -2), (3, 3, 1), (3, 0, 1), (1.0, 2.2, 0.25)])
def test_range(given, bounds):
    start, end, step = map(given, bounds)
    check("range_1d", np.arange(*bounds), start=start, end=end, step=step)


def test_a_long_range_of_floats_does_not_drift():
    check("range_1d", np.arange(10000) / 10, start=0.0, end=np.array(999.95), step=0.1, rtol=2e-7)


def test_a_step_of_zero_is_refused():
    with pytest.raises(OffchipError, match="the step is zero"):
        run("range_1d", "tensor<int32, [?]>", start=0, end=3, step=0)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("on", "off"), [(None, None), (np.inf, -1.0), (True, False)])
def test_one_hot_turns_nothing_on_for_an_index_out_of_range(axis, on, off):
    indices = np.array([[0, 2], [-1, 3]])
    hot = np.moveaxis(indices[..., None] == np.arange(3), -1, axis)
    expected = hot.astype(int) if on is None else np.where(hot, on, off)
    arguments = {"axis": axis, "on_value": on, "off_value": off}
    check("one_hot", expected, indices=indices, one_hot_vector_size=np.array(3), **arguments)


@pytest.mark.parametrize(("lower", "upper"), [(0, -1), (-1, 0), (1, 2), (-1, -1)])
@pytest.mark.parametrize("value", [np.inf, True])
def test_band_part_gives_zeros_outside_the_band(lower, upper, value):
    x, (m, n) = np.full((2, 3, 5), value), np.indices((3, 5))
    band = ((lower < 0) | (m - n <= lower)) & ((upper < 0) | (n - m <= upper))
    check("band_part", np.where(band, x, np.zeros_like(x)), x=x, lower=lower, upper=upper)
