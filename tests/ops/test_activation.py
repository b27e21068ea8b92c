import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mil import Const, check, run

from offchip import OffchipError

X = np.array([np.nan, -200, -20, -3, -1, -1e-3, 0, 0.5, 1, 2, 7, 20, 200]).reshape(1, 13, 1)
ALPHA, BETA = np.linspace(-1, 2, 13), np.linspace(0.5, 3, 13)
CASES = [
    ("relu", {}, F.relu),
    ("relu6", {}, F.relu6),
    ("leaky_relu", {"alpha": 2.0}, lambda x: F.leaky_relu(x, 2)),
    ("clamped_relu", {"alpha": -2.0, "beta": 5.0}, lambda x: F.leaky_relu(x, -2).clamp(max=5)),
    ("thresholded_relu", {"alpha": 1.0}, lambda x: x.masked_fill(x < 1, 0)),
    ("prelu", {"alpha": Const(ALPHA)}, lambda x: F.prelu(x, torch.tensor(ALPHA))),
    ("elu", {"alpha": 0.5}, lambda x: F.elu(x, 0.5)),
    ("gelu", {}, F.gelu),
    ("gelu", {"mode": "TANH_APPROXIMATION"}, lambda x: F.gelu(x, approximate="tanh")),
    ("gelu", {"mode": "SIGMOID_APPROXIMATION"}, lambda x: x * (1.702 * x).sigmoid()),
    ("linear_activation", {"alpha": 2.0, "beta": -3.0}, lambda x: 2 * x - 3),
    ("scaled_tanh", {"alpha": 2.0, "beta": 0.5}, lambda x: 2 * (x / 2).tanh()),
    ("sigmoid", {}, torch.sigmoid),
    ("sigmoid_hard", {"alpha": 1 / 6, "beta": 0.5}, F.hardsigmoid),
    ("silu", {}, F.silu),
    ("softplus", {}, F.softplus),
    ("softsign", {}, F.softsign),
    (
        "softplus_parametric",
        {"alpha": Const(ALPHA), "beta": Const(BETA)},
        lambda x: torch.tensor(ALPHA)[:, None] * F.softplus(torch.tensor(BETA)[:, None] * x),
    ),
]


@pytest.mark.parametrize(("kind", "arguments", "reference"), CASES, ids=[c[0] for c in CASES])
def test_activations_at_extremes_and_nan(kind, arguments, reference):
    check(kind, reference(torch.tensor(X)).numpy(), x=X, **arguments)
    check(kind, X[:0], x=X[:0], **arguments)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_of_large_and_masked_scores(axis):
    x = np.array([[1000, 999, -np.inf], [-np.inf, -np.inf, -np.inf], [-1e4, 0, 3]])
    check("softmax", torch.tensor(x).softmax(axis).numpy(), x=x, axis=axis)


def test_an_unknown_mode_is_named():
    with pytest.raises(OffchipError, match="gelu 'out0': there is no mode 'FAST'"):
        run("gelu", "tensor<fp32, [1]>", x=np.ones(1), mode="FAST")
