"""Bad sizes and indices are errors, updates in place are whole, and threads do not interfere."""

import gc
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fused.forms import made

from offchip.engines.fused.compiler import Unfit, compile_model
from offchip.engines.fused.llvm.jit import Machine
from offchip.engines.fused.runtime.executable import CODE
from offchip.engines.fused.targets.table import target_for
from offchip.errors import InputError, RunFailure

AVX512 = "+avx512f,+avx512bw,+avx512dq,+avx512vl"


def caching(g, position, row, cache):
    """Writes a row into a cache twice, with a product between."""
    first = g.ScatterND(cache, g.reshape(position, [1, 1]), row)
    read = g.ReduceSum(g.MatMul(first, np.ones((32, 32))), [0])
    return [read, g.ScatterND(first, g.reshape(position + 1, [1, 1]), read)]


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "ScatterElements"])
def test_an_index_out_of_range_is_reported(graphs, normal, op):
    def body(g, x, indices):
        return g.node(op, [x, indices, *([x] if op.startswith("Scatter") else [])])[0]

    x, good = normal(19), np.arange(19)
    engine = graphs.engine(body, [x, good])
    for place, index in [(0, 19), (18, -20), (17, 2**40), (3, -(2**63))]:
        bad = good.copy()
        bad[place] = index
        with pytest.raises(RunFailure, match="op 'under test': an index is out of range") as raised:
            engine.run([x, bad])
        assert (raised.value.op.name, raised.value.cause) == (
            "under test",
            "an index is out of range.",
        )
    np.testing.assert_array_equal(engine.run([x, good])[0], x)


def test_a_float_that_no_integer_holds_is_a_bad_index(graphs, normal):
    x = normal(8)
    engine = graphs.engine(lambda g, x, at: g.Gather(x, g.cast(at, np.int32)), [x, x[:1]])
    with pytest.raises(InputError, match="out of range"):
        engine.run([x, np.float32([1e30])])


def test_integer_division_never_traps(graphs):
    lowest = np.int32([-(2**31)] * 17)
    engine = graphs.engine(lambda g, a, b: [a / b, g.Mod(a, b)], [lowest, lowest])
    assert [y[0] for y in engine.run([lowest, lowest * 0 - 1])] == [-(2**31), 0]
    with pytest.raises(InputError, match="divided by zero"):
        engine.run([lowest, lowest * 0])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda g, a, b: a + b, "the sizes 5 and 7 do not match"),
        (lambda g, a, b: g.MatMul(a, g.Transpose(b)), "the sizes 5 and 7 do not match"),
        (lambda g, a, b: g.Reshape(a, [-1, 4]), "10 elements cannot become 8"),
        (lambda g, a, b: g.Pad(a, [0, 6, 0, 0], mode="reflect"), "size 5 is too short"),
        (lambda g, a, b: g.MaxPool(g.Unsqueeze(a, [0]), kernel_shape=[6]), "6 does not fit in 5"),
        (
            lambda g, a, b: g.Expand(a, g.vector(*[g.size(b, 1) * 10**5] * 3, 1, 1)),
            "too large|memory",
        ),
    ],
)
def test_sizes_are_checked_before_anything_runs(graphs, normal, body, message):
    inputs = [normal(2, 5), normal(2, 7)]
    with pytest.raises(InputError, match=message):
        graphs.engine(body, inputs, [[2, "m"], [2, "n"]]).run(inputs)


def test_a_mismatch_of_sizes_has_its_op_as_a_field(graphs, normal):
    inputs = [normal(5), normal(7)]
    with pytest.raises(RunFailure) as raised:
        graphs.engine(lambda g, a, b: a + b, inputs, [["m"], ["n"]]).run(inputs)
    assert raised.value.op.name == "under test"
    assert raised.value.cause == "the sizes 5 and 7 do not match."


def test_a_declared_size_is_not_believed(graphs, normal):
    def body(g, x):
        y = g.Relu(x)
        g.refine(y, [1000])
        return y + np.ones(1000)

    with pytest.raises(InputError, match="do not match"):
        graphs.engine(body, [normal(5)], [["n"]]).run([normal(5)])


def test_arrays_unlike_the_graphs_are_refused(graphs, normal):
    engine = graphs.engine(lambda g, x: g.Relu(x), [normal(4, 4)])
    for x in (normal(4, 3), normal(16), normal(4, 4).T, normal(4, 4).astype(np.float16)):
        with pytest.raises(InputError):
            engine.run([x])


def test_what_it_lacks_is_named(graphs, normal):
    with pytest.raises(Unfit, match=r"NonZero \(in op 'under test'\)"):
        graphs.engine(lambda g, x: g.NonZero(x), [normal(4)])


def test_arithmetic_in_narrow_types_is_refused(graphs):
    with pytest.raises(Unfit, match="uint8"):
        graphs.engine(lambda g, x: g.Less(g.cast(x, np.uint8), 200), [np.arange(4)])


@pytest.mark.parametrize("as_state", [True, False])
def test_a_cache_is_updated_in_place_or_not_at_all(graphs, normal, as_state):
    inputs = [np.int64([3]), normal(1, 32), normal(10, 32)]
    cache, expected = inputs[2], graphs.reference(caching, inputs)(inputs)
    engine, spent = (
        graphs.engine(caching, inputs, states=int(as_state)),
        [] if as_state else [(2, 1)],
    )
    before = cache.copy()
    with pytest.raises(InputError):
        engine.run([np.int64([9]), *inputs[1:]], spent)  # only the second write is out of range
    if not as_state:
        np.testing.assert_allclose(engine.run(inputs)[1], expected[1], atol=1e-4)
    np.testing.assert_array_equal(cache, before)
    assert np.shares_memory(engine.run(inputs, spent)[1], cache)
    np.testing.assert_allclose(cache, expected[1], atol=1e-4)


def test_a_state_that_is_read_after_its_update_is_not_overwritten(graphs, normal):
    def body(g, position, row, cache):
        new = g.ScatterND(cache, g.reshape(position, [1, 1]), row)
        return [g.MatMul(new, g.Transpose(cache)), new]

    inputs = [np.int64([3]), normal(1, 32), normal(10, 32)]
    expected = graphs.reference(body, inputs)(inputs)
    for actual, wanted in zip(
        graphs.engine(body, inputs, states=1).run(inputs), expected, strict=True
    ):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)


@pytest.fixture
def busy(graphs, normal):
    """An engine with enough work to share among threads."""
    weight = normal(128, 128) / 11
    return lambda threads: graphs.engine(
        lambda g, x: g.Softmax(g.MatMul(g.Tanh(g.MatMul(x, weight)), weight)),
        [normal(1, 128)],
        [["n", 128]],
        threads=threads,
    )


def test_results_depend_on_neither_threads_nor_other_callers(busy, normal):
    alone, shared = busy(1), busy(7)
    feeds = [[normal(n, 128)] for n in (500, 3, 260, 1000) * 10]
    with ThreadPoolExecutor(4) as callers:
        for inputs, (actual,) in zip(feeds, callers.map(shared.run, feeds), strict=True):
            np.testing.assert_array_equal(actual, alone.run(inputs)[0])


def test_helper_threads_end_with_their_engine(busy, normal):
    before, engine = set(threading.enumerate()), busy(3)
    engine.run([normal(500, 128)])
    helpers = set(threading.enumerate()) - before
    del engine
    gc.collect()
    assert [helper.is_alive() for helper in helpers] == [False, False]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_go_on_predicting(busy, normal):
    engine, x = busy(2), normal(500, 128)
    (expected,) = engine.run([x])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(engine.run([x])[0], expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("triple", "cpu", "features"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
        ("arm64-apple-darwin", "apple-m1", "+neon,+dotprod"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", AVX512),
        ("x86_64-unknown-linux-gnu", "znver4", f"{AVX512},+avx512vnni"),
        ("x86_64-pc-windows-msvc", "alderlake", "+avx2,+fma,+f16c,+avxvnni"),
    ],
)
def test_kernels_compile_for_other_processors(graphs, normal, tmp_path, triple, cpu, features):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    weights = [
        made(form, (64, 64), np.float16)[0] for form in ("int8", "int4 in blocks", "palette of 64")
    ]

    def body(g, x, ids):
        y = g.Gather(x, ids)
        for weight in weights:
            y = g.Gelu(g.MatMul(y, g.constant(weight)))
        y = g.MatMul(g.Relu(y), g.constant(np.ones((64, 64), np.float16)))
        y = g.MatMul(
            g.Softmax(g.MatMul(y, g.Transpose(y))), g.rounded(g.Pow(g.Sin(y), y), np.float16)
        )
        return g.Conv(
            g.Unsqueeze(g.Transpose(y), [0]), g.constant(np.ones((64, 1, 3), np.float16)), group=64
        )

    model = graphs.model(body, [normal(9, 64), np.arange(5)], [[9, 64], ["n"]])
    compile_model(model, tmp_path, target_for(Machine(triple, cpu, features)), {}, fast=True)
    code = (tmp_path / CODE).read_bytes()
    assert b"kernel0" in code and b"microkernel_" in code and b"list_live_channels" in code
    assert not any(
        name in code for name in (b"memset", b"memcpy", b"chkstk", b"__extend", b"__trunc")
    )
