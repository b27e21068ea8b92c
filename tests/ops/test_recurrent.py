import numpy as np
import pytest
import torch
from mil import Const, check, literal, load, program, run

import offchip

rng = np.random.default_rng(0)
ACTIVATIONS = {
    "hard_sigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "scaled_tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}
STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 4, 6


def normal(*shape):
    return (0.5 * rng.standard_normal(shape)).astype(np.float32)


def cell(gates):
    rows = gates * HIDDEN
    return {
        "weight_ih": normal(rows, FEATURES),
        "weight_hh": normal(rows, HIDDEN),
        "bias": normal(rows),
    }


def constants(arrays, suffix=""):
    return {name + suffix: Const(array) for name, array in arrays.items()}


def reference_lstm(x, h, c, weights, names=("sigmoid", "tanh", "tanh"), clip=None):
    gate, candidate, output = (ACTIVATIONS[name] for name in names)
    peep_i, peep_f, peep_o = np.split(weights.get("peephole", np.zeros(3 * HIDDEN)), 3)
    steps = []
    for step in x.astype(float):
        total = step @ weights["weight_ih"].T + h @ weights["weight_hh"].T + weights["bias"]
        i, f, o, z = np.split(total, 4, axis=1)
        c = gate(f + c * peep_f) * c + gate(i + c * peep_i) * candidate(z)
        c = c if clip is None else np.clip(c, -clip, clip)
        h = gate(o + c * peep_o) * output(c)
        steps.append(h)
    return np.stack(steps), h, c


@pytest.mark.parametrize("clip", [None, 0.3])
@pytest.mark.parametrize(
    "names",
    [
        ("sigmoid", "tanh", "tanh"),
        ("hard_sigmoid", "linear", "relu"),
        ("sigmoid", "hard_sigmoid", "linear"),
        ("linear", "scaled_tanh", "hard_sigmoid"),
        ("tanh", "relu", "sigmoid"),
        ("relu", "sigmoid", "scaled_tanh"),
    ],
)
def test_lstm_with_peepholes_activations_and_clip(names, clip):
    x, h, c = normal(STEPS, BATCH, FEATURES), normal(BATCH, HIDDEN), normal(BATCH, HIDDEN)
    weights = cell(4) | {"peephole": normal(3 * HIDDEN)}
    roles = dict(zip(("recurrent_activation", "cell_activation", "activation"), names, strict=True))
    expected = reference_lstm(x, h, c, weights, names, clip)
    arguments = {"x": x, "initial_h": h, "initial_c": c, **constants(weights), **roles}
    check("lstm", expected, atol=1e-5, output_sequence=True, clip=clip, **arguments)


@pytest.mark.parametrize("clip", [None, 0.3])
@pytest.mark.parametrize("output_sequence", [False, True])
def test_bidirectional_lstm_lines_its_halves_up_in_time(output_sequence, clip):
    x, h, c = normal(STEPS, BATCH, FEATURES), normal(BATCH, 2 * HIDDEN), normal(BATCH, 2 * HIDDEN)
    ahead, back = cell(4), cell(4) | {"peephole": normal(3 * HIDDEN)}
    first = reference_lstm(x, h[:, :HIDDEN], c[:, :HIDDEN], ahead, clip=clip)
    y, *states = reference_lstm(x[::-1], h[:, HIDDEN:], c[:, HIDDEN:], back, clip=clip)
    y, last_h, last_c = (np.concatenate(p, -1) for p in zip(first, (y[::-1], *states), strict=True))
    check(
        "lstm",
        (y if output_sequence else last_h[None], last_h, last_c),
        x=x,
        initial_h=h,
        initial_c=c,
        direction="bidirectional",
        output_sequence=output_sequence,
        clip=clip,
        **constants(ahead),
        **constants(back, "_back"),
    )


def test_a_reverse_lstm_gives_its_steps_as_it_took_them():
    x, h, weights = normal(STEPS, BATCH, FEATURES), normal(BATCH, HIDDEN), cell(4)
    arguments = {"x": x, "initial_h": h, "initial_c": h, **constants(weights)}
    expected = reference_lstm(x[::-1], h, h, weights)
    check("lstm", expected, direction="reverse", output_sequence=True, **arguments)


def test_an_lstm_does_not_bound_its_cell_state():
    x, h, weights = normal(STEPS, BATCH, FEATURES), normal(BATCH, HIDDEN), cell(4)
    x, c = 100 * x, 1e4 * h
    arguments = {"x": x, "initial_h": h, "initial_c": c, **constants(weights)}
    expected = reference_lstm(x, h, c, weights)
    check("lstm", expected, atol=2e-3, output_sequence=True, **arguments)


@pytest.mark.parametrize("clip", [None, 0.3])
def test_an_lstm_of_no_steps_keeps_its_state(clip):
    x, h, c = normal(0, BATCH, FEATURES), normal(BATCH, HIDDEN), normal(BATCH, HIDDEN)
    arguments = {"x": x, "initial_h": h, "initial_c": c, **constants(cell(4))}
    check("lstm", (normal(0, BATCH, HIDDEN), h, c), output_sequence=True, clip=clip, **arguments)


@pytest.mark.parametrize(("steps", "batch"), [(0, BATCH), (STEPS, 0)])
@pytest.mark.parametrize(("kind", "gates"), [("rnn", 1), ("gru", 3)])
def test_an_empty_input_leaves_the_state_as_it_was(kind, gates, steps, batch):
    x, h = normal(steps, batch, FEATURES), normal(batch, HIDDEN)
    check(kind, (h[None], h), x=x, initial_h=h, **constants(cell(gates)))


def test_gru_with_reset_after_is_pytorchs():
    torch.manual_seed(0)
    layer, x, h = (
        torch.nn.GRU(FEATURES, HIDDEN),
        normal(STEPS, BATCH, FEATURES),
        normal(BATCH, HIDDEN),
    )
    with torch.no_grad():
        y, last = layer(torch.tensor(x), torch.tensor(h[None]))
        chunks = (parameter.chunk(3) for parameter in layer.parameters())
        arrays = [torch.cat([r, n, z]).numpy() for r, z, n in chunks]
    weights = dict(zip(("weight_ih", "weight_hh", "input_bias", "bias"), arrays, strict=True))
    arguments = {"x": x, "initial_h": h, "reset_after": True, **constants(weights)}
    check("gru", (y.numpy(), last[0].numpy()), output_sequence=True, **arguments)


@pytest.mark.parametrize(
    ("gate", "output"),
    [("sigmoid", "tanh"), ("hard_sigmoid", "linear"), ("linear", "hard_sigmoid"), ("relu", "relu")],
)
def test_gru_resets_before_the_product(gate, output):
    x, initial, weights = normal(STEPS, BATCH, FEATURES), normal(BATCH, HIDDEN), cell(3)
    h, (by_r, by_o, by_z) = initial.astype(float), np.split(weights["weight_hh"], 3)
    for step in x[::-1]:
        r, o, z = np.split(step @ weights["weight_ih"].T + weights["bias"], 3, axis=1)
        r, z = ACTIVATIONS[gate](r + h @ by_r.T), ACTIVATIONS[gate](z + h @ by_z.T)
        h = (1 - z) * ACTIVATIONS[output](o + (r * h) @ by_o.T) + z * h
    arguments = {"x": x, "initial_h": initial, "direction": "reverse", **constants(weights)}
    check("gru", (h[None], h), rtol=1e-4, recurrent_activation=gate, activation=output, **arguments)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_rnn(activation):
    x, steps, weights = normal(STEPS, BATCH, FEATURES), [normal(BATCH, HIDDEN)], cell(1)
    for step in x.astype(float):
        total = step @ weights["weight_ih"].T + steps[-1] @ weights["weight_hh"].T + weights["bias"]
        steps.append(ACTIVATIONS[activation](total))
    arguments = {"x": x, "initial_h": steps[0], "activation": activation, **constants(weights)}
    check("rnn", (np.stack(steps[1:]), steps[-1]), output_sequence=True, **arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation": "swish"}, "no activation 'swish'"),
        ({"direction": "bidirectional"}, "no direction 'bidirectional'"),
        ({"weight_ih": Const(np.zeros((HIDDEN, 9)))}, r"weights of \[6, 9\]"),
    ],
)
def test_a_malformed_layer_is_refused(change, message):
    arguments = {"x": normal(STEPS, BATCH, FEATURES), "initial_h": normal(BATCH, HIDDEN)}
    results = ["tensor<fp32, [1, 3, 6]>", "tensor<fp32, [3, 6]>"]
    with pytest.raises(offchip.OffchipError, match=message):
        run("rnn", results, **arguments | constants(cell(1)) | change)


@pytest.mark.parametrize("rows", [1, STEPS])
def test_a_state_of_zeros_may_have_the_wrong_batch_as_for_a_packed_sequence(rows):
    x, weights, zeros = normal(STEPS, BATCH, FEATURES), cell(4), np.zeros((BATCH, HIDDEN))
    arguments = ", ".join(f"{name} = {literal(array)}" for name, array in weights.items())
    body = f"""tensor<fp32, [?, ?]> zeros = fill(shape = shape, value = fp32(0));
        tensor<fp32, [1, ?, ?]> y, tensor<fp32, [?, ?]> h, tensor<fp32, [?, ?]> c =
            lstm(x = x, initial_h = zeros, initial_c = zeros, {arguments});"""
    inputs = f"tensor<fp32, {list(x.shape)}> x, tensor<int32, [2]> shape"
    h = load(program(inputs, body, "h")).predict({"x": x, "shape": [rows, HIDDEN]})["h"]
    np.testing.assert_allclose(h, reference_lstm(x, zeros, zeros, weights)[1], atol=1e-5)
