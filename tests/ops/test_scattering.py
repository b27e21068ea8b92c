import numpy as np
import pytest
from mil import Const, check, run

from offchip import OffchipError

MODES = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}
KINDS = ["scatter", "scatter_along_axis", "scatter_nd"]
DATA, UPDATES = np.random.default_rng(0).uniform(1, 2, (2, 4, 3))


def rows(kind, indices):
    """The indices by which each op names the same rows."""
    column = np.array(indices, int)[:, None]
    return {"scatter": column[:, 0], "scatter_nd": column}.get(kind, column.repeat(3, 1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", MODES)
def test_every_update_to_one_place_counts(kind, mode):
    expected = DATA.copy()
    MODES[mode].at(expected, [2, 0, 2, 2], UPDATES)
    check(kind, expected, data=DATA, indices=rows(kind, [2, 0, 2, 2]), updates=UPDATES, mode=mode)


def test_the_last_update_wins_and_the_default_mode_adds():
    arguments = {
        "data": np.ones((2, 3)),
        "indices": [1, 1],
        "updates": np.array([[2.0, 3], [4, 5]]),
    }
    check("scatter", [[1.0, 3, 1], [1, 5, 1]], axis=-1, mode="update", **arguments)
    check("scatter", [[1.0, 6, 1], [1, 10, 1]], axis=-1, **arguments)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("given", [Const, np.asarray])
def test_indices_out_of_range(kind, given):
    def arguments(index):
        indices = given(rows(kind, [index, 1]))
        return {"data": DATA, "indices": indices, "updates": UPDATES[:2], "mode": "update"}

    expected = DATA.copy()
    expected[1] = UPDATES[1]
    for index in -1, 4:
        check(kind, expected, opset=17, **arguments(index))
        with pytest.raises(OffchipError, match=f"{kind} 'out0'"):
            run(kind, "tensor<fp32, [4, 3]>", validate_indices=True, **arguments(index))
    expected[-1] = UPDATES[0]
    check(kind, expected, opset=16, **arguments(-1))
    with pytest.raises(OffchipError, match=f"{kind} 'out0'"):
        run(kind, "tensor<fp32, [4, 3]>", opset=16, **arguments(4))


@pytest.mark.parametrize("kind", KINDS)
def test_no_updates_change_nothing(kind):
    check(kind, DATA, data=DATA, indices=rows(kind, []), updates=UPDATES[:0])


def test_integers_divide_toward_zero_and_never_kill_the_process():
    data, updates = np.array([-7, -(2**31), 2**24 + 1]), np.array([2, -1])
    check("scatter", [-3, *data[1:]], data=data, indices=[0, 1], updates=updates, mode="div")
