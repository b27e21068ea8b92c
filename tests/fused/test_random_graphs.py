"""Seeded random graphs, with odd and flexible sizes, against ONNX Runtime."""

# ruff: noqa: RET503, SIM102

import math
import random

import numpy as np
import pytest
from fused.forms import weight_of

from offchip.engines.fused.primitives import attention
from offchip.engines.fused.targets.table import host
from offchip.graph.compression import Compressed

SIZES = (1, 2, 3, 5, 7, 8, 12, 16, 17, 33, 50, 67)
MOST_ELEMENTS = 40_000
LENGTHS = ({"m": 13, "n": 6}, {"m": 4, "n": 11}, {"m": 37, "n": 1})
FAR = 2**62


class Maker:
    """Each `op_*` method adds something to `x`, or returns None where it does not apply."""

    def __init__(self, g, seed):
        self.g, self.r, self.rng = g, random.Random(seed), np.random.default_rng(seed)
        self.values = []

    def weight(self, *shape, fan_in=1):
        values = self.rng.standard_normal(shape) / math.sqrt(fan_in)
        return self.g.constant(values.astype(self.r.choice([np.float32, np.float16])))

    def grow(self, inputs, count):
        self.values, ops = list(inputs), sorted(n for n in dir(self) if n.startswith("op_"))
        while len(self.values) < len(inputs) + count:
            x = self.values[-1] if self.r.random() < 0.75 else self.r.choice(self.values)
            y = getattr(self, self.r.choice(ops))(x)
            if y is not None and 0 < y.rank <= 5 and y.size != 0:
                if math.prod(n if isinstance(n, int) else 40 for n in y.dims) <= MOST_ELEMENTS:
                    self.values.append(y)
        unused = [y for y in self.values[len(inputs) :] if not y.uses()]
        return [*unused, self.values[-1], self.r.choice(self.values)]

    def axis(self, x):
        return self.r.randrange(x.rank)

    def op_unary(self, x):
        name = self.r.choice(["Relu", "Tanh", "Sigmoid", "Elu", "Gelu", "Softplus", "Sin", "Abs"])
        return self.g.node(name, [x])[0]

    def op_with_constant(self, x):
        shape = [n if isinstance(n, int) and self.r.random() < 0.5 else 1 for n in x.dims]
        operands = [x, self.weight(*shape[self.r.randint(0, x.rank) :])]
        return self.g.node(self.r.choice(["Add", "Mul", "Sub", "Max"]), operands)[0]

    def op_binary(self, x):
        def fits(y):
            return all(a == b or b == 1 for a, b in zip(x.dims[::-1], y.dims[::-1], strict=False))

        y = self.r.choice([y for y in self.values if fits(y)])
        return self.g.node(self.r.choice(["Add", "Mul", "Sub", "Min"]), [x, y])[0]

    op_binary_again = op_binary

    def op_where(self, x):
        return self.g.Where(self.g.Greater(x, 0.0), x * 2.0, self.g.Tanh(x))

    def op_transpose(self, x):
        return self.g.Transpose(x, perm=self.r.sample(range(x.rank), x.rank))

    def op_merge(self, x):
        a, sizes = self.axis(x), [self.g.size(x, i) for i in range(x.rank)]
        if a + 1 < x.rank:
            return self.reshaped(x, [*sizes[:a], sizes[a] * sizes[a + 1], *sizes[a + 2 :]])
        return self.g.Unsqueeze(x, [self.axis(x)])

    def op_divide_axis(self, x):
        a, sizes = self.axis(x), [self.g.size(x, i) for i in range(x.rank)]
        if isinstance(n := x.dims[a], int):
            k = self.r.choice([k for k in range(1, n + 1) if n % k == 0])
            return self.reshaped(
                x, [*sizes[:a], self.g.vector(k), self.g.vector(n // k), *sizes[a + 1 :]]
            )

    def reshaped(self, x, sizes):
        y = self.g.reshape(x, sizes)
        self.g.refine(y, [None if n.known is None else int(n.known[0]) for n in sizes])
        return y

    def op_slice(self, x):
        a, step = self.axis(x), self.r.choice([1, 1, 2, 3, -1, -2])
        n = x.dims[a] if isinstance(x.dims[a], int) else 1
        start, end = sorted(self.r.sample(range(n + 1), 2))
        if step < 0 or not isinstance(x.dims[a], int):
            start, end = (-1, -FAR) if step < 0 else (0, FAR)
        return self.g.Slice(x, [start], [end], [a], [step])

    def op_concat(self, x):
        a = self.axis(x)
        rest = x.dims[:a] + x.dims[a + 1 :]
        alike = [
            y for y in self.values if y.rank == x.rank and y.dims[:a] + y.dims[a + 1 :] == rest
        ]
        return self.g.Concat(x, *self.r.choices(alike, k=self.r.randint(1, 2)), axis=a)

    def op_pad(self, x):
        mode = self.r.choice(["constant", "edge", "reflect"])
        most = [n - 1 if isinstance(n, int) else 0 for n in x.dims] * 2
        pads = [self.r.randint(0, min(n, 2) if mode == "reflect" else 2) for n in most]
        return self.g.Pad(x, pads, 0.5 if mode == "constant" else None, mode=mode)

    def op_tile(self, x):
        return self.g.Tile(x, [self.r.choice([1, 1, 2]) for _ in x.dims])

    def op_reduce(self, x):
        name = self.r.choice(
            ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp"]
        )
        axes = sorted(self.r.sample(range(x.rank), self.r.randint(1, min(x.rank, 2))))
        return self.g.node(name, [x, axes], {"keepdims": self.r.randint(0, 1)})[0]

    def op_softmax(self, x):
        return self.g.node(self.r.choice(["Softmax", "LogSoftmax"]), [x], {"axis": self.axis(x)})[0]

    def op_layer_norm(self, x):
        if isinstance(n := x.dims[-1], int):
            return self.g.LayerNormalization(x, self.weight(n), self.weight(n), epsilon=0.1)

    def op_spelled_norm(self, x):
        axes = [self.r.choice([-1, -1, self.axis(x)])]
        centred = x - self.g.ReduceMean(x, axes) if self.r.random() < 0.5 else x
        return centred * self.g.Reciprocal(self.g.Sqrt(self.g.ReduceMean(x * x, axes) + 0.1))

    def op_linear(self, x):
        if isinstance(n := x.dims[-1], int):
            return self.g.MatMul(x, self.weight(n, self.r.choice(SIZES), fan_in=n))

    op_linear_again = op_linear

    def op_attend(self, x):
        if x.rank >= 2:
            turned = self.g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
            scores = self.g.MatMul(self.g.Tanh(x), self.g.Sigmoid(turned) * 0.1)
            return self.g.MatMul(self.g.Softmax(scores), x)

    def op_gather(self, x):
        a = self.axis(x)
        n = x.dims[a] if isinstance(x.dims[a], int) else 1
        return self.g.Gather(x, self.rng.integers(-n, n, self.r.choice([(), (3,), (2, 9)])), axis=a)

    def op_cumsum(self, x):
        flags = {name: self.r.randint(0, 1) for name in ("exclusive", "reverse")}
        return self.g.CumSum(x, self.axis(x), **flags) * 0.25

    def op_top_k(self, x):
        a = self.axis(x)
        k = self.r.randint(1, x.dims[a]) if isinstance(x.dims[a], int) else 1
        attributes = {"axis": a, "largest": self.r.randint(0, 1)}
        return self.g.node("TopK", [x, [k]], attributes, results=2)[0]

    def op_recur(self, x):
        if x.rank == 3 and isinstance(n := x.dims[2], int):
            name, gates = self.r.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
            hidden, direction = self.r.choice(SIZES), self.r.choice(["forward", "bidirectional"])
            rows = (1 if direction == "forward" else 2, gates * hidden)
            weights = [self.weight(*rows, k, fan_in=4 * k) for k in (n, hidden)]
            attributes = {"hidden_size": hidden, "direction": direction}
            return self.g.node(name, [x, *weights], attributes)[0]

    def op_update(self, x):
        """Some of its rows take the values of others."""
        if isinstance(n := x.dims[0], int):
            rows = np.arange(n)[self.r.randrange(n) :: self.r.choice([1, 2, -1])]
            return self.g.ScatterND(x, rows[:, None], self.g.Slice(x, [0], [len(rows)], [0]))

    def op_wide_layers(self, x):
        if isinstance(n := x.dims[-1], int):
            wide = self.g.Tanh(self.g.MatMul(x, self.weight(n, 136, fan_in=n)))
            return self.g.MatMul(wide, self.weight(136, 131, fan_in=136))

    def op_rectified_layers(self, x):
        """The bias keeps many channels at zero."""
        if isinstance(n := x.dims[-1], int):
            wide = self.g.MatMul(x, self.weight(n, 75, fan_in=n)) + self.weight(75) * 3.0
            return self.g.MatMul(self.g.Relu(wide), self.weight(75, 67, fan_in=300))

    def window(self, x):
        """A kernel, and attributes under which it fits."""
        kernel = [self.r.randint(1, 3) for _ in x.dims[2:]]
        dilations, strides = ([self.r.randint(1, 2) for _ in kernel] for _ in range(2))
        spans = [(k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
        before = [self.r.randint(0, span) for span in spans]
        after = [span - b for span, b in zip(spans, before, strict=True)]
        return kernel, {"strides": strides, "dilations": dilations, "pads": before + after}

    def groups(self, x):
        if x.rank >= 3 and isinstance(c := x.dims[1], int):
            return self.r.choice([1, c, self.r.choice([k for k in range(1, c + 1) if c % k == 0])])

    def op_convolve(self, x):
        if groups := self.groups(x):
            (kernel, attributes), depth = self.window(x), x.dims[1] // groups
            filters = groups * self.r.choice(SIZES if groups == 1 else (1, 1, 2, 5))
            weight = self.weight(filters, depth, *kernel, fan_in=depth * math.prod(kernel))
            return self.g.Conv(x, weight, self.weight(filters), group=groups, **attributes)

    def op_convolve_transposed(self, x):
        if groups := self.groups(x):
            (kernel, attributes), each = self.window(x), self.r.choice([1, 1, 3, 17])
            attributes["pads"][len(kernel) :] = [0] * len(kernel)
            weight = self.weight(x.dims[1], each, *kernel, fan_in=x.dims[1])
            bias = self.weight(groups * each)
            return self.g.ConvTranspose(x, weight, bias, group=groups, **attributes)

    def op_pool(self, x):
        if x.rank >= 3:
            kernel = [self.r.randint(1, 3) for _ in x.dims[2:]]
            attributes = {"kernel_shape": kernel, "pads": [k // 2 for k in kernel] * 2}
            attributes["strides"] = [self.r.randint(1, 2) for _ in kernel]
            if self.r.random() < 0.5:
                return self.g.MaxPool(x, **attributes)
            return self.g.AveragePool(x, count_include_pad=self.r.randint(0, 1), **attributes)


class CompressingMaker(Maker):
    """Its weights have random blocks. Their values are exact in fp16."""

    def weight(self, *shape, fan_in=1):
        if len(shape) < 2:
            return super().weight(*shape, fan_in=fan_in)
        block = tuple(self.r.choice([1, n, n, self.r.randint(1, n)]) for n in shape)
        grid = tuple(-(-n // length) for n, length in zip(shape, block, strict=True))
        bits, unit = self.r.choice([2, 4, 8]), 2.0 ** -round(math.log2(fan_in) / 2)
        codes = self.rng.integers(0, 2**bits, shape, np.uint8)
        if self.r.random() < 0.3:
            table = (self.rng.standard_normal((*grid, 2**bits)) * unit).astype(np.float16)
            parts = {"table": lambda: table}
        else:
            scale = self.rng.integers(4, 8, grid) * unit / 2 ** (bits + 1)
            offset = 2 ** (bits - 1) + self.rng.integers(0, self.r.choice([1, 2]), grid)
            parts = {"scale": lambda: scale, "offset": lambda: offset}
        compressed = Compressed(shape, block, bits, False, lambda: codes, **parts)
        return self.g.constant(weight_of(compressed, np.float16))

    op_convolve_again = Maker.op_convolve
    op_convolve_transposed_again = Maker.op_convolve_transposed


@pytest.fixture(autouse=True)
def attention_of_any_size(monkeypatch):
    monkeypatch.setattr(attention, "_LEAST_SCORES", 0)


def check(graphs, seed, maker=Maker, fast=False):
    r, rng = random.Random(seed), np.random.default_rng(seed)
    dims = [r.choice(SIZES[:9]) for _ in range(r.randint(2, 4))]
    if flexible := seed % 3 == 0:
        for axis, name in zip(r.sample(range(len(dims)), 2), "mn"[: 1 + seed % 2], strict=False):
            dims[axis] = name
    feeds = [
        [rng.standard_normal([sizes.get(d, d) for d in dims], np.float32) for _ in "ab"]
        for sizes in LENGTHS[: 3 if flexible else 1]
    ]
    graphs.compare(
        lambda g, *xs: maker(g, seed).grow(xs, 10),
        *feeds,
        dims=[dims] * 2,
        fast=fast,
        tolerance=2**-11 if fast else 1e-4,  # the first is one rounding to fp16
    )


@pytest.mark.parametrize("seed", range(24))
def test_random_graph(graphs, seed, monkeypatch):
    if seed % 2 and host().lanes == 16:
        monkeypatch.setenv("_OFFCHIP_AVX2", "1")
    check(graphs, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24, 400))
def test_many_random_graphs(graphs, each_width, seed):
    check(graphs, seed)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 200))]
)
def test_random_graph_with_compressed_weights(graphs, each_width, seed):
    check(graphs, seed, CompressingMaker, fast=True)
