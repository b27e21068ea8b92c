"""The ops that the random graphs leave out, against ONNX Runtime."""

import numpy as np
import pytest

rng = np.random.default_rng(3)
CASES = {
    "positions of extremes": lambda g, x: [
        g.ArgMax(g.Floor(x), axis=1),
        g.ArgMin(g.Floor(x), axis=3, keepdims=0, select_last_index=1),
    ],
    "reductions": lambda g, x: [
        g.node(name, [x, axes])[0]
        for name, axes in [
            ("ReduceSum", [0, 3]),
            ("ReduceProd", [1]),
            ("ReduceL1", None),
            ("ReduceSumSquare", [2, 3]),
        ]
    ],
    "cumulative sums": lambda g, x: [g.CumSum(x, 3), g.CumSum(x, 1, reverse=1, exclusive=1)],
    "normalisations": lambda g, x: [
        g.InstanceNormalization(x, np.arange(8.0), np.ones(8)),
        g.BatchNormalization(x, *np.arange(1.0, 33).reshape(4, 8)),
        g.LayerNormalization(x, np.ones((6, 18)), axis=2),
        g.GlobalAveragePool(x),
    ],
    "pools that round up": lambda g, x: [
        g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 4], dilations=[1, 2], ceil_mode=1),
        g.AveragePool(x, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1),
    ],
    "shuffles": lambda g, x: [
        g.DepthToSpace(x, blocksize=2),
        g.DepthToSpace(x, blocksize=2, mode="CRD"),
        g.SpaceToDepth(x, blocksize=3),
        g.Resize(x, None, [1.0, 1.0, 2.0, 3.0]),
        g.Flatten(x, axis=2),
    ],
    "linear resizing": lambda g, x: [
        g.Resize(x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
        for mode in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
        for sizes in ([2, 8, 13, 7], [2, 8, 1, 18])
    ],
    "pieces": lambda g, x: [
        *g.node("Split", [x, [1, 0, 7]], {"axis": 1}, results=3),
        g.Pad(x, [0, -1, 2, 3, 0, 1, -2, 0]),
        g.Pad(x, [0, 0, 2, 3, 0, 0, 1, 1], mode="wrap"),
        g.Trilu(x, 2),
        g.Trilu(x, -1, upper=0),
    ],
    "gathers": lambda g, x: [
        g.GatherElements(x, ALONG, axis=3),
        g.GatherND(x, [[1, -1], [0, 3]]),
        g.GatherND(x, [[[7, 2]], [[0, 5]]], batch_dims=1),
    ],
    "scatters": lambda g, x: [
        *(
            g.ScatterElements(
                x, ALONG, g.GatherElements(x, ALONG, axis=3) * 2.0, axis=3, reduction=r
            )
            for r in ("add", "max")
        ),
        g.ScatterND(x, [[1, 2], [0, 7]], g.GatherND(x, [[0, 0], [1, 1]])),
        x + 1.0,
    ],
    "gemm": lambda g, x: g.Gemm(
        g.Flatten(x), g.Flatten(x), [1.0, 2.0], transB=1, alpha=0.5, beta=2.0
    ),
}
ALONG = rng.integers(-18, 18, (2, 5, 6, 21))


@pytest.mark.parametrize("case", CASES)
def test_op(graphs, normal, case):
    graphs.compare(CASES[case], [normal(2, 8, 6, 18)])


def test_sizes_as_values(graphs, normal):
    def body(g, x):
        n = g.Squeeze(g.size(x, 1))
        steps = g.cast(g.Range(1, n * 2 + 1, 2), np.float32)
        table = g.Slice(np.arange(40.0), [0], g.size(x, 1), [0])
        return [x * steps + table, g.Shape(x), g.ReduceMean(x), g.Reshape(x, [-1, 3])]

    graphs.compare(body, *([normal(3, n)] for n in (1, 7, 40)), dims=[[3, "n"]])


def test_sizes_from_the_elements_of_an_input(graphs, normal):
    feeds = [[normal(9, 20), np.int32(ends)] for ends in ([2, 5], [-4, 99], [6, 3], [0, 1])]

    def body(g, x, ends):
        return g.Tanh(g.Slice(x, g.Gather(ends, [0]), g.Gather(ends, [1]), [0]))

    graphs.compare(body, *feeds)


def test_rows_longer_than_one_piece(graphs, normal):
    feeds = [[normal(3, n)] for n in (5000, 2048, 4097)]
    graphs.compare(lambda g, x: [g.Exp(x), g.Softmax(x)], *feeds[:1])
    graphs.compare(lambda g, x: [g.Exp(g.Tile(x, [1, 30])), g.Softmax(x)], *feeds, dims=[[3, "n"]])


def test_layers_share_kernels_and_memory(graphs, normal):
    weights = [normal(64, 64) / 8 for _ in range(12)]

    def body(g, x):
        for weight in weights:
            x = x + g.Gelu(g.MatMul(x, weight) + weight[0])
        return x

    program = graphs.compare(body, [normal(20, 64)])._executable
    assert (len(program.launches), len({call.kernel for call in program.launches})) == (12, 1)
    assert len(program.slots) == 2


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_a_transposed_convolution_of_flexible_height_and_width(graphs, normal, groups):
    weight = normal(4, 4 // groups, 4, 3)
    graphs.compare(
        lambda g, x: g.ConvTranspose(x, weight, np.arange(4.0), group=groups, strides=[2, 2]),
        *([normal(1, 4, *size)] for size in [(5, 3), (1, 1)]),
        dims=[[1, 4, "h", "w"]],
    )


def test_a_scatter_adds_up_under_a_broadcast_index(graphs):
    def body(g, x, at, updates):
        return g.ScatterElements(x, g.Expand(at, [2, 5]), updates, axis=1, reduction="add")

    inputs = [np.ones((2, 3), "f4"), np.int64([[1], [2]]), np.arange(10, dtype="f4").reshape(2, 5)]
    assert graphs.engine(body, inputs).run(inputs)[0].tolist() == [[1, 11, 1], [1, 1, 36]]


@pytest.mark.parametrize("dims", [[2**18 + 5, 8], ["n", 8]])
def test_long_sums_stay_accurate(graphs, dims):
    x = np.full((2**18 + 5, 8), 0.1, np.float32)
    engine = graphs.engine(lambda g, x: [g.ReduceMean(x, [0]), g.ReduceMean(x)], [x], [dims])
    for mean in engine.run([x]):
        np.testing.assert_allclose(mean, 0.1, rtol=1e-5)
