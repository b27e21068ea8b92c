import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from offchip.base.origin import Origin
from offchip.engines.fused.compiler import compile_model
from offchip.engines.fused.runtime.engine import FusedEngine
from offchip.engines.fused.runtime.executable import SCHEDULE
from offchip.engines.fused.targets.avx2 import Avx2
from offchip.engines.fused.targets.avx512 import Avx512
from offchip.engines.fused.targets.table import host
from offchip.errors import UnsupportedError
from offchip.graph.builder import Builder


class Graphs:
    """Builds a graph from `body(g, *inputs)`, for the fused engine and for ONNX Runtime.

    `dims` gives each input's axes, with names for flexible ones. By default all are fixed.
    """

    def __init__(self, folders):
        self.folders = folders

    @property
    def target(self):
        return host()

    @staticmethod
    def model(body, inputs, dims=None):
        g = Builder()
        dims = dims or [x.shape for x in inputs]
        values = [g.input(f"x{i}", x.dtype, list(dims[i])) for i, x in enumerate(inputs)]
        g.origin = Origin("op", "under test")
        results = body(g, *values)
        for i, y in enumerate(results if isinstance(results, list) else [results]):
            g.output(f"y{i}", y)
        return g.finish()

    def engine(self, body, inputs, dims=None, *, fast=False, threads=2, states=0):
        model, folder = self.model(body, inputs, dims), self.folders.mktemp("fused")
        Builder.of(model).states = states
        compile_model(model, folder, host(), {}, fast)
        engine = FusedEngine(folder, threads)
        engine.listing = (folder / SCHEDULE).read_text("utf-8")
        return engine

    def reference(self, body, inputs, dims=None):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        proto = ir.to_proto(self.model(body, inputs, dims)).SerializeToString()
        session = onnxruntime.InferenceSession(proto, options)
        return lambda given: session.run(None, {f"x{i}": x for i, x in enumerate(given)})

    def compare(self, body, *feeds, dims=None, fast=False, tolerance=2e-5):
        """One compilation must agree with ONNX Runtime on each list of inputs."""
        engine = self.engine(body, feeds[0], dims, fast=fast)
        reference = self.reference(body, feeds[0], dims)
        for inputs in feeds:
            for actual, expected in zip(engine.run(inputs), reference(inputs), strict=True):
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
                if expected.dtype.kind != "f":
                    np.testing.assert_array_equal(actual, expected)
                    continue
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-2)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
        return engine


@pytest.fixture
def graphs(tmp_path_factory):
    try:
        host()
    except UnsupportedError as error:
        pytest.skip(str(error))
    return Graphs(tmp_path_factory)


class InHalves(Avx512):
    """AVX-512's tiles and lanes on a processor with AVX2, for which LLVM halves each vector."""

    def dot_pairs(self, a, b, total):
        parts = zip(*map(halves, (a, b, total)), strict=True)
        return joined(*(Avx2(self.machine).dot_pairs(*part) for part in parts))

    def permuted(self, table, index):
        look_up = Avx2(self.machine).look_up
        return joined(*(look_up(halves(table), part) for part in halves(index & 15)))


def halves(x):
    return [x.shuffled(range(first, first + x.lanes // 2)) for first in (0, x.lanes // 2)]


def joined(low, high):
    return low.shuffled(range(2 * low.lanes), high)


def widths():
    """A host with AVX-512 also runs the code for AVX2, and the reverse."""
    others = {16: ["avx2"], 8: [pytest.param("wide", marks=pytest.mark.slow)]}
    try:
        return ["host", *others.get(host().lanes, [])]
    except UnsupportedError:
        return ["host"]


@pytest.fixture(params=widths())
def each_width(request, monkeypatch, graphs):
    if request.param == "avx2":
        monkeypatch.setenv("_OFFCHIP_AVX2", "1")
    elif request.param == "wide":
        monkeypatch.setattr("offchip.engines.fused.targets.table.target_for", InHalves)


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape).astype(np.float32)
