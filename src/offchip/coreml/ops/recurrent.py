"""Recurrent layers."""

from offchip.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}


@lowering("lstm")
def lstm(
    g: Builder,
    x: Value,
    initial_h: Value,
    initial_c: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
) -> tuple[Value, Value, Value]:
    hidden = int(weight_hh.dims[1])

    def reordered(gates: Value) -> Value:
        """MIL's gates are input, forget, output, cell; ONNX swaps the middle two."""
        parts = [g.Slice(gates, [i * hidden], [(i + 1) * hidden]) for i in (0, 2, 1, 3)]
        return g.Unsqueeze(g.Concat(*parts, axis=0), [0])

    operands = [
        x,
        reordered(weight_ih),
        reordered(weight_hh),
        bias and g.Pad(reordered(bias), [0, 0, 0, 4 * hidden]),
        None,
        g.Unsqueeze(initial_h, [0]),
        g.Unsqueeze(initial_c, [0]),
    ]
    names = [_ACTIVATIONS[a] for a in (recurrent_activation, cell_activation, activation)]
    attributes = {"hidden_size": hidden, "direction": direction, "activations": names}
    y, h, c = g.node("LSTM", operands, attributes, results=3)
    return g.Squeeze(y, [1]) if output_sequence else h, g.Squeeze(h, [0]), g.Squeeze(c, [0])
